#include "runtime/copy/copy.h"

#include "runtime/copy/transfer.h"
#include "runtime/device/meter.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/device/tally.h"
#include "runtime/device/timeline.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/race_uses.h"
#include "runtime/memory/segment.h"
#include "runtime/memory/work.h"

enum {
  CALL_COST_BYTES = 16384, /* One call of the plugin takes about as long as moving this much. */
  RMW_COST_CALLS = 16,     /* A read-modify-write also waits for the stream. */
  MAX_PINNED_BOUNCE_BYTES =
      1 << 20, /* Up to this, copying to pinned memory is cheaper than waiting. */
  UNTHREADED_BYTES = 1 << 17,
};

/* The two sides of a copy, with their dimensions merged by graft_view_simplify. */
typedef struct pair {
  graft_view dst, src;
} pair;

typedef struct planner {
  graft_backend *backend;
  bool serves_another_op; /* Then host memory must not be in use once the copy returns. */
  graft_arena arena;
} planner;

static graft_status pair_up(planner *plan, const graft_view *dst, const graft_view *src,
                            pair *out_pair) {
  *out_pair = (pair){*dst, *src};
  GRAFT_TRY(graft_view_drop_repeats(&out_pair->dst, &out_pair->src, &plan->arena));
  return graft_view_simplify((graft_view *[]){&out_pair->dst, &out_pair->src}, 2, &plan->arena);
}

static bool is_plain(const pair *views) {
  return graft_view_same_encoding(&views->dst, &views->src);
}

static bool is_one_span(const pair *views) {
  return is_plain(views) && graft_transfer_count(&views->dst, &views->src) == 1;
}

/* Whether moving the pair span by span costs no more than `bytes` in `calls` calls. */
static bool spans_cost_at_most(const pair *views, uint64_t calls, uint64_t bytes) {
  uint64_t count = graft_transfer_count(&views->dst, &views->src);
  return is_plain(views) && count + graft_view_size_bytes(&views->src) / CALL_COST_BYTES <=
                                calls + bytes / CALL_COST_BYTES;
}

/* ------------------------------------------------------------------------ On the host */

static graft_status copy_on_host(planner *plan, const graft_view *dst, const graft_view *src) {
  pair views;
  GRAFT_TRY(pair_up(plan, dst, src, &views));
  if (!is_one_span(&views) || graft_view_size_bytes(dst) > UNTHREADED_BYTES)
    return plan->backend->frontend->convert(&views.dst, &views.src);
  memmove(dst->tensor.address, src->tensor.address, graft_view_size_bytes(dst));
  return NULL;
}

/* For views that all have an address. */
static graft_status copy_in_place(planner *plan, const pair *views) {
  if (views->dst.stream) GRAFT_TRY(graft_stream_drain(views->dst.stream));
  if (views->src.stream) GRAFT_TRY(graft_stream_drain(views->src.stream));
  struct graft_timeline_entry *entry =
      graft_timeline_begin(views->dst.stream ? views->dst.stream : views->src.stream);
  graft_status status = copy_on_host(plan, &views->dst, &views->src);
  if (views->dst.stream && views->src.stream)
    graft_timeline_end(entry, GRAFT_ROUTE_FALLBACK, plan->backend->copy_op->name);
  else
    graft_timeline_end(entry, GRAFT_ROUTE_TRANSFER, graft_transfer_name(&views->dst, &views->src));
  return status;
}

/* Temporary host memory in which elements are packed or converted on their way. */
typedef struct bounce_buffer {
  graft_view view;
  graft_stream *stream;
  graft_pinned *pinned; /* NULL if it is from the heap. */
} bounce_buffer;

/* `layout` gives the strides and the encoding. */
static graft_status acquire_bounce(const graft_view *layout, graft_stream *stream,
                                   bounce_buffer *out_bounce) {
  *out_bounce = (bounce_buffer){*layout, stream, NULL};
  graft_view *view = &out_bounce->view;
  view->stream = NULL;
  view->buffer = NULL;
  uint64_t span_bytes = graft_view_span_bytes(layout);
  if (span_bytes <= MAX_PINNED_BOUNCE_BYTES && graft_device_is_async(stream->device)) {
    GRAFT_TRY(graft_pinned_allocate(stream->device, span_bytes, &out_bounce->pinned));
    view->tensor.address = graft_pinned_address(out_bounce->pinned);
    return NULL;
  }
  view->tensor.address = graft_heap_aligned(span_bytes);
  return view->tensor.address ? NULL : graft_status_no_memory();
}

