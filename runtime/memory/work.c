#include "runtime/memory/work.h"

#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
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

graft_status graft_work_begin(graft_work *work) {
  GRAFT_TRY(graft_loss_check(work->stream->device));
  work->next_writer = NULL;
  work->is_writer = work->is_nested = false;
  work->pending = NULL;
  work->inputs.count = 0;
  graft_status status = graft_writers_enter(work);
  if (!status && graft_device_is_async(work->stream->device)) status = graft_failures_enter(work);
  if (status) graft_writers_leave(work, NULL, 0);
  return status;
}

void graft_work_end(graft_work *work, const graft_operand_span *written, size_t written_count) {
  if (work->pending) graft_failures_leave(work, written, written_count);
  graft_writers_leave(work, written, written_count);
}
