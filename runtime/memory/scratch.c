#include "runtime/memory/scratch.h"

#include "runtime/base/heap.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/segment.h"

graft_status graft_scratch_allocate(graft_scratch *scratch, uint64_t size_bytes,
                                    graft_span *out_span) {
  *out_span = (graft_span){0};
  if (!scratch || !size_bytes)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "allocate_scratch takes a call's `scratch` and a size that is not 0");
  graft_buffer **buffers =
      graft_heap_resize(scratch->buffers, (scratch->buffer_count + 1) * sizeof(graft_buffer *));
  if (!buffers) return graft_status_no_memory();
  scratch->buffers = buffers;

  graft_buffer *buffer;
  GRAFT_TRY(graft_buffer_allocate(scratch->stream, size_bytes, &buffer));
  buffers[scratch->buffer_count++] = buffer;
  *out_span = (graft_span){.handle = buffer->segment->handle,
                           .offset_bytes = buffer->offset_bytes,
                           .size_bytes = size_bytes,
                           .dtype = GRAFT_DTYPE_UINT8,
                           .access = GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE};
  return NULL;
}

void graft_scratch_release(graft_scratch *scratch) {
  if (!scratch->buffers) return;
  while (scratch->buffer_count) graft_buffer_release(scratch->buffers[--scratch->buffer_count]);
  free(scratch->buffers);
  scratch->buffers = NULL;
}
