/* Actions that must wait until a stream has passed its present work, such as reusing memory. */
#ifndef GRAFT_DEFERRED_H
#define GRAFT_DEFERRED_H

#include "runtime/base/types.h"

/* Embedded in what it acts on, so that deferring needs no memory. */
typedef struct graft_deferred {
  struct graft_deferred *next;
  void (*run)(struct graft_deferred *deferred);
  uint64_t ticket;
  void *event;
  bool has_event;
  bool is_check;
} graft_deferred;

/* Calls `run` once, with no lock held: now if the stream is idle, else from a later poll or wait
 * on any thread. Cannot fail: if no event can be recorded now, each poll tries again. */
void graft_deferred_add(graft_stream *stream, graft_deferred *deferred,
                        void (*run)(graft_deferred *deferred));

/* Like graft_deferred_add, for an action that may find a failure, such as reading a device-side
 * assert. Other threads' polls wait while it runs, so no wait can end without seeing the failure.
 * `run` must not call the plugin or block. */
void graft_deferred_add_check(graft_stream *stream, graft_deferred *deferred,
                              void (*run)(graft_deferred *deferred));

/* Run the actions that are due, without waiting for a device. */
void graft_deferred_poll(graft_device *device);
void graft_deferred_poll_all(graft_backend *backend);

#endif
