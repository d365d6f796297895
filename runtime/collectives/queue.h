/* Queues a group's requests in queues, and gives each queue with work a thread. */
#ifndef GRAFT_GROUP_QUEUE_H
#define GRAFT_GROUP_QUEUE_H

#include "runtime/collectives/state.h"

/* On failure the request is not queued. */
graft_status graft_queues_submit(graft_group *group, graft_request *request);

/* Whether the calling thread works for this group, or for any if it is NULL. If so, it is in a
 * callback, and may be what others are waiting for. */
bool graft_queues_run_on_this_thread(const graft_group *group);

/* Whether a group has started the calling thread, and not only borrowed it. */
bool graft_queues_own_this_thread(void);

/* These two do nothing unless the thread is in the callback of a collective. */

/* Comes before a wait for a request that is not issued. If that is queued behind the callback, the
 * callback moves to its position. */
void graft_queues_yield_to(const graft_request *request);

/* Waits for the group's collectives, and their callbacks, up to this thread's position. */
void graft_queues_await_earlier(void);

#endif