/* Makes it safe to release the host memory of a queued transfer. A pinned block is held until the
 * stream has passed. For other memory this waits. */
static graft_status wait_or_hold(graft_status status, graft_stream *stream, graft_pinned *pinned) {
  return graft_status_first(
      status, pinned ? graft_pinned_hold(pinned, stream) : graft_stream_drain(stream));
}

static graft_status release_bounce(graft_status status, bounce_buffer *bounce) {
  status = wait_or_hold(status, bounce->stream, bounce->pinned);
  if (bounce->pinned)
    graft_pinned_release(bounce->pinned);
  else
    free(bounce->view.tensor.address);
  return status;
}

static graft_view whole_span(const graft_view *view, int64_t *out_size) {
  graft_view whole = graft_view_flat(graft_view_span_bytes(view), view->tensor.dtype, out_size);
  whole.stream = view->stream;
  whole.buffer = view->buffer;
  whole.tensor.handle = view->tensor.handle;
  whole.tensor.offset_bytes = view->tensor.offset_bytes;
  whole.tensor.address = view->tensor.address;
  return whole;
}

/* Moves a device view's whole span, gaps included, to or from a bounce buffer that has its strides.
 */
static graft_status move_span(const graft_view *dst, const graft_view *src) {
  int64_t size;
  graft_view to = whole_span(dst, &size);
  graft_view from = whole_span(src, &size);
  return graft_transfer(&to, &from);
}

/* ------------------------------------------------------------------------ To a device */

/* Downloads the span of `dst`, changes its elements on the host, and uploads it again. That waits
 * for every stream that has written to the buffer, which could deadlock while a collective waits
 * for other ranks, so it declines then. It also declines if another library may be writing to the
 * gaps. */
static graft_status read_modify_write(planner *plan, const pair *views) {
  graft_stream *stream = views->dst.stream;
  if (views->dst.buffer->is_lent) return GRAFT_DECLINED;
  graft_deferred_poll(stream->device); /* To learn which streams are idle. */
  if (graft_streams_await_other_ranks(stream->device)) return GRAFT_DECLINED;
  bounce_buffer bounce;
  GRAFT_TRY(acquire_bounce(&views->dst, stream, &bounce));
  const graft_operand_span span = graft_operand_span_of(&views->dst, GRAFT_ACCESS_WRITE);
  graft_work rewrite = {stream, &span, 1, .rewrites = true};
  graft_status status = graft_work_begin(&rewrite);
  if (status) return release_bounce(status, &bounce);
  status = wait_or_hold(move_span(&bounce.view, &views->dst), stream, NULL);
  if (!status) status = copy_on_host(plan, &bounce.view, &views->src);
  if (!status) status = move_span(&views->dst, &bounce.view);
  graft_work_end(&rewrite, &span, 1);
  return release_bounce(status, &bounce);
}

static graft_status upload_packed(planner *plan, const pair *views) {
  graft_view layout = views->dst;
  GRAFT_TRY(graft_view_pack(&layout, false, &plan->arena));
  pair spans;
  GRAFT_TRY(pair_up(plan, &views->dst, &layout, &spans));
  if (!spans_cost_at_most(&spans, RMW_COST_CALLS, 2 * graft_view_span_bytes(&views->dst))) {
    graft_status status = read_modify_write(plan, views);
    if (status != GRAFT_DECLINED) return status;
  }

  bounce_buffer bounce;
  GRAFT_TRY(acquire_bounce(&layout, views->dst.stream, &bounce));
  graft_status status = copy_on_host(plan, &bounce.view, &views->src);
  if (!status) status = pair_up(plan, &views->dst, &bounce.view, &spans);
  if (!status) status = graft_transfer(&spans.dst, &spans.src);
  return release_bounce(status, &bounce);
}

