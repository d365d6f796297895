/* The plugin's side of a group: its communicators, and the calls on them. */
#ifndef GRAFT_GROUP_COMMUNICATOR_H
#define GRAFT_GROUP_COMMUNICATOR_H

#include "runtime/collectives/state.h"

/* A group that cannot start a library that has to be started does without it. */
graft_status graft_communicator_join(graft_group *group, bool is_job);

/* Connects the request's channel if need be. Declines if the plugin cannot be offered this. */
graft_status graft_communicator_prepare(graft_group *group, graft_request *request,
                                        graft_pattern pattern, graft_dtype dtype);

/* Completes the call, and makes it, under the watchdog. May decline. */
graft_status graft_communicator_run(graft_group *group, graft_request *request,
                                    graft_pattern pattern, graft_collective_call *call);

/* Once. */
void graft_communicator_abort_all(graft_group *group);

/* Once no request runs. Waits for queued work. */
void graft_communicator_disconnect_all(graft_group *group);

#endif
