#include "runtime/copy/pointers.h"

#include "runtime/copy/copy.h"
#include "runtime/device/plugin.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/segment.h"

void *graft_view_pointer(const graft_view *view) {
  const uint64_t offset_bytes = view->tensor.offset_bytes - view->buffer->offset_bytes;
  return (char *)graft_buffer_address(view->buffer) + offset_bytes;
}

graft_status graft_view_place_at(graft_backend *backend, graft_view *view, const void *pointer,
                                 graft_stream_finder find_stream) {
  graft_buffer *buffer = graft_buffer_find(backend, pointer);
  if (!buffer)
    return graft_status_make(GRAFT_CODE_INVALID, "%p is not memory of a %s device", pointer,
                             graft_backend_name(backend));
  const char *start = graft_buffer_address(buffer);
  graft_view_place(view, buffer, (uint64_t)((const char *)pointer - start));
  return find_stream(NULL, graft_buffer_device(buffer), &view->stream);
}

graft_status graft_copy_pointers(graft_backend *backend, void *dst, const void *src,
                                 uint64_t size_bytes, graft_stream_finder find_stream) {
  if (!size_bytes) return NULL;
  int64_t size;
  graft_view to = graft_view_flat(size_bytes, GRAFT_DTYPE_UINT8, &size), from = to;
  GRAFT_TRY(graft_view_place_at(backend, &to, dst, find_stream));
  GRAFT_TRY(graft_view_place_at(backend, &from, src, find_stream));
  return graft_copy(&to, &from, false);
}
