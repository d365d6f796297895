/* The "ocl" device: any OpenCL 1.2 device, through the ICD loader. A handle is a cl_mem, a stream
 * is an in-order queue, and an event is the cl_event of a marker. */
#ifndef GRAFT_DEVICES_OCL_H
#define GRAFT_DEVICES_OCL_H

#include <graft/program.h>
#include <pthread.h>
#include <stdatomic.h>

#include "ocl/api.h"

typedef struct ocl_options {
  const char *name, *type; /* Of the devices to use: a part of the name, and "gpu" or the like. */
  uint32_t lanes;          /* 0 leaves the choice to the plugin. */
  bool float64;
  bool clblast, clblast_on_cpus; /* On a CPU, Graft's own tiles are several times faster. */
} ocl_options;

typedef struct ocl_device {
  int32_t index;
  cl_device_id id;
  cl_context context;
  cl_command_queue allocation_queue;
  uint64_t total_bytes, max_allocation_bytes, local_bytes;
  _Atomic uint64_t used_bytes;
  graft_target target;
  graft_dialect dialect;
  char name[256], prelude[512], flags[80];
  char *identity;
  bool saves_kernels;
  _Atomic(void *) plain_matmuls[2]; /* Of float64 and float32, compiled at their first use. */

  pthread_mutex_t lock; /* Guards the fields below, and each stream's commands. */
  struct ocl_stream *streams;
  cl_int loss; /* The state of a command that has lost the device, or 0. */
} ocl_device;

typedef struct ocl_stream {
  struct ocl_stream *next;
  ocl_device *device;
  cl_command_queue queue;
  struct ocl_command *oldest, *newest; /* Those not yet seen to have finished. */
  unsigned command_count;
} ocl_stream;

extern const graft_host *ocl_host;
extern ocl_options ocl_settings;
extern const graft_memory_ops ocl_memory_ops;
extern const graft_stream_ops ocl_stream_ops;
extern const graft_program_ops ocl_program_ops;

#define OCL_FAIL(code, ...) ocl_host->fail(GRAFT_CODE_##code, "ocl: " __VA_ARGS__)

/* NULL for CL_SUCCESS, else a status which says that `action` failed. */
graft_status ocl_check(const ocl_device *device, cl_int error, const char *action);

/* Whether the error says that the device is gone for good. */
bool ocl_is_loss(cl_int error);

graft_status ocl_options_load(const graft_option *options, size_t option_count);

/* These count and find the devices that the options select, GPUs first. Only `find` loads drivers
 * into this process. */
graft_status ocl_count_devices(int32_t *out_count);
graft_status ocl_find_device(int32_t index, cl_device_id *out_id);

/* Each returns NULL, or why the device is unusable, as in "has no 64-bit integers". Every check is
 * made by exactly one of the two. They may compile and run a kernel. */
const char *ocl_check_before_listing(cl_device_id id);
const char *ocl_check_before_opening(cl_device_id id);

/* Fills the device's target and compiler flags, and the dtypes that it lacks. */
graft_status ocl_target_prepare(ocl_device *device, graft_device_info *info);

/* Takes the result and the event of a call that queued a command. Returns that call's error, or
 * watches the command so that a wait reports its failure. `name` must last until `close`. */
graft_status ocl_stream_track(ocl_stream *stream, cl_int error, cl_event event, const char *name);

/* Loads CLBlast, and returns the dtypes that it supports: none if it is missing or turned off. */
graft_dtype_set ocl_matmul_dtypes(const ocl_device *device);
graft_status ocl_matmul(const graft_matmul *product);

graft_status ocl_plain_matmul(const graft_matmul *product);
void ocl_plain_matmul_release(ocl_device *device);

#endif
