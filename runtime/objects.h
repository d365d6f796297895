/* The layout of the objects that the runtime's own files share. Not for its callers. */
#ifndef GRAFT_OBJECTS_H
#define GRAFT_OBJECTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "arena.h"
#include "backend.h"
#include "deferred.h"
#include "device.h"
#include "heap.h"
#include "routes.h"

struct graft_stream {
  graft_device *device;
  int32_t id;
  void *impl;
  atomic_bool is_created;

  /* Calls that queued work, and how many of them are known to have finished. */
  atomic_uint_fast64_t submitted;
  atomic_uint_fast64_t finished;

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
  void *impl;
  graft_device_info info;
  struct graft_allocator *allocator;
  struct graft_compiler *compiler; /* NULL without step 4. */

  graft_stream streams[GRAFT_MAX_STREAMS];
  atomic_uint streams_handed_out[2]; /* By urgency. */
  atomic_bool is_reserved[GRAFT_RESERVABLE_STREAMS];
  atomic_size_t deferred_count;
  pthread_mutex_t polling_mutex; /* Held while a deferred action is found to be due. */

  size_t unissued_requests; /* These three are group/request.c's. */
  graft_status unseen_failure;
  const struct graft_group *unseen_in; /* NULL if several groups have failed. Only to compare. */

  /* Shared by all who queue writes. A copy that has to read, patch and rewrite the bytes between
   * its elements holds it alone, or it would undo another thread's write to those bytes. */
  pthread_rwlock_t write_gate;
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

  /* A failure that the runtime met while polling. The next wait on any device reports it, since a
   * peer copy may have carried the damage there. */
  _Atomic(graft_status) unreported_failure;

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

/* Makes new writers queue behind a patch that waits for the gate. Nobody holds the gate yet. */
void graft_device_favour_patches(graft_device *device);

/* Each takes the write gate, unless it fails. */
graft_status graft_device_wait_to_write(graft_device *device);
graft_status graft_device_begin_patch(graft_device *device);

static inline bool graft_device_is_async(const graft_device *device) {
  return device->backend->tables.plugin.streams;
}

static inline bool graft_device_is_visible(const graft_device *device) {
  return device->info.flags & GRAFT_DEVICE_HOST_VISIBLE;
}

/* Copies to host-visible memory never patch, so those devices skip the gate. */
static inline graft_status graft_device_begin_writes(graft_device *device) {
  if (graft_device_is_visible(device) || !pthread_rwlock_tryrdlock(&device->write_gate))
    return NULL;
  return graft_device_wait_to_write(device);
}

static inline void graft_device_end_writes(graft_device *device) {
  if (!graft_device_is_visible(device)) pthread_rwlock_unlock(&device->write_gate);
}

#endif
