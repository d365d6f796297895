/* The layout of the objects that the runtime's own files share. Not for its callers. */
#ifndef GRAFT_OBJECTS_H
#define GRAFT_OBJECTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/backend/backend.h"
#include "runtime/base/arena.h"
#include "runtime/base/heap.h"
#include "runtime/device/deferred.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/routes.h"

struct graft_stream {
  graft_device *device;
  int32_t id;
  void *impl;
  atomic_bool is_created;
  void *_Atomic native_handle; /* NULL until it has been lent to another library. */

  /* Calls that queued work, and how many of them are known to have finished. */
  atomic_uint_fast64_t submitted;
  atomic_uint_fast64_t finished;

  atomic_uint_fast64_t checked;     /* How many of those have had their failures found. */
  atomic_uint_fast64_t wait_ticket; /* Of its last wait for an event. */
  size_t open_call_count;           /* Under the lock of failures.c. */

  /* Some events of this device that it has waited for. See graft_stream_comes_after. */
  atomic_uint_fast64_t awaited[8];

  pthread_mutex_t mutex; /* Guards the queue of deferred actions. */
  graft_deferred *first_deferred;
  graft_deferred *last_deferred;

  graft_deferred marker; /* For graft_stream_query. */
  atomic_bool has_marker;
};

struct graft_device {
  graft_backend *backend;
  int32_t index;
  char name[GRAFT_MAX_NAME_LENGTH + 16]; /* "sim:1" */
  atomic_bool is_open;
  _Atomic(graft_status) loss; /* The first cause, once it is lost. See loss.h. */
  void *impl;
  graft_device_info info;
  struct graft_allocator *allocator;
  struct graft_compiler *compiler; /* NULL without step 4. */

  graft_stream streams[GRAFT_MAX_STREAMS];
  atomic_uint streams_handed_out[2]; /* By urgency. */
  atomic_bool is_reserved[GRAFT_RESERVABLE_STREAMS];
  atomic_size_t deferred_count;
  atomic_size_t unread_asserts;  /* Device-side asserts whose outcome is still on its way. */
  pthread_mutex_t polling_mutex; /* Held while a deferred action is found to be due. */

  size_t unissued_requests; /* These three are group/request.c's. */
  graft_status unseen_failure;
  const struct graft_group *unseen_in; /* NULL if several groups have failed. Only to compare. */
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

  /* The work that is writing to its operands or waiting to, in order of arrival. See writers.c. */
  struct graft_work *writers;
  struct graft_work *_Atomic lone_writer;
  pthread_mutex_t writers_mutex;
  pthread_cond_t writer_left;

  struct graft_added_collectives *added_collectives;        /* The newest first. See addon.c. */
  graft_status (*_Atomic joined)(const graft_meeting *job); /* The last to succeed. */
  struct graft_kernel_table *kernel_table;
  struct graft_op_registry *ops;
  _Atomic(graft_fallback_policy) fallback_policy;
  struct graft_plan_cache *plans;
  struct graft_pinned_cache *pinned;
  struct graft_timeline *timeline;
  struct graft_programs *programs;

  _Atomic(struct graft_races *) races; /* Made when it is first turned on. */
  atomic_bool checks_races;
};

/* Makes graft_backend_is_forked true in processes forked from now on. */
void graft_backend_note_open(graft_backend *backend);

void graft_device_init(graft_device *device, graft_backend *backend, int32_t index);
void graft_device_close(graft_device *device);
void graft_device_destroy(graft_device *device);

/* Calls `wait(context)`, which waits for another thread, with the caller's own lock let go. */
graft_status graft_backend_block(const graft_backend *backend, void (*wait)(void *context),
                                 void *context);

static inline bool graft_device_is_async(const graft_device *device) {
  return device->backend->tables.plugin.streams;
}

static inline bool graft_device_is_visible(const graft_device *device) {
  return device->info.flags & GRAFT_DEVICE_HOST_VISIBLE;
}

#endif
