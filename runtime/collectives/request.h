/* A request's own life, apart from its group's queues. */
#ifndef GRAFT_GROUP_REQUEST_H
#define GRAFT_GROUP_REQUEST_H

#include "runtime/collectives/state.h"

graft_status graft_request_create(const graft_collective *collective, graft_request **out_request);

/* On the caller's thread: marks where in its stream the request belongs, and that `stream` will use
 * the memory. */
graft_status graft_request_order(graft_request *request, graft_stream *stream);

/* Consumes the status, wakes those who wait, and calls `on_issued`, after which it may be gone. A
 * failure that is not expected goes to graft_requests_await_all too, until some wait has told of
 * one. */
void graft_request_finish(graft_request *request, graft_status status, bool is_expected);

#endif
