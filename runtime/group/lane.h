/* Queues a group's requests in lanes, and gives each lane with work a thread. */
#ifndef GRAFT_GROUP_LANE_H
#define GRAFT_GROUP_LANE_H

#include "state.h"

/* On failure the request is not queued. */
graft_status graft_lanes_take(graft_group *group, graft_request *request);

/* Whether the calling thread works for this group, or for any if it is NULL. If so, it is in a
 * callback, and may be what others are waiting for. */
bool graft_lanes_are_served_here(const graft_group *group);

/* Whether the request, which has not run yet, waits behind the calling thread's callback. */
bool graft_lanes_hold_up(const graft_request *request);

#endif
