/* Step 1. Allocating only notes the size; the library takes memory when a buffer is made. */
#include <inttypes.h>
#include <stdlib.h>

#include "pjrt/pjrt.h"

static graft_status allocate(void *opened, uint64_t size_bytes, void **out_handle) {
  pjrt_device *device = opened;
  uint64_t used = device->used_bytes;
  do {
    if (size_bytes > device->total_bytes - used)
      return PJRT_FAIL(OUT_OF_MEMORY, "%" PRIu64 " of its %" PRIu64 " bytes are in use", used,
                       device->total_bytes);
  } while (!atomic_compare_exchange_weak(&device->used_bytes, &used, used + size_bytes));
  pjrt_storage *storage = *out_handle = malloc(sizeof *storage);
  if (!storage) {
    device->used_bytes -= size_bytes;
    return PJRT_NO_MEMORY;
  }
  *storage = (pjrt_storage){.size_bytes = size_bytes};
  return NULL;
}

static void free_storage(void *opened, void *handle) {
  pjrt_storage *storage = handle;
  ((pjrt_device *)opened)->used_bytes -= storage->size_bytes;
  pjrt_buffer_release(storage->buffer);
  free(storage);
}

static graft_status write_span(void *opened, void *stream, const graft_span *dst, const void *src) {
  pjrt_device *device = opened;
  pjrt_queue_await_filling(&device->queue, src, dst->size_bytes);
  pthread_mutex_lock(&device->lock);
  graft_status status = pjrt_storage_write(device, dst, src);
  pthread_mutex_unlock(&device->lock);
  return status;
}

static graft_status read_span(void *opened, void *stream, void *dst, const graft_span *src) {
  pjrt_device *device = opened;
  pjrt_queue_await_filling(&device->queue, dst, src->size_bytes);
  pthread_mutex_lock(&device->lock);
  graft_status status = pjrt_storage_read(device, dst, src);
  pthread_mutex_unlock(&device->lock);
  return status;
}

static graft_status query(void *opened, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  const pjrt_device *device = opened;
  *out_total_bytes = device->total_bytes;
  *out_free_bytes = device->total_bytes - device->used_bytes;
  return NULL;
}

graft_status pjrt_memory_copy_from_peer(void *opened, void *stream, const graft_span *dst,
                                        void *src_device, const graft_span *src) {
  pjrt_device *device = opened, *peer = src_device;
  pjrt_storage *to = dst->handle, *from = src->handle;
  if (device->impl == peer->impl || dst->size_bytes != to->size_bytes ||
      src->size_bytes != from->size_bytes || !pjrt_api.PJRT_Buffer_CopyToDevice ||
      !pjrt_api.PJRT_Buffer_ReadyEvent)
    return GRAFT_DECLINED;
  pthread_mutex_lock(&peer->lock);
  const pjrt_type *type = from->type;
  PJRT_ARGS(Buffer_CopyToDevice, copy, .buffer = from->buffer, .dst_device = device->impl);
  graft_status status = from->buffer ? PJRT_CALL(Buffer_CopyToDevice, copy) : GRAFT_DECLINED;
  pthread_mutex_unlock(&peer->lock);
  pjrt_host->discard(status);
  if (status) return GRAFT_DECLINED; /* The function may be a stub. */
  PJRT_ARGS(Buffer_ReadyEvent, ready, .buffer = copy->dst_buffer);
  status = PJRT_CALL(Buffer_ReadyEvent, ready);
  if (status) {
    pjrt_buffer_release(copy->dst_buffer);
    return status;
  }
  pjrt_queue_watch(&device->queue, ready->event, "a copy between devices", NULL, 0);
  pthread_mutex_lock(&device->lock);
  pjrt_storage_replace(to, copy->dst_buffer, type);
  pthread_mutex_unlock(&device->lock);
  return NULL;
}

const graft_memory_ops pjrt_memory_ops = {
    .struct_size = sizeof pjrt_memory_ops,
    .allocate = allocate,
    .free = free_storage,
    .write = write_span,
    .read = read_span,
    .query = query,
};
