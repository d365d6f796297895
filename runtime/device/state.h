/* The layout of streams, devices and backends. Internal.
 *
 * A layer above keeps its state in a struct of its own, to which these only point. */
#ifndef GRAFT_DEVICE_STATE_H
#define GRAFT_DEVICE_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/base/arena.h"
#include "runtime/base/frontend.h"
#include "runtime/base/heap.h"
#include "runtime/device/deferred.h"
#include "runtime/device/device.h"
#include "runtime/device/plugin.h"

struct graft_stream {
  graft_device *device;
  int32_t id;
  void *impl;
  atomic_bool is_created;
  void *_Atomic native_handle; /* NULL until it has been lent to another library. */

  /* `submitted` counts the plugin calls that queued work on this stream, and `finished` those that
   * are known to be done. A "ticket" is a value of `submitted`: it stands for all the work queued
   * up to then. */
  atomic_uint_fast64_t submitted;
  atomic_uint_fast64_t finished;

  atomic_uint_fast64_t checked;     /* How many of those have had their failures found. */
  atomic_uint_fast64_t wait_ticket; /* The ticket of its last wait for an event. */
  size_t open_call_count;           /* Under the lock of failures.c. */
  atomic_uint abort_count;          /* Of its collectives. Each leaves queued results undefined. */

  /* A small cache of the other streams' tickets that it has waited for. See
   * graft_stream_comes_after. */
  atomic_uint_fast64_t awaited[8];

  pthread_mutex_t mutex; /* Guards the queue of deferred actions. */
  graft_deferred *first_deferred;
  graft_deferred *last_deferred;

  graft_deferred marker; /* For graft_stream_query. */
  atomic_bool has_marker;

  atomic_uint_fast64_t capture_number; /* See capture.c. */
};

struct graft_device {
  graft_backend *backend;
  int32_t index;
  char name[GRAFT_MAX_NAME_LENGTH + 16]; /* "sim:1" */
  atomic_bool is_open;
  _Atomic(graft_status) loss; /* The first cause, once it is lost. See loss.h. */
  void *impl;
  graft_device_info info; /* Its missing_dtypes are those that no kernel or program takes. */

  /* The plugin lacks these and never sees them, but the device holds their tensors as bytes. */
  graft_dtype_set emulated_dtypes;

  graft_stream streams[GRAFT_MAX_STREAMS];
  atomic_uint streams_handed_out[2]; /* By urgency. */
  atomic_bool is_reserved[GRAFT_RESERVABLE_STREAMS];
  atomic_size_t deferred_count;
  atomic_size_t unread_asserts;  /* Device-side asserts whose outcome is still on its way. */
  pthread_mutex_t polling_mutex; /* Held while a deferred action is found to be due. */

  struct graft_allocator *allocator;
  struct graft_compiler *compiler; /* NULL without step 4. */
};

struct graft_backend {
  graft_tables tables;
  const graft_frontend *frontend;
  const graft_interpreter *interpreter; /* NULL for a compiled plugin. */
  graft_arena arena;                    /* Holds the options. */

  atomic_bool is_probed;
  graft_status (*start)(void *context); /* See graft_backend_defer. */
  void *start_context;

  _Atomic int32_t device_count;
  graft_device *devices;
  pthread_mutex_t open_mutex;
  atomic_uint opened_in_generation; /* See graft_backend_note_open. 0 before the first. */

  graft_blocker block; /* NULL if callers hold no lock of their own. */

  /* Make and release what the layers above keep for a device. `detach` also follows a failure. */
  graft_status (*attach_device)(graft_device *device);
  void (*detach_device)(graft_device *device);

  struct graft_timeline *timeline;
  _Atomic(struct graft_races *) races; /* Made when it is first turned on. */
  atomic_bool checks_races;

  /* Of the layers above, from the bottom up. */
  struct graft_pinned_cache *pinned;
  struct graft_writers *writers;
  const struct graft_copy_op *copy_op;
  struct graft_kernel_table *kernel_table;
  struct graft_op_registry *ops;
  struct graft_signature_cache *plans;
  struct graft_routes *routes;
  struct graft_collectives *collectives;
  const struct graft_compiler_hooks *compiler_hooks;
  struct graft_programs *programs;
};

/* Makes graft_backend_is_forked true in processes forked from now on. */
void graft_backend_note_open(graft_backend *backend);

/* The backend whose plugin or add-on this thread is starting, or NULL. The host's services go by
 * it, since several backends may have one name. `set` returns the previous, to be put back. */
graft_backend *graft_backend_starting(void);
graft_backend *graft_backend_set_starting(graft_backend *backend);

void graft_device_init(graft_device *device, graft_backend *backend, int32_t index);
void graft_device_close(graft_device *device);
void graft_device_destroy(graft_device *device);

/* Calls `wait(context)`, which waits for another thread, with the caller's own lock let go. */
graft_status graft_backend_block(const graft_backend *backend, void (*wait)(void *context),
                                 void *context);

static inline bool graft_device_is_async(const graft_device *device) {
  return device->backend->tables.plugin.streams;
}

/* Whether its streams may go on after queued work has failed. */
static inline bool graft_device_outlives_failures(const graft_device *device) {
  return graft_device_is_async(device) &&
         !(device->backend->tables.plugin.flags & GRAFT_PLUGIN_FAILURES_LOSE_DEVICE);
}

/* The dtype under which the plugin is given a span of such elements. Emulated ones go as programs
 * read them, since a plugin with typed buffers would otherwise have to convert each. */
static inline graft_dtype graft_device_span_dtype(const graft_device *device, graft_dtype dtype) {
  if (device->emulated_dtypes & GRAFT_DTYPE_BIT(dtype)) dtype = GRAFT_DTYPE_INT32;
  const graft_dtype_set untyped =
      device->info.missing_dtypes | GRAFT_DTYPE_BIT(GRAFT_DTYPE_UNKNOWN);
  return untyped & GRAFT_DTYPE_BIT(dtype) ? GRAFT_DTYPE_UINT8 : dtype;
}

static inline bool graft_device_is_visible(const graft_device *device) {
  return device->info.flags & GRAFT_DEVICE_HOST_VISIBLE;
}

#endif
