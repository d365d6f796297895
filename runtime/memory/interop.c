#include "runtime/memory/interop.h"

#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/segment.h"

enum { NO_ORDERING = -1 }; /* As in DLPack. */

void *graft_stream_lend(graft_stream *stream) {
  const graft_device *device = stream->device;
  const graft_stream_ops *ops = &device->backend->tables.streams;
  if (!stream->native_handle && ops->native_handle)
    stream->native_handle = ops->native_handle(device->impl, stream->impl);
  return stream->native_handle;
}

/* Another library can only have a handle that graft_stream_lend gave out. */
static graft_stream *find_lent(graft_device *device, const void *native_handle) {
  for (int32_t id = 0; native_handle && id < GRAFT_MAX_STREAMS; id++)
    if (device->streams[id].native_handle == native_handle) return &device->streams[id];
  return NULL;
}

graft_status graft_buffer_lend(graft_buffer *buffer, graft_stream *stream, const void *consumer) {
  if (buffer) buffer->is_lent = true;
  if ((intptr_t)consumer == NO_ORDERING) return NULL;
  graft_stream *own = find_lent(stream->device, consumer);
  if (!own) return graft_stream_synchronize(stream);
  if (own != stream) GRAFT_TRY(graft_stream_follow(own, stream));
  return buffer ? graft_buffer_record_stream(buffer, own) : NULL;
}
