/* The plugin's side of a group: its communicators, and the calls on them. */
#ifndef GRAFT_GROUP_COMMUNICATOR_H
#define GRAFT_GROUP_COMMUNICATOR_H

#include "runtime/collectives/state.h"

/* Calls the plugin's `join`, if it has one. Only the group of all processes can. Another group does
 * without the plugin's collectives unless `join` has already succeeded. */
graft_status graft_communicator_join(graft_group *group, bool is_job);

/* Connects the request's channel on first use. Declines if the plugin lacks the primitive or the
 * dtype. */
graft_status graft_communicator_prepare(graft_group *group, graft_request *request,
                                        graft_pattern pattern, graft_dtype dtype);

/* Fills in the rest of `call`, and calls the plugin under the watchdog. May decline. */
graft_status graft_communicator_run(graft_group *group, graft_request *request,
                                    graft_pattern pattern, graft_collective_call *call);

/* Call at most once for a group. */
void graft_communicator_abort_all(graft_group *group);

/* Call when no request is running. Waits for queued work. */
void graft_communicator_disconnect_all(graft_group *group);

#endif
