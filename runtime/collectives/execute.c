#include "runtime/collectives/execute.h"

#include "runtime/collectives/communicator.h"
#include "runtime/collectives/comparison.h"
#include "runtime/collectives/flat_buffer.h"
#include "runtime/collectives/transport.h"
#include "runtime/collectives/validate.h"
#include "runtime/copy/sharing.h"
#include "runtime/device/event.h"
#include "runtime/device/failures.h"
#include "runtime/device/races.h"
#include "runtime/device/stream.h"
#include "runtime/dispatch/op.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/segment.h"

/* One attempt to execute a request, through the plugin or through the transport. An attempt that
 * declines leaves the request's tensors unchanged. */
typedef struct attempt {
  graft_group *group;
  graft_request *request;
  graft_flat_placement place;
  graft_flat_buffer dst, src;
  uint64_t ticket; /* The stream's, before the input was packed or scaled. */
} attempt;

/* ------------------------------------------------------------------------ Dtypes */

/* The dtype in which to reduce. It may be wider than the tensors', because the transport supports
 * few dtypes, and the sum behind an average must not overflow. Integers that wrap give the same
 * result in a wider type. */
static graft_dtype working_dtype(const graft_collective *c, graft_dtype dtype, bool is_on_host) {
  const bool is_float8 = dtype >= GRAFT_DTYPE_FLOAT8_E4M3FN;
  if (c->is_average && dtype <= GRAFT_DTYPE_INT64) return GRAFT_DTYPE_INT64;
  if (c->is_average && (dtype == GRAFT_DTYPE_FLOAT16 || is_float8)) return GRAFT_DTYPE_FLOAT32;
  if (c->is_average && dtype == GRAFT_DTYPE_COMPLEX32) return GRAFT_DTYPE_COMPLEX64;
  /* Converting turns any true byte into 1. */
  if (dtype == GRAFT_DTYPE_BOOL && c->reduction == GRAFT_REDUCTION_XOR) return GRAFT_DTYPE_UINT8;
  if (!is_on_host) return dtype;
  if (dtype == GRAFT_DTYPE_INT16 || dtype == GRAFT_DTYPE_UINT16) return GRAFT_DTYPE_INT32;
  if (dtype == GRAFT_DTYPE_UINT32) return GRAFT_DTYPE_INT64;
  const bool is_half = dtype == GRAFT_DTYPE_FLOAT16 || dtype == GRAFT_DTYPE_BFLOAT16;
  const bool is_widened = is_float8 || (is_half && graft_reduction_compares(c->reduction));
  return is_widened ? GRAFT_DTYPE_FLOAT32 : dtype;
}

static graft_dtype plain_dtype(graft_dtype dtype, bool is_on_host) {
  switch (dtype) {
    case GRAFT_DTYPE_BOOL: return GRAFT_DTYPE_UINT8;
    case GRAFT_DTYPE_UINT64: return is_on_host ? GRAFT_DTYPE_INT64 : dtype;
    case GRAFT_DTYPE_COMPLEX32: return GRAFT_DTYPE_FLOAT16;
    case GRAFT_DTYPE_COMPLEX64: return GRAFT_DTYPE_FLOAT32;
    case GRAFT_DTYPE_COMPLEX128: return GRAFT_DTYPE_FLOAT64;
    default: return dtype;
  }
}

/* Reinterprets the buffer in a dtype that can be reduced, such as complex64 as twice as many
 * float32. The view's size is stored in `*out_count`, which must outlive it. */
static graft_view as_numbers(const graft_flat_buffer *flat, int64_t *out_count) {
  graft_view view = flat->view;
  graft_tensor *tensor = &view.tensor;
  const uint32_t old_size_bytes = tensor->element_size_bytes;
  tensor->dtype = plain_dtype(tensor->dtype, flat->place.is_on_host);
  tensor->element_size_bytes = graft_dtype_size_bytes(tensor->dtype);
  tensor->element_count *= old_size_bytes / tensor->element_size_bytes;
  *out_count = tensor->element_count;
  tensor->sizes = out_count;
  return view;
}

