/* Runs a primitive over the frontend's transport, once the ranks have compared their headers. The
 * transport itself gives garbage, or ends the process, if their sizes differ.
 *
 * Small data travels with its header, and is reduced by each rank in the order of the ranks. That
 * takes fewer messages than the transport's own ring. Beside large data the headers cost little. */
#ifndef GRAFT_GROUP_TRANSPORT_H
#define GRAFT_GROUP_TRANSPORT_H

#include "runtime/collectives/state.h"

/* The call's tensors are on the host. */
graft_status graft_transport_run(graft_group *group, graft_request *request, graft_pattern pattern,
                                 const graft_collective_call *call);

/* Only compares the headers, which for a collective is also a barrier. */
graft_status graft_transport_compare(graft_group *group, graft_request *request);

#endif
