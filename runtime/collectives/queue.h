/* Queues a group's requests in lanes, and gives each lane with work a thread. */
#ifndef GRAFT_GROUP_LANE_H
#define GRAFT_GROUP_LANE_H

#include "runtime/collectives/state.h"

/* On failure the request is not queued. */
graft_status graft_lanes_take(graft_group *group, graft_request *request);

/* Whether the calling thread works for this group, or for any if it is NULL. If so, it is in a
 * callback, and may be what others are waiting for. */
bool graft_lanes_are_served_here(const graft_group *group);

/* Whether a group has started the calling thread, and not only borrowed it. */
bool graft_lanes_own_this_thread(void);

/* These two do nothing unless the thread is in the callback of a collective. */

/* Comes before a wait for a request that is not issued. If that is queued behind the callback, the
 * callback moves to its place. */
void graft_lanes_make_way(const graft_request *request);

/* Waits for the group's collectives, and their callbacks, up to this thread's place. */
void graft_lanes_await_earlier(void);

#endif