/* Any byte but 0 is true, so a bool's `or` is a maximum, and its `and` a minimum. */
static graft_reduction reduction_for(const attempt *a) {
  const graft_reduction reduction = a->request->collective.reduction;
  if (a->place.element.tensor.dtype != GRAFT_DTYPE_BOOL) return reduction;
  if (reduction == GRAFT_REDUCTION_SUM) return GRAFT_REDUCTION_MAX;
  const bool needs_all = reduction == GRAFT_REDUCTION_PRODUCT || reduction == GRAFT_REDUCTION_AND;
  return needs_all ? GRAFT_REDUCTION_MIN : reduction;
}

static double input_factor(const attempt *a) { return a->request->collective.factor; }

static graft_status scale(const attempt *a, const graft_flat_buffer *flat, double factor,
                          int64_t divisor) {
  if (!flat->count || (factor == 1 && divisor == 1)) return NULL;
  int64_t count;
  const graft_view view = as_numbers(flat, &count);
  return a->group->transport->scale(&view, factor, divisor);
}

static graft_status finish_average(const attempt *a) {
  return a->request->collective.is_average ? scale(a, &a->dst, 1, a->group->ranks.size) : NULL;
}

/* ------------------------------------------------------------------------ Primitives */

static graft_status load(attempt *a, graft_flat_buffer *flat, bool may_alias) {
  const graft_collective *c = &a->request->collective;
  GRAFT_TRY(graft_flat_reserve(&a->place, c->inputs, c->input_count, may_alias, flat));
  return graft_flat_pack(flat, c->inputs, c->input_count);
}

/* A plugin's collective may block, so it takes no write lock (writers.h). On opaque memory, a
 * read-modify-write of another part of the buffer could then undo its result. So it writes in place
 * only if its outputs are the whole buffer. */
static bool may_write_in_place(const attempt *a) {
  const graft_collective *c = &a->request->collective;
  if (a->place.is_on_host || graft_device_is_visible(a->place.stream->device)) return true;
  const graft_buffer *buffer = NULL;
  uint64_t written_bytes = 0;
  for (const graft_view *view = c->outputs; view < c->outputs + c->output_count; view++) {
    if (view->buffer) buffer = view->buffer;
    written_bytes += graft_view_size_bytes(view);
  }
  return buffer && written_bytes == graft_buffer_size_bytes(buffer);
}

static graft_status reserve_outputs(attempt *a) {
  const graft_collective *c = &a->request->collective;
  return graft_flat_reserve(&a->place, c->outputs, c->output_count, may_write_in_place(a), &a->dst);
}

/* Waits for the stream if the CPU is about to use the data. Fails if an input came from failed
 * work, so that other ranks never receive garbage. */
static graft_status await_inputs(const attempt *a) {
  const graft_collective *c = &a->request->collective;
  if (!a->place.stream) return NULL;
  if (a->place.is_on_host) GRAFT_TRY(graft_stream_drain(a->place.stream));
  for (const graft_view *input = c->inputs; input < c->inputs + c->input_count; input++)
    if (input->buffer) GRAFT_TRY(graft_failures_find_cause(&input->buffer->history));
  return graft_failure_watch_find(&a->request->input_failures);
}

static graft_status load_apart(attempt *a, bool may_alias) {
  GRAFT_TRY(reserve_outputs(a));
  GRAFT_TRY(load(a, &a->src, may_alias));
  if (graft_flat_overlap(&a->dst, &a->src)) GRAFT_TRY(load(a, &a->src, false));
  return await_inputs(a);
}

static graft_status store(attempt *a, int64_t first_element) {
  const graft_collective *c = &a->request->collective;
  return graft_flat_unpack(&a->dst, first_element, c->outputs, c->output_count);
}

