#include "runtime/copy/transfer.h"

#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/meter.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/device/timeline.h"

static int64_t run_length(const graft_view *dst, const graft_view *src) {
  int32_t last = dst->tensor.rank - 1;
  if (last < 0 || dst->tensor.strides[last] != 1 || src->tensor.strides[last] != 1) return 1;
  return dst->tensor.sizes[last];
}

uint64_t graft_transfer_count(const graft_view *dst, const graft_view *src) {
  return (uint64_t)(dst->tensor.element_count / run_length(dst, src));
}

static graft_span span_at(const graft_view *view, uint64_t at_bytes, uint64_t size_bytes,
                          graft_dtype dtype, graft_access access) {
  const graft_tensor *tensor = &view->tensor;
  return (graft_span){tensor->handle, tensor->offset_bytes + at_bytes, size_bytes, dtype, access};
}

/* A plugin's `read` may wait for the stream, as a Python device's does. It can then return the
 * failure of any thread's work, which has to be routed like the failure of a wait. */
static graft_status read_span(graft_stream *stream, void *dst, const graft_span *src) {
  graft_device *device = stream->device;
  const graft_memory_ops *memory = &device->backend->tables.memory;
  if (!graft_device_is_async(device)) return memory->read(device->impl, NULL, dst, src);
  graft_failures_begin_call(stream);
  graft_status status =
      graft_loss_detect(device, memory->read(device->impl, stream->impl, dst, src));
  graft_status untold = graft_failures_end_call(stream, graft_status_copy(status), true);
  if (status && !untold) untold = graft_failures_take(GRAFT_WAIT_FOR_OWN_WORK);
  return graft_status_first(untold, status);
}

static graft_status move_run(const graft_view *dst, uint64_t dst_at, const graft_view *src,
                             uint64_t src_at, uint64_t size_bytes, graft_access access) {
  graft_stream *stream = dst->stream ? dst->stream : src->stream;
  void *device = stream->device->impl;
  const graft_tables *tables = &stream->device->backend->tables;
  graft_dtype dtype = graft_device_span_dtype(stream->device, dst->tensor.dtype);
  if (src->stream) dtype = graft_device_span_dtype(src->stream->device, dtype);
  graft_span to = span_at(dst, dst_at, size_bytes, dtype, access);
  graft_span from = span_at(src, src_at, size_bytes, dtype, GRAFT_ACCESS_READ);
  if (!dst->stream) return read_span(stream, (char *)dst->tensor.address + dst_at, &from);
  if (!src->stream)
    return tables->memory.write(device, stream->impl, &to, (char *)src->tensor.address + src_at);
  if (src->stream->device == stream->device)
    return tables->memory.copy(device, stream->impl, &to, &from);
  GRAFT_TRY(graft_loss_check(src->stream->device));
  return tables->streams.peer_copy(device, stream->impl, &to, src->stream->device->impl, &from);
}

static uint64_t offset_of(const graft_tensor *tensor, int64_t element) {
  int64_t offset = 0;
  for (int32_t d = tensor->rank - 1; element; d--) {
    offset += element % tensor->sizes[d] * tensor->strides[d];
    element /= tensor->sizes[d];
  }
  return (uint64_t)offset * tensor->element_size_bytes;
}

const char *graft_transfer_name(const graft_view *dst, const graft_view *src) {
  if (!dst->stream || !src->stream) return dst->stream ? "Memcpy HtoD" : "Memcpy DtoH";
  return dst->stream->device == src->stream->device ? "Memcpy DtoD" : "Memcpy PtoP";
}

graft_status graft_transfer(const graft_view *dst, const graft_view *src) {
  graft_stream *stream = dst->stream ? dst->stream : src->stream;
  const graft_tables *tables = &stream->device->backend->tables;
  bool is_within = dst->stream && src->stream && src->stream->device == stream->device;
  bool is_peer = dst->stream && src->stream && !is_within;
  if ((is_within && !tables->memory.copy) || (is_peer && !tables->streams.peer_copy))
    return GRAFT_DECLINED;

  int64_t count = dst->tensor.element_count, length = run_length(dst, src);
  graft_access access = GRAFT_ACCESS_WRITE;
  if (length == count && graft_view_fills_buffer(dst)) access |= GRAFT_ACCESS_REPLACE;
  graft_status status = NULL;
  struct graft_timeline_entry *entry = graft_timeline_begin(stream);
  for (int64_t element = 0; !status && element < count; element += length)
    status = GRAFT_DEVICE_CALL(
        stream->device,
        move_run(dst, offset_of(&dst->tensor, element), src, offset_of(&src->tensor, element),
                 (uint64_t)length * dst->tensor.element_size_bytes, access));
  graft_stream_note_work(stream);
  graft_timeline_end(entry, GRAFT_ROUTE_TRANSFER, status ? NULL : graft_transfer_name(dst, src));
  if (!status) graft_meter_note_transfer((uint64_t)count * dst->tensor.element_size_bytes);
  if (is_peer && status == GRAFT_DECLINED) return status;
  return graft_status_note(status, "copying from %s to %s",
                           src->stream ? src->stream->device->name : "the host",
                           dst->stream ? dst->stream->device->name : "the host");
}
