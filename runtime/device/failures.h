/* Failures of queued work, from when they are found until they are raised. Internal.
 *
 * A failure is raised by the next wait of the thread that queued the work. Until then, it is also
 * raised to each thread that uses what the work computed, which the buffers' lineage tells. Other
 * threads do not hear of it.
 *
 * A plugin either names the work that failed, or returns the failure from a wait. In the second
 * case it is raised to the waiter, and to each thread with unfinished work that the wait covers.
 *
 * The host's services are not told their backend, so all of this is one for the process. */
#ifndef GRAFT_FAILURES_H
#define GRAFT_FAILURES_H

#include "runtime/device/lineage.h"

/* graft_host.current_work and graft_host.fail_work */
graft_work_id graft_failures_current_work(void);
void graft_failures_fail_work(graft_work_id work, graft_status status);

/* Consumes a failure of nobody's work, which the next wait of any thread raises. Accepts NULL. */
void graft_failures_add_unowned(graft_device *device, graft_status status);

/* The same for one that explains failures which may have been found before it. */
void graft_failures_add_cause(graft_device *device, graft_status status);

/* While this is set, the work that the calling thread queues is nobody's. It is for a thread of the
 * runtime's own, whose waits the program does not see. */
void graft_failures_disown_work(bool is_disowned);

/* The lock guards every graft_history. Nothing that may block is called under it. */
void graft_failures_lock(void);
void graft_failures_unlock(void);

/* Under the lock, in this order, for graft_work_begin and graft_work_end. `id` is
 * graft_failures_current_work. If entering fails, there is nothing to leave. */
void graft_failures_note_read(graft_tracked_work *work, graft_history *history);
graft_status graft_failures_enter(graft_tracked_work *work, graft_work_id id, graft_stream *stream,
                                  bool downloads);
void graft_failures_leave(graft_tracked_work *work);
void graft_failures_note_write(const graft_tracked_work *work, graft_history *history,
                               graft_stream *stream);

/* A copy of a failure that has been found in the work behind a buffer's contents, or NULL. */
graft_status graft_failures_find_cause(const graft_history *history);

/* A failure is forgotten once its thread has been told. A watch remembers one for a reader that
 * comes later, such as a collective that waits for its turn. It starts as zeros. */
typedef struct graft_failure_watch {
  struct graft_failure_watch *next, **link;
  graft_lineage lineage;
  graft_status cause;
} graft_failure_watch;

/* Adds the work behind a buffer's present contents. The watch must not move until it has ended. */
void graft_failure_watch_add(graft_failure_watch *watch, graft_history *history);

/* A copy of the first failure that has been found in that work, or NULL. */
graft_status graft_failure_watch_find(const graft_failure_watch *watch);

void graft_failure_watch_end(graft_failure_watch *watch);

/* These enclose each call of the plugin that may return a failure of the stream's queued work. The
 * second consumes the call's status. It returns a failure that it could give to no thread, or with
 * `is_waiter`, not to this one. */
void graft_failures_begin_call(graft_stream *stream);
graft_status graft_failures_end_call(graft_stream *stream, graft_status status, bool is_waiter);

/* Finds the failures of all that has finished on the stream, and advances its `checked` ticket.
 * Another thread's call may be about to return one. Then this waits for that call, or if it must
 * not block, leaves the ticket. */
graft_status graft_failures_check(graft_stream *stream, bool may_block);

typedef enum graft_wait_kind {
  GRAFT_WAIT_FOR_OWN_WORK,
  /* The program synchronizes. If it has queued nothing since its last wait, it waits for other
   * threads. It then learns of the failures of those that have ended, or that are copying to the
   * host what it may be about to read. */
  GRAFT_WAIT_FOR_ALL_WORK,
} graft_wait_kind;

/* Ends a wait: returns one failure that is to be raised to this thread, or NULL. */
graft_status graft_failures_take(graft_wait_kind kind);

/* This thread has waited for an event that was recorded at `work`. So the failures that the
 * recording thread had before that are this thread's too. */
void graft_failures_inherit(graft_work_id work);

/* From now on, this thread's waits raise only failures of work that it queues from now on. Returns
 * the old setting, for graft_failures_release. */
uint64_t graft_failures_hold(void);
void graft_failures_release(uint64_t old_setting);

/* `find_caller` is graft_frontend's, or NULL. Detaching drops all failures. */
void graft_failures_attach(uint64_t (*find_caller)(uint64_t thread));
void graft_failures_detach(void);

#endif