static graft_status run(attempt *a, graft_pattern pattern, graft_collective_call call) {
  const graft_collective *c = &a->request->collective;
  const bool reduces = graft_pattern_reduces(pattern);
  const bool has_src =
      pattern == GRAFT_REDUCE_SCATTER || pattern == GRAFT_ALL_GATHER || pattern == GRAFT_ALL_TO_ALL;
  int64_t counts[2];
  graft_view dst = reduces ? as_numbers(&a->dst, &counts[0]) : a->dst.view;
  graft_view src = reduces && has_src ? as_numbers(&a->src, &counts[1]) : a->src.view;
  dst.tensor.access = GRAFT_ACCESS_WRITE;
  if (pattern == GRAFT_ALL_REDUCE) dst.tensor.access |= GRAFT_ACCESS_READ;
  if (!has_src && !reduces && c->input_count) dst.tensor.access = GRAFT_ACCESS_READ;
  src.tensor.access = GRAFT_ACCESS_READ;
  call.struct_size = sizeof call;
  call.dst = &dst.tensor;
  call.src = has_src ? &src.tensor : NULL;
  call.reduction = reduction_for(a);
  if (a->place.is_on_host) return graft_transport_run(a->group, a->request, pattern, &call);

  /* The work that packs or scales the input may fail too. */
  graft_stream *stream = a->place.stream;
  if (c->input_count && stream->submitted != a->ticket &&
      graft_device_outlives_failures(stream->device))
    GRAFT_TRY(graft_stream_drain(stream));
  return graft_communicator_run(a->group, a->request, pattern, &call);
}

/* ------------------------------------------------------------------------ Patterns */

static graft_status reduce_all(attempt *a, int64_t first_element) {
  const graft_collective *c = &a->request->collective;
  const bool is_in_place =
      c->pattern == GRAFT_ALL_REDUCE && c->output_count && may_write_in_place(a);
  GRAFT_TRY(load(a, &a->dst, is_in_place && (a->place.is_on_host || input_factor(a) == 1)));
  GRAFT_TRY(await_inputs(a));
  GRAFT_TRY(scale(a, &a->dst, input_factor(a), 1));
  GRAFT_TRY(run(a, GRAFT_ALL_REDUCE, (graft_collective_call){0}));
  GRAFT_TRY(finish_average(a));
  return store(a, first_element);
}

static graft_status reduce_then_take_part(attempt *a) {
  const graft_collective *c = &a->request->collective;
  int64_t first_element = 0;
  for (int32_t rank = 0; rank < a->group->ranks.rank; rank++)
    first_element += graft_views_share(c->inputs, c->input_count, rank, a->group->ranks.size);
  return reduce_all(a, first_element);
}

static graft_status reduce_scatter(attempt *a) {
  GRAFT_TRY(load_apart(a, input_factor(a) == 1));
  GRAFT_TRY(scale(a, &a->src, input_factor(a), 1));
  GRAFT_TRY(run(a, GRAFT_REDUCE_SCATTER, (graft_collective_call){0}));
  GRAFT_TRY(finish_average(a));
  return store(a, 0);
}

static graft_status exchange(attempt *a) {
  const graft_collective *c = &a->request->collective;
  const int32_t size = a->group->ranks.size;
  graft_collective_call call = {0};
  if (c->pattern == GRAFT_ALL_TO_ALL) {
    int64_t *counts = GRAFT_ARENA_NEW(&a->request->arena, int64_t, 2 * (size_t)size);
    if (!counts) return graft_status_no_memory();
    for (int32_t rank = 0; rank < size; rank++) {
      counts[rank] = graft_views_share(c->outputs, c->output_count, rank, size);
      counts[size + rank] = graft_views_share(c->inputs, c->input_count, rank, size);
    }
    call.dst_counts = counts;
    call.src_counts = counts + size;
  }
  GRAFT_TRY(load_apart(a, true));
  GRAFT_TRY(run(a, c->pattern, call));
  return store(a, 0);
}

/* A broadcast, or either end of a message. */
static graft_status broadcast_or_message(attempt *a) {
  const graft_collective *c = &a->request->collective;
  GRAFT_TRY(c->input_count ? load(a, &a->dst, true) : reserve_outputs(a));
  GRAFT_TRY(await_inputs(a));
  GRAFT_TRY(run(a, c->pattern, (graft_collective_call){.root = c->peer}));
  return store(a, 0);
}

/* `pattern` is the primitive to call, which may differ from the request's: an all-reduce can serve
 * a reduce-scatter. */