/* On host-visible memory the plugin is asked only where that lets the copy be asynchronous. */
static bool is_best_in_place(const pair *views, const graft_view *device_view) {
  return device_view->tensor.address &&
         !(graft_device_is_async(device_view->stream->device) && is_one_span(views));
}

static graft_pinned *find_holdable_block(planner *plan, const graft_view *host_view,
                                         graft_stream *stream, bool non_blocking) {
  if (!non_blocking || plan->serves_another_op || !graft_device_is_async(stream->device))
    return NULL;
  return graft_pinned_find(plan->backend, host_view->tensor.address);
}

static graft_status upload(planner *plan, const pair *views, bool non_blocking) {
  graft_stream *stream = views->dst.stream;
  if (is_best_in_place(views, &views->dst)) return copy_in_place(plan, views);
  graft_pinned *pinned = find_holdable_block(plan, &views->src, stream, non_blocking);
  bool must_not_wait = non_blocking && !pinned && graft_device_is_async(stream->device) &&
                       graft_view_size_bytes(&views->src) <= MAX_PINNED_BOUNCE_BYTES;
  if (!must_not_wait && spans_cost_at_most(views, 1, 2 * graft_view_size_bytes(&views->src)))
    return wait_or_hold(graft_transfer(&views->dst, &views->src), stream, pinned);
  /* Packing reads the source at once, so wait for a queued download that may still be filling
   * it. */
  if (graft_device_is_async(stream->device) &&
      graft_pinned_is_held(plan->backend, views->src.tensor.address))
    GRAFT_TRY(graft_stream_drain(stream));
  graft_status status = upload_packed(plan, views);
  return non_blocking ? status : wait_or_hold(status, stream, NULL);
}

/* ------------------------------------------------------------------------ From a device */

/* Brings the elements of `src` to the host, alone or with the gaps, whichever costs less. */
static graft_status fetch(planner *plan, const graft_view *src, bounce_buffer *out_bounce) {
  graft_view layout = *src;
  GRAFT_TRY(graft_view_pack(&layout, false, &plan->arena));
  pair spans;
  GRAFT_TRY(pair_up(plan, &layout, src, &spans));
  bool by_spans = spans_cost_at_most(&spans, 1, graft_view_span_bytes(src));
  GRAFT_TRY(acquire_bounce(by_spans ? &layout : src, src->stream, out_bounce));
  graft_status status = by_spans ? pair_up(plan, &out_bounce->view, src, &spans) : NULL;
  if (!status)
    status = by_spans ? graft_transfer(&spans.dst, &spans.src) : move_span(&out_bounce->view, src);
  status = wait_or_hold(status, src->stream, NULL);
  if (status) graft_status_free(release_bounce(NULL, out_bounce));
  return status;
}

static graft_status download(planner *plan, const pair *views, bool non_blocking) {
  graft_stream *stream = views->src.stream;
  if (is_best_in_place(views, &views->src)) return copy_in_place(plan, views);
  if (spans_cost_at_most(views, 1, 2 * graft_view_size_bytes(&views->src)))
    return wait_or_hold(graft_transfer(&views->dst, &views->src), stream,
                        find_holdable_block(plan, &views->dst, stream, non_blocking));
  bounce_buffer bounce;
  GRAFT_TRY(fetch(plan, &views->src, &bounce));
  return release_bounce(copy_on_host(plan, &views->dst, &bounce.view), &bounce);
}

/* ------------------------------------------------------------------------ Between devices */

static graft_status admit_fallback(const planner *plan) {
  const graft_copy_op *copy_op = plan->backend->copy_op;
  return copy_op->admit_fallback(copy_op->op);
}

static graft_status copy_through_host(planner *plan, const pair *views) {
  if (views->dst.tensor.address && views->src.tensor.address) return copy_in_place(plan, views);
  bounce_buffer bounce;
  GRAFT_TRY(fetch(plan, &views->src, &bounce));
  pair second_leg;
  graft_status status = pair_up(plan, &views->dst, &bounce.view, &second_leg);
  if (!status) status = upload(plan, &second_leg, true);
  return release_bounce(status, &bounce);
}

