#include "runtime/memory/work.h"

#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/memory/segment.h"
#include "runtime/memory/writers.h"

graft_operand_span graft_operand_span_of(const graft_view *view, graft_access access) {
  const uint64_t first_byte = view->tensor.offset_bytes;
  return (graft_operand_span){.buffer = view->buffer,
                              .stream = view->stream,
                              .first_byte = first_byte,
                              .end_byte = first_byte + graft_view_span_bytes(view),
                              .access = access,
                              .is_dense = graft_view_is_dense(view)};
}

bool graft_work_is_queued(const graft_backend *backend) { return backend->tables.plugin.streams; }

static bool replaces_all(const graft_work *work, const graft_operand_span *span) {
  const graft_buffer *buffer = span->buffer;
  return span->access == GRAFT_ACCESS_WRITE && !work->rewrites && span->is_dense &&
         span->first_byte <= buffer->offset_bytes &&
         span->end_byte >= buffer->offset_bytes + buffer->requested_bytes;
}

static graft_status start_tracking(graft_work *work) {
  const graft_work_id id = graft_failures_current_work();
  const graft_operand_span *spans = work->operands;
  graft_failures_lock();
  for (size_t i = 0; i < work->operand_count; i++)
    if (spans[i].access & GRAFT_ACCESS_READ)
      graft_failures_note_read(&work->tracked, &spans[i].buffer->history);
  graft_status status = graft_failures_enter(&work->tracked, id, work->stream, work->downloads);
  for (size_t i = 0; !status && i < work->operand_count; i++)
    if (replaces_all(work, &spans[i])) spans[i].buffer->history.lineage.count = 0;
  graft_failures_unlock();
  return status;
}

static void end_tracking(graft_work *work, const graft_operand_span *written, size_t count) {
  graft_failures_lock();
  graft_failures_leave(&work->tracked);
  for (size_t i = 0; i < count; i++)
    graft_failures_note_write(&work->tracked, &written[i].buffer->history, written[i].stream);
  graft_failures_unlock();
}

graft_status graft_work_begin(graft_work *work) {
  GRAFT_TRY(graft_loss_check(work->stream->device));
  work->next_writer = NULL;
  work->is_writer = work->is_nested = false;
  work->tracked.pending = NULL;
  work->tracked.inputs.count = 0;
  graft_status status = graft_writers_enter(work);
  if (!status && graft_device_is_async(work->stream->device)) status = start_tracking(work);
  if (status) graft_writers_leave(work, NULL, 0);
  return status;
}

void graft_work_end(graft_work *work, const graft_operand_span *written, size_t written_count) {
  if (work->tracked.pending) end_tracking(work, written, written_count);
  graft_writers_leave(work, written, written_count);
}
