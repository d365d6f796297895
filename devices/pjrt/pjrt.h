/* The "pjrt" device: any PJRT library. A handle is a storage whose buffer is replaced at each
 * write. The library orders work by the buffers that it uses, so all streams of a device are one.
 */
#ifndef GRAFT_DEVICES_PJRT_H
#define GRAFT_DEVICES_PJRT_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "pjrt/api.h"
#include "pjrt/traits.h"
#include "pjrt/types.h"

enum { PJRT_MAX_HELPERS = 64 };

/* The process has one, which lasts as long as it does. */
typedef struct pjrt_client {
  PJRT_Client *impl;
  PJRT_Device *const *devices;
  size_t device_count;
  size_t index_count; /* More, if its devices have aliases. */
  char *identity;
  uint64_t max_executables; /* Of each device. */
  bool is_xla_cpu;          /* See subnormals.h. */
  bool is_xla_gpu;
  pjrt_traits traits; /* Known once a device is open. */
} pjrt_client;

/* The work that is under way, in the order in which it was queued. */
typedef struct pjrt_queue {
  pthread_mutex_t lock;
  pthread_cond_t has_moved;
  struct pjrt_mark *oldest, *newest;
} pjrt_queue;

typedef struct pjrt_device {
  PJRT_Device *impl;
  PJRT_DeviceDescription *about;
  bool needs_assignment; /* The library takes an executable's device at the compile, not the run. */
  char *description, *identity;
  uint64_t total_bytes;
  _Atomic uint64_t used_bytes;
  pjrt_queue queue;

  pthread_mutex_t lock; /* Guards the fields below, its storages and its kernels. */
  struct pjrt_helper {
    char *source;
    PJRT_LoadedExecutable *executable;
  } helpers[PJRT_MAX_HELPERS];
  size_t helper_count;                   /* Of all time, since the list is a ring buffer. */
  uint64_t sampled_types, ordered_types; /* A bit for each PJRT_Buffer_Type. See partial.c. */
} pjrt_device;

typedef struct pjrt_storage {
  uint64_t size_bytes;
  PJRT_Buffer *buffer; /* Of one dimension. NULL until something is written. */
  const pjrt_type *type;
} pjrt_storage;

extern pjrt_client pjrt;
extern const graft_memory_ops pjrt_memory_ops;
extern const graft_stream_ops pjrt_stream_ops;
extern const graft_program_ops pjrt_program_ops;

/* Fills `pjrt`, unless that was done before. */
graft_status pjrt_client_start(const graft_option *options, size_t option_count);

/* ------------------------------------------------------------------ stream.c */

/* Consumes the event, so that waits cover it and report its failure. `name` must last until
 * `close`. The work fills `filled_bytes` of host memory. */
void pjrt_queue_watch(pjrt_queue *queue, PJRT_Event *event, const char *name, const void *filled,
                      uint64_t filled_bytes);

/* Waits until no queued work is filling any of that host memory. */
void pjrt_queue_await_filling(pjrt_queue *queue, const void *address, uint64_t size_bytes);

/* Consumes the event. */
graft_status pjrt_event_await(PJRT_Event *event);

/* ------------------------------------------------------------------ memory.c */

graft_status pjrt_memory_copy_from_peer(void *device, void *stream, const graft_span *dst,
                                        void *src_device, const graft_span *src);

/* ------------------------------------------------------------------ executable.c */

/* A serialized executable or message. The bytes go to free(). */
typedef struct pjrt_bytes {
  char *bytes;
  size_t size_bytes;
} pjrt_bytes;

/* Starts a source that has to be compiled for repeatable results. */
#define PJRT_DETERMINISTIC "// deterministic\n"

graft_status pjrt_executable_compile(const pjrt_device *device, const char *source,
                                     PJRT_LoadedExecutable **out);

/* The same, but it declines a source that the library refuses. */
graft_status pjrt_executable_offer(const pjrt_device *device, const char *source,
                                   PJRT_LoadedExecutable **out);
void pjrt_executable_release(PJRT_LoadedExecutable *executable);

/* These two decline if the library cannot do that. */
graft_status pjrt_executable_save(PJRT_LoadedExecutable *executable, pjrt_bytes *out_code);
graft_status pjrt_executable_load(pjrt_bytes code, PJRT_LoadedExecutable **out);

/* Inputs that the source marks as donated cannot be used afterwards. */
graft_status pjrt_executable_start(const pjrt_device *device, PJRT_LoadedExecutable *executable,
                                   PJRT_Buffer *const *inputs, size_t input_count,
                                   PJRT_Buffer **outputs, PJRT_Event **out_end);

/* The same, as work of the device's queue. */
graft_status pjrt_executable_run(pjrt_device *device, PJRT_LoadedExecutable *executable,
                                 PJRT_Buffer *const *inputs, size_t input_count,
                                 PJRT_Buffer **outputs, const char *name);

/* Runs a source of one result, which it consumes. The device's lock is held. */
graft_status pjrt_executable_run_helper(pjrt_device *device, char *source,
                                        PJRT_Buffer *const *inputs, size_t input_count,
                                        PJRT_Buffer **out_buffer);
void pjrt_executable_release_helpers(pjrt_device *device);

/* ------------------------------------------------------------------ buffer.c */

/* The host's memory is not used after the call. */
graft_status pjrt_buffer_upload(pjrt_device *device, const void *bytes, uint64_t size_bytes,
                                const pjrt_type *type, PJRT_Buffer **out_buffer);
void pjrt_buffer_release(PJRT_Buffer *buffer);

/* Both take a whole buffer, and the second waits. */
graft_status pjrt_buffer_start_download(PJRT_Buffer *buffer, void *dst, uint64_t size_bytes,
                                        PJRT_Event **out_end);
graft_status pjrt_buffer_download(PJRT_Buffer *buffer, void *dst, uint64_t size_bytes);

/* ------------------------------------------------------------------ partial.c */

/* Waits for part of a storage. Returns false if the caller has to download all of it instead. The
 * device's lock is held. */
bool pjrt_partial_read(pjrt_device *device, void *dst, const graft_span *src);

/* ------------------------------------------------------------------ storage.c */

/* For all of these, the device's lock is held. */

/* Consumes the buffer. */
void pjrt_storage_replace(pjrt_storage *storage, PJRT_Buffer *buffer, const pjrt_type *type);

/* Gives the storage a buffer of that element type, with the same bytes. */
graft_status pjrt_storage_retype(pjrt_device *device, pjrt_storage *storage, const pjrt_type *type);

graft_status pjrt_storage_read(pjrt_device *device, void *dst, const graft_span *src);
graft_status pjrt_storage_write(pjrt_device *device, const graft_span *dst, const void *src);

/* ------------------------------------------------------------------ translate.c */

/* Writes a StableHLO function. Its arguments are the storages that it needs, and then the launch's
 * words if there are any. Its results are the storages that it writes. */
graft_status pjrt_translate(const graft_translation *program);

static inline bool pjrt_is_argument(const graft_span *storage) {
  return storage->access & GRAFT_ACCESS_READ || !(storage->access & GRAFT_ACCESS_REPLACE);
}

/* Whether the instruction `step` is of that primitive. */
#define IS(name) (!strcmp(step->primitive, name))

#endif
