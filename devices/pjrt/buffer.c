/* Moves the contents of PJRT's buffers to and from the host. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/pjrt.h"

/* The stride is optional, but without it IREE's plugin repeats the first element. */
graft_status pjrt_buffer_upload(pjrt_device *device, const void *bytes, uint64_t size_bytes,
                                const pjrt_type *type, PJRT_Buffer **out_buffer) {
  const int64_t length = (int64_t)(size_bytes / type->size_bytes), stride_bytes = type->size_bytes;
  PJRT_ARGS(Client_BufferFromHostBuffer, made, .client = pjrt.impl, .data = bytes,
            .type = type->code, .dims = &length, .num_dims = 1, .byte_strides = &stride_bytes,
            .num_byte_strides = 1, .device = device->impl,
            .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall);
  PJRT_TRY(PJRT_CALL(Client_BufferFromHostBuffer, made));
  if (made->done_with_host_buffer) PJRT_DESTROY(Event, .event = made->done_with_host_buffer);
  *out_buffer = made->buffer;
  return NULL;
}

void pjrt_buffer_release(PJRT_Buffer *buffer) {
  if (buffer) PJRT_DESTROY(Buffer, .buffer = buffer);
}

graft_status pjrt_buffer_start_download(PJRT_Buffer *buffer, void *dst, uint64_t size_bytes,
                                        PJRT_Event **out_end) {
  PJRT_ARGS(Buffer_ToHostBuffer, copy, .src = buffer, .dst = dst, .dst_size = size_bytes);
  PJRT_TRY(PJRT_CALL(Buffer_ToHostBuffer, copy));
  *out_end = copy->event;
  return NULL;
}

graft_status pjrt_buffer_download(PJRT_Buffer *buffer, void *dst, uint64_t size_bytes) {
  PJRT_Event *end;
  PJRT_TRY(pjrt_buffer_start_download(buffer, dst, size_bytes, &end));
  return pjrt_event_await(end);
}
