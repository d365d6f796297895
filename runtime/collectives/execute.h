/* Executes a request: packs its tensors into a flat buffer, and calls the plugin's primitive, or
 * the frontend's transport if the plugin declines. */
#ifndef GRAFT_GROUP_EXECUTE_H
#define GRAFT_GROUP_EXECUTE_H

#include "runtime/collectives/state.h"

/* Blocks until the other ranks have joined, unless the plugin only queues the work. Records the
 * request's `end` event. With `must_not_block` it does not use the transport, and declines if the
 * plugin does. It may then be called again. */
graft_status graft_request_execute(graft_group *group, graft_request *request, bool must_not_block);

#endif
