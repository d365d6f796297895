/* Builds each kind of request from the primitives, of the plugin or else of the transport. */
#ifndef GRAFT_GROUP_EXECUTE_H
#define GRAFT_GROUP_EXECUTE_H

#include "runtime/collectives/state.h"

/* Blocks for the other ranks, unless the plugin queues the work. Sets the request's `end`. With
 * `must_not_block`, declines where the plugin does, and may be called again. */
graft_status graft_request_execute(graft_group *group, graft_request *request, bool must_not_block);

#endif
