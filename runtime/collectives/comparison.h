/* Compares the ranks' headers ahead of a primitive of the plugin. They travel by the plugin too, on
 * the same stream, so the host waits for no other rank. */
#ifndef GRAFT_GROUP_COMPARISON_H
#define GRAFT_GROUP_COMPARISON_H

#include "runtime/collectives/state.h"

/* The request's channel has a communicator. On a device with streams, a mismatch is a failure of
 * queued work. If the plugin cannot move the headers, the transport does, and this blocks. */
graft_status graft_comparison_queue(graft_group *group, graft_request *request);

#endif