static graft_status copy_within(planner *plan, const pair *views, graft_route *out_route) {
  graft_status status = GRAFT_DECLINED;
  if (is_one_span(views)) status = graft_transfer(&views->dst, &views->src);
  if (status != GRAFT_DECLINED) return status;

  status = plan->backend->copy_op->run_kernel(&views->dst, &views->src, &plan->arena, out_route);
  if (status != GRAFT_DECLINED) return status;

  *out_route = GRAFT_ROUTE_TRANSFER;
  if (spans_cost_at_most(views, RMW_COST_CALLS, 2 * graft_view_size_bytes(&views->src)))
    status = graft_transfer(&views->dst, &views->src);
  if (status != GRAFT_DECLINED) return status;

  *out_route = GRAFT_ROUTE_FALLBACK;
  GRAFT_TRY(admit_fallback(plan));
  return copy_through_host(plan, views);
}

/* Plugins are promised operands that do not overlap. */
static graft_status copy_overlapping(planner *plan, const pair *views, graft_route *out_route) {
  graft_view spare = views->src;
  graft_buffer *buffer;
  GRAFT_TRY(graft_view_pack(&spare, false, &plan->arena));
  GRAFT_TRY(graft_buffer_allocate(spare.stream, graft_view_size_bytes(&spare), &buffer));
  graft_view_place(&spare, buffer, 0);
  graft_route first_route = GRAFT_ROUTE_TRANSFER;
  pair leg;
  graft_status status = pair_up(plan, &spare, &views->src, &leg);
  if (!status) status = copy_within(plan, &leg, &first_route);
  if (!status) status = pair_up(plan, &views->dst, &spare, &leg);
  if (!status) status = copy_within(plan, &leg, out_route);
  if (first_route == GRAFT_ROUTE_FALLBACK) *out_route = first_route;
  graft_buffer_release(buffer);
  return status;
}

static graft_status copy_to_peer(planner *plan, const pair *views, graft_route *out_route) {
  graft_stream *to = views->dst.stream, *from = views->src.stream;
  if (!is_one_span(views)) {
    *out_route = GRAFT_ROUTE_FALLBACK;
    GRAFT_TRY(admit_fallback(plan));
    return copy_through_host(plan, views);
  }
  GRAFT_TRY(graft_stream_follow(to, from));
  graft_status status = graft_transfer(&views->dst, &views->src);
  if (status == GRAFT_DECLINED) return copy_through_host(plan, views);
  /* The source may be overwritten or released next, on its own stream. */
  graft_status ordering = graft_stream_follow(from, to);
  return graft_status_first(status, ordering ? wait_or_hold(ordering, to, NULL) : NULL);
}

static graft_status copy(planner *plan, const pair *views, bool non_blocking,
                         graft_route *out_route) {
  const graft_view *dst = &views->dst, *src = &views->src;
  if (!src->stream) return upload(plan, views, non_blocking);
  if (!dst->stream) return download(plan, views, non_blocking);
  if (dst->stream->device != src->stream->device) return copy_to_peer(plan, views, out_route);
  if (!graft_view_spans_meet(dst, src)) return copy_within(plan, views, out_route);
  if (is_plain(views) && graft_view_same_elements(dst, src)) return NULL;
  return copy_overlapping(plan, views, out_route);
}

static graft_status plan_and_copy(const graft_view *dst, const graft_view *src,
                                  graft_stream *stream, bool non_blocking, bool serves_another_op) {
  planner plan;
  plan.backend = stream->device->backend;
  plan.serves_another_op = serves_another_op;
  graft_arena_init(&plan.arena);
  pair views;
  graft_route route = GRAFT_ROUTE_TRANSFER;
  graft_meter_reading start = graft_meter_start();
  graft_status status = pair_up(&plan, dst, src, &views);
  if (!status) status = copy(&plan, &views, non_blocking, &route);
  graft_arena_release(&plan.arena);
  if (status || (serves_another_op && route != GRAFT_ROUTE_FALLBACK)) return status;
  graft_tally *tally = plan.backend->copy_op->tally;
  graft_tally_count(tally, route);
  return graft_meter_stop(&start, tally, route, stream);
}

