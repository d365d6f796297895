/* A group's request queues, and the worker threads that run them. See graft_request_queue. */
#ifndef GRAFT_GROUP_QUEUE_H
#define GRAFT_GROUP_QUEUE_H

#include "runtime/collectives/state.h"

/* On failure the request is not queued. */
graft_status graft_queues_submit(graft_group *group, graft_request *request);

/* Whether the calling thread is running a request or a callback of this group, or of any group if
 * it is NULL. Others may be waiting for such a thread, so it must not wait for them. */
bool graft_queues_run_on_this_thread(const graft_group *group);

/* Whether the calling thread is a group's own worker, rather than one of the program's threads. */
bool graft_queues_own_this_thread(void);

/* These two do nothing unless the thread is in the callback of a collective. */

/* Call before waiting for a request that is not yet issued. If the request is queued behind this
 * callback, the callback moves to the request's position, so that the wait cannot deadlock. */
void graft_queues_yield_to(const graft_request *request);

/* Waits for the group's collectives, and their callbacks, up to this thread's position. */
void graft_queues_await_earlier(void);

#endif
