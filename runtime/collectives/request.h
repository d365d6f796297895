/* Creating, ordering and finishing one request. queue.h decides when it runs. */
#ifndef GRAFT_GROUP_REQUEST_H
#define GRAFT_GROUP_REQUEST_H

#include "runtime/collectives/state.h"

graft_status graft_request_create(const graft_collective *collective, graft_request **out_request);

/* Call on the submitting thread. Records an event on the caller's stream, after which the request
 * will run, and records `stream` as a user of its buffers. */
graft_status graft_request_order(graft_request *request, graft_stream *stream);

/* Consumes the status, wakes the waiters, and calls `on_issued`, which may free the request. Unless
 * `is_expected`, graft_requests_await_all also reports a failure, if no other wait does first. */
void graft_request_finish(graft_request *request, graft_status status, bool is_expected);

#endif