static graft_status copy_as_work(const graft_view *dst, const graft_view *src, bool non_blocking,
                                 bool serves_another_op) {
  if (!dst->tensor.element_count) return NULL;
  graft_operand_span spans[2];
  size_t count = 0;
  if (dst->stream) spans[count++] = graft_operand_span_of(dst, GRAFT_ACCESS_WRITE);
  if (src->stream) spans[count++] = graft_operand_span_of(src, GRAFT_ACCESS_READ);
  graft_work work = {dst->stream ? dst->stream : src->stream, spans, count,
                     .downloads = !dst->stream && non_blocking && !serves_another_op};
  GRAFT_TRY(graft_work_begin(&work));
  graft_status status = plan_and_copy(dst, src, work.stream, non_blocking, serves_another_op);
  graft_work_end(&work, spans, dst->stream ? 1 : 0);
  return status;
}

graft_status graft_copy(const graft_view *dst, const graft_view *src, bool non_blocking) {
  GRAFT_TRY(graft_races_note_copy(dst, src, non_blocking));
  return copy_as_work(dst, src, non_blocking, false);
}

graft_status graft_copy_for_op(const graft_view *dst, const graft_view *src) {
  return copy_as_work(dst, src, true, true);
}

static graft_status merge_changes(const graft_view *dst, const graft_view *after,
                                  const char *before) {
  const uint64_t span_bytes = graft_view_span_bytes(after);
  graft_view now = *after;
  char *merged = now.tensor.address = graft_heap_aligned(span_bytes);
  if (!merged) return graft_status_no_memory();
  memcpy(merged, before, span_bytes);
  graft_status status = graft_copy_for_op(&now, dst);
  const char *changed = after->tensor.address;
  for (uint64_t i = 0; i < span_bytes; i++)
    if (changed[i] != before[i]) merged[i] = changed[i];
  if (!status) status = graft_copy_for_op(dst, &now);
  free(merged);
  return status;
}

/* A transfer for each run of changed elements. */
static graft_status upload_changes(const graft_view *dst, const graft_view *after,
                                   const char *before) {
  const uint64_t span_bytes = graft_view_span_bytes(after), step = after->tensor.element_size_bytes;
  char *changed = after->tensor.address;
  for (uint64_t first = 0, end = 0; first < span_bytes; first = end += step) {
    while (end < span_bytes && memcmp(changed + end, before + end, step) != 0) end += step;
    if (end == first) continue;
    int64_t size;
    graft_view from = graft_view_flat(end - first, dst->tensor.dtype, &size), to = from;
    from.tensor.address = changed + first;
    to.stream = dst->stream;
    graft_view_place(&to, dst->buffer,
                     dst->tensor.offset_bytes - dst->buffer->offset_bytes + first);
    GRAFT_TRY(graft_copy_for_op(&to, &from));
  }
  return NULL;
}

graft_status graft_copy_changes(const graft_view *dst, const graft_view *after,
                                const void *before) {
  if (dst->buffer->is_lent) return upload_changes(dst, after, before);
  const graft_operand_span span = graft_operand_span_of(dst, GRAFT_ACCESS_WRITE);
  graft_work rewrite = {dst->stream, &span, 1, .rewrites = true};
  GRAFT_TRY(graft_work_begin(&rewrite));
  graft_status status = merge_changes(dst, after, before);
  graft_work_end(&rewrite, &span, 1);
  return status;
}

graft_status graft_copy_fill_buffer(graft_buffer *buffer, graft_stream *stream, const void *src,
                                    graft_dtype dtype) {
  uint64_t whole_bytes = graft_buffer_size_bytes(buffer);
  if (graft_device_is_visible(stream->device) && !graft_device_is_async(stream->device) &&
      whole_bytes <= UNTHREADED_BYTES) {
    memcpy(graft_buffer_address(buffer), src, whole_bytes);
    return NULL;
  }
  int64_t size;
  graft_view host = graft_view_flat(whole_bytes, dtype, &size), device = host;
  host.tensor.address = (void *)src;
  device.stream = stream;
  graft_view_place(&device, buffer, 0);
  return graft_copy_for_op(&device, &host);
}
