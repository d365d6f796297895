#include "runtime/memory/uses.h"

#include "runtime/device/state.h"

graft_status graft_uses_add_view(graft_uses *uses, graft_view view, size_t index,
                                 graft_access access, graft_arena *arena) {
  if (!view.buffer) return NULL;
  graft_tensor_use *use = graft_uses_add(uses, index, access, arena);
  if (!use) return graft_status_no_memory();
  use->view = view;
  return NULL;
}

graft_status graft_uses_begin_work(const graft_uses *operands, graft_writing writing,
                                   graft_stream *stream, graft_arena *arena, graft_work *out_work) {
  graft_operand_span *spans = GRAFT_ARENA_NEW(arena, graft_operand_span, operands->count);
  if (!spans) return graft_status_no_memory();
  const bool is_queued = graft_device_is_async(stream->device);
  size_t count = 0;
  GRAFT_EACH_USE(use, operands) {
    const graft_view *view = &use->view;
    const bool is_written = use->access & GRAFT_ACCESS_WRITE;
    if (!view->buffer || (!is_written && !is_queued)) continue;
    /* Set in place: copying a span that was just built stalls the processor. */
    graft_operand_span *span = &spans[count++];
    *span = (graft_operand_span){.buffer = view->buffer, .access = use->access};
    if (!is_written) continue;
    span->stream = view->stream;
    span->first_byte = view->tensor.offset_bytes;
    span->end_byte = span->first_byte + graft_view_span_bytes(view);
    span->is_dense = is_queued && graft_view_is_dense(view); /* Only queued work asks. */
  }
  out_work->stream = stream;
  out_work->operands = spans;
  out_work->operand_count = count;
  out_work->rewrites = writing == GRAFT_WRITES_PARTLY;
  out_work->writes_exactly = writing == GRAFT_WRITES_EXACTLY;
  out_work->downloads = false;
  return graft_work_begin(out_work);
}

static size_t list_written(const graft_uses *uses, graft_operand_span *out_spans) {
  size_t count = 0;
  for (const graft_tensor_use *use = uses ? uses->first : NULL; use; use = use->next)
    if (use->view.buffer && (use->access & GRAFT_ACCESS_WRITE))
      out_spans[count++] = (graft_operand_span){
          .buffer = use->view.buffer, .stream = use->view.stream, .access = GRAFT_ACCESS_WRITE};
  return count;
}

void graft_uses_end_work(graft_work *work, const graft_uses *operands, const graft_uses *results,
                         graft_arena *arena) {
  graft_operand_span *written = NULL;
  size_t count = 0;
  if (graft_device_is_async(work->stream->device))
    written = GRAFT_ARENA_NEW(arena, graft_operand_span,
                              (operands ? operands->count : 0) + (results ? results->count : 0));
  if (written) {
    count = list_written(operands, written);
    count += list_written(results, written + count);
  }
  graft_work_end(work, written, count);
}
