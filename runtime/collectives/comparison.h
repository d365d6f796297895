/* Compares the ranks' headers (header.h) before a collective of the plugin. The headers also travel
 * through the plugin, on the same stream, so the CPU does not wait for other ranks. */
#ifndef GRAFT_GROUP_COMPARISON_H
#define GRAFT_GROUP_COMPARISON_H

#include "runtime/collectives/state.h"

/* The request's channel must have a communicator. On a device with streams, a mismatch is raised
 * later, as a failure of queued work. If the plugin declines to move the headers, they go through
 * the transport, and this call blocks. */
graft_status graft_comparison_queue(graft_group *group, graft_request *request);

#endif
