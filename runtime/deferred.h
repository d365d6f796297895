/* Actions that must wait until a stream has passed its present work, such as reusing memory. */
#ifndef GRAFT_DEFERRED_H
#define GRAFT_DEFERRED_H

#include "types.h"

/* Embedded in what it acts on, so that deferring needs no memory. */
typedef struct graft_deferred {
  struct graft_deferred *next;
  void (*run)(struct graft_deferred *deferred);
  uint64_t ticket;
  void *event;
  bool has_event;
} graft_deferred;

/* Calls `run` once, with no lock held: now if the stream is idle, else from a later poll or wait
 * on any thread. Cannot fail: if no event can be recorded now, each poll tries again. */
void graft_deferred_add(graft_stream *stream, graft_deferred *deferred,
                        void (*run)(graft_deferred *deferred));

/* Runs the device's actions that are due, without blocking. */
void graft_deferred_poll(graft_device *device);

/* Consumes a failure of queued work, which the next wait reports. */
void graft_deferred_keep_failure(graft_device *device, graft_status status);

/* Ends every wait: returns the failure that polling met and could not report, else `status`. */
graft_status graft_deferred_report(graft_device *device, graft_status status);

/* For the calling thread, whose waits then leave such a failure to the program's. Returns the old
 * setting. */
bool graft_deferred_leave_failures(bool leave);

#endif
