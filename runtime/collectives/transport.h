/* Runs a primitive over the frontend's transport. The ranks compare headers first, since on
 * mismatched sizes the transport gives garbage or ends the process.
 *
 * Small data travels with its header, and each rank reduces it in rank order. That takes fewer
 * messages than the transport's ring. For large data, the cost of the headers is negligible. */
#ifndef GRAFT_GROUP_TRANSPORT_H
#define GRAFT_GROUP_TRANSPORT_H

#include "runtime/collectives/state.h"

/* The call's tensors are on the host. */
graft_status graft_transport_run(graft_group *group, graft_request *request, graft_pattern pattern,
                                 const graft_collective_call *call);

/* Only compares the headers, which for a collective is also a barrier. */
graft_status graft_transport_compare(graft_group *group, graft_request *request);

#endif