static graft_status try_with(graft_group *group, graft_request *request, graft_pattern pattern,
                             bool is_on_host) {
  const graft_collective *c = &request->collective;
  const graft_view *model = c->input_count ? c->inputs : c->outputs;
  attempt a = {group, request, .place = {group->backend, request->stream, is_on_host}};
  graft_tensor *element = &a.place.element.tensor;
  element->dtype = model->tensor.dtype;
  element->element_size_bytes = model->tensor.element_size_bytes;
  a.place.element.foreign_dtype = model->foreign_dtype;
  if (graft_pattern_reduces(pattern)) {
    element->dtype = working_dtype(c, element->dtype, is_on_host);
    element->element_size_bytes = graft_dtype_size_bytes(element->dtype);
  }
  if (!is_on_host) GRAFT_TRY(graft_communicator_prepare(group, request, pattern, element->dtype));
  if (!is_on_host && !request->is_compared) {
    request->is_compared = true;
    GRAFT_TRY(graft_comparison_queue(group, request));
  }
  if (!is_on_host) a.ticket = request->stream->submitted;

  graft_status status;
  if (pattern == GRAFT_ALL_REDUCE)
    status = c->pattern == pattern ? reduce_all(&a, 0) : reduce_then_take_part(&a);
  else if (pattern == GRAFT_REDUCE_SCATTER)
    status = reduce_scatter(&a);
  else if (pattern == GRAFT_ALL_GATHER || pattern == GRAFT_ALL_TO_ALL)
    status = exchange(&a);
  else
    status = broadcast_or_message(&a);
  graft_flat_release(&a.dst);
  graft_flat_release(&a.src);
  if (!status && request->stream)
    graft_op_count(c->op, is_on_host ? GRAFT_ROUTE_BORROWED : GRAFT_ROUTE_KERNEL);
  return status;
}

static graft_status run_barrier(graft_group *group, graft_request *request) {
  if (request->stream) GRAFT_TRY(graft_stream_drain(request->stream));
  return graft_transport_compare(group, request);
}

static graft_status offer_to_plugin(graft_group *group, graft_request *request) {
  const graft_collective *c = &request->collective;
  if (c->pattern != GRAFT_REDUCE_SCATTER) return try_with(group, request, c->pattern, false);
  graft_status status = graft_views_are_even(c->inputs, c->input_count)
                            ? try_with(group, request, c->pattern, false)
                            : GRAFT_DECLINED;
  return status == GRAFT_DECLINED ? try_with(group, request, GRAFT_ALL_REDUCE, false) : status;
}

static graft_status execute(graft_group *group, graft_request *request, bool must_not_block) {
  const graft_pattern pattern = request->collective.pattern;
  if (pattern == GRAFT_BARRIER) return run_barrier(group, request);
  graft_status status = request->was_declined ? GRAFT_DECLINED : offer_to_plugin(group, request);
  request->was_declined = status == GRAFT_DECLINED;
  if (!request->was_declined || must_not_block) return status;
  return try_with(group, request, pattern == GRAFT_REDUCE_SCATTER ? GRAFT_ALL_REDUCE : pattern,
                  true);
}

static graft_status execute_shared(graft_group *group, graft_request *request,
                                   bool must_not_block) {
  const graft_collective *c = &request->collective;
  graft_sharing_scope scope = {0};
  graft_status status = NULL;
  for (size_t i = 0; !status && i < c->input_count; i++)
    status = graft_sharing_refresh(&scope, &c->inputs[i]);
  for (size_t i = 0; !status && i < c->output_count; i++)
    status = graft_sharing_refresh(&scope, &c->outputs[i]);
  if (!status) status = execute(group, request, must_not_block);
  for (size_t i = 0; !status && i < c->output_count; i++)
    status = graft_sharing_publish(&c->outputs[i]);
  graft_sharing_end(&scope);
  return status;
}

graft_status graft_request_execute(graft_group *group, graft_request *request,
                                   bool must_not_block) {
  const bool was_paused = graft_races_pause(true);   /* See graft_request_order. */
  const uint64_t outer_hold = graft_failures_hold(); /* Earlier failures are not this group's. */
  graft_stream *stream = request->stream;
  graft_status status = stream ? graft_event_block(request->start, stream) : NULL;
  /* Work that fails leaves its result unwritten, which must not reach other ranks. */
  if (!status && stream && request->collective.input_count)
    status = graft_event_await_failures(request->start);
  if (!status) status = execute_shared(group, request, must_not_block);
  if (!status && stream) status = graft_event_record(stream, false, &request->end);
  graft_failures_release(outer_hold);
  graft_races_pause(was_paused);
  return status;
}
