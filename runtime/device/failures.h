/* Failures of queued work, from when they are found until they are raised. Internal.
 *
 * A failure is raised by the next wait of the thread that queued the work. Until then, it is also
 * raised to any thread that uses the work's results, as the buffers' lineage shows. Other threads
 * never hear of it. For example, if thread A indexes out of range and thread B calls item() on the
 * result, both get the error, and thread C does not.
 *
 * A plugin either names the work that failed, or returns the failure from a wait. In the second
 * case it is raised to the waiter, and to each thread with unfinished work that the wait covers.
 *
 * The state is global, since a call of graft_host.fail_work does not say which backend it is
 * for. */
#ifndef GRAFT_FAILURES_H
#define GRAFT_FAILURES_H

#include "runtime/device/lineage.h"

/* graft_host.current_work and graft_host.fail_work */
graft_work_id graft_failures_current_work(void);
void graft_failures_fail_work(graft_work_id work, graft_status status);

/* Consumes a failure that belongs to no thread. The next wait of any thread raises it. Accepts
 * NULL. */
void graft_failures_add_unowned(graft_device *device, graft_status status);

/* Like graft_failures_add_unowned, but it replaces an earlier unowned failure, of which it is the
 * cause. */
void graft_failures_add_cause(graft_device *device, graft_status status);

/* While this is set, work that the calling thread queues belongs to no thread. For the runtime's
 * own threads, whose waits the program never sees. */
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

/* Call these around each plugin call that may return a failure of the stream's queued work.
 * `end_call` consumes the call's status, and hands it to the threads whose work it may be. It
 * returns the failure if no thread got it, or with `is_waiter`, if this thread did not. */
void graft_failures_begin_call(graft_stream *stream);
graft_status graft_failures_end_call(graft_stream *stream, graft_status status, bool is_waiter);

/* Collects the failures of the stream's finished work, and advances its `checked` ticket. If
 * another thread is in a plugin call that may yet return such a failure, this waits for that call,
 * or without `may_block`, leaves the ticket as it is. */
graft_status graft_failures_check(graft_stream *stream, bool may_block);

typedef enum graft_wait_kind {
  GRAFT_WAIT_FOR_OWN_WORK,
  /* The program called synchronize(). If this thread has queued nothing since its last wait, it is
   * waiting for other threads. So it also gets the failures of threads that have ended, and of
   * threads with a download queued, whose result it may be about to read. */
  GRAFT_WAIT_FOR_ALL_WORK,
} graft_wait_kind;

/* Ends a wait: returns one failure that is to be raised to this thread, or NULL. */
graft_status graft_failures_take(graft_wait_kind kind);

/* This thread has waited for an event that was recorded at `work`. So the failures that the
 * recording thread had before that are this thread's too. */
void graft_failures_inherit(graft_work_id work);

/* Hides the failures of this thread's earlier work from its waits, until graft_failures_release.
 * Returns the old setting, which that function takes. */
uint64_t graft_failures_hold(void);
void graft_failures_release(uint64_t old_setting);

/* `find_caller` is graft_frontend's, or NULL. Detaching drops all failures. */
void graft_failures_attach(uint64_t (*find_caller)(uint64_t thread));
void graft_failures_detach(void);

#endif
