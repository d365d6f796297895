#include "runtime/collectives/comparison.h"

#include "runtime/collectives/communicator.h"
#include "runtime/collectives/header.h"
#include "runtime/collectives/transport.h"
#include "runtime/copy/transfer.h"
#include "runtime/device/failures.h"
#include "runtime/dispatch/op.h"
#include "runtime/memory/allocator.h"

/* The host memory of one exchange of headers. It lives until the stream has finished the
 * transfers. */
typedef struct comparison {
  graft_deferred deferred;
  graft_stream *stream;
  unsigned abort_count; /* The stream's, when the exchange was queued. */
  const char *op;
  bool is_wanted;
  int32_t sender; /* Of a message, else -1. */
  int32_t count;
  graft_header own;
  graft_header headers[]; /* By rank, or the sender's alone. */
} comparison;

/* The same int32 array on the device and on the host. Never moved, as the views point at
 * `count`. */
typedef struct words {
  int64_t count;
  graft_view host, device;
} words;

static graft_status place_words(graft_stream *stream, void *address, uint64_t size_bytes,
                                graft_access access, words *out) {
  out->device = graft_view_flat(size_bytes, GRAFT_DTYPE_INT32, &out->count);
  out->host = out->device;
  out->host.tensor.address = address;
  graft_buffer *buffer;
  GRAFT_TRY(graft_buffer_allocate(stream, size_bytes, &buffer));
  out->device.stream = stream;
  graft_view_place(&out->device, buffer, 0);
  out->device.tensor.access = access;
  return access & GRAFT_ACCESS_READ ? graft_transfer(&out->device, &out->host) : NULL;
}

static graft_access access_of(graft_pattern pattern) {
  if (pattern == GRAFT_ALL_REDUCE) return GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE;
  return pattern == GRAFT_SEND ? GRAFT_ACCESS_READ : GRAFT_ACCESS_WRITE;
}

/* An all-reduce can act as an all-gather here, since each rank zeroes the other ranks' headers. */
static graft_status move_headers(graft_group *group, graft_request *request, graft_pattern pattern,
                                 comparison *pending) {
  GRAFT_TRY(graft_communicator_prepare(group, request, pattern, GRAFT_DTYPE_INT32));
  words all = {0}, own = {0};
  graft_collective_call call = {.struct_size = sizeof call, .dst = &all.device.tensor};
  graft_status status =
      place_words(request->stream, pending->headers,
                  (uint64_t)pending->count * sizeof(graft_header), access_of(pattern), &all);
  if (!status && pattern == GRAFT_ALL_GATHER) {
    status =
        place_words(request->stream, &pending->own, sizeof pending->own, GRAFT_ACCESS_READ, &own);
    call.src = &own.device.tensor;
  }
  if (!status) status = graft_communicator_run(group, request, pattern, &call);
  if (!status && pattern != GRAFT_SEND) status = graft_transfer(&all.host, &all.device);
  graft_buffer_release(all.device.buffer);
  graft_buffer_release(own.device.buffer);
  return status;
}

static graft_status verdict(const comparison *done) {
  if (!done->is_wanted || done->abort_count != done->stream->abort_count) return NULL;
  return done->sender < 0 ? graft_headers_compare(done->headers, done->count)
                          : graft_header_match(done->headers, &done->own, done->sender);
}

static void inspect(graft_deferred *deferred) {
  comparison *done = GRAFT_CONTAINER_OF(deferred, comparison, deferred);
  graft_failures_add_cause(done->stream->device, graft_status_note(verdict(done), "%s", done->op));
  free(done);
}

static graft_status compare_on_stream(graft_group *group, graft_request *request) {
  const graft_collective *c = &request->collective;
  const bool is_message = graft_pattern_is_message(c->pattern);
  const int32_t count = is_message ? 1 : group->ranks.size;
  comparison *pending = graft_heap_zeroed(sizeof *pending + (size_t)count * sizeof(graft_header));
  if (!pending) return graft_status_no_memory();
  pending->stream = request->stream;
  pending->abort_count = request->stream->abort_count;
  pending->op = graft_op_name(c->op);
  pending->sender = is_message ? c->peer : -1;
  pending->count = count;
  pending->own = graft_header_of(group, request);
  pending->headers[is_message ? 0 : group->ranks.rank] = pending->own;

  graft_status status =
      move_headers(group, request, is_message ? c->pattern : GRAFT_ALL_GATHER, pending);
  if (status == GRAFT_DECLINED && !is_message)
    status = move_headers(group, request, GRAFT_ALL_REDUCE, pending);
  pending->is_wanted = !status;
  if (graft_device_is_async(request->stream->device)) {
    graft_deferred_add_check(request->stream, &pending->deferred, inspect);
    return status;
  }
  if (!status) status = verdict(pending);
  free(pending);
  return status;
}

graft_status graft_comparison_queue(graft_group *group, graft_request *request) {
  graft_channel *channel = request->channel;
  graft_status status =
      channel->declines_headers ? GRAFT_DECLINED : compare_on_stream(group, request);
  if (status != GRAFT_DECLINED) return status;
  channel->declines_headers = true;
  return graft_transport_compare(group, request);
}
