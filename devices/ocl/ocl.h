/* The "ocl" device: any OpenCL 1.2 device, through the ICD loader. */
#ifndef GRAFT_DEVICES_OCL_H
#define GRAFT_DEVICES_OCL_H

#include <graft/program.h>
#include <pthread.h>

#include "ocl/api.h"

typedef struct ocl_device {
  int32_t index;
  cl_device_id id;
  cl_context context;
  char name[256];

  cl_command_queue allocation_queue;
  uint64_t total_bytes;
  _Atomic uint64_t used_bytes;

  graft_target target;
  graft_dialect dialect;
  const char *build_flags;
  char prelude[512], qualifier[80], identity[1024];

  pthread_mutex_t lock; /* Guards the fields below, and each stream's commands. */
  struct ocl_stream *streams;
  graft_status failure; /* The first of queued work that no wait has returned yet. */
} ocl_device;

extern const graft_host *ocl_host;

/* NULL for CL_SUCCESS, else a status which says that `action` failed. */
graft_status ocl_check(const ocl_device *device, cl_int error, const char *action);

#endif
