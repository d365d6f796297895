/* Graft's storages are mutable bytes, and PJRT's buffers are typed and immutable. So each write
 * gives the storage a new buffer. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/hlo.h"
#include "pjrt/pjrt.h"

/* Up to this, a trip through the host is far cheaper than compiling a program for each size. */
enum { MAX_BYTES_BY_HOST = 1 << 16 };

void pjrt_storage_replace(pjrt_storage *storage, PJRT_Buffer *buffer, const pjrt_type *type) {
  pjrt_buffer_release(storage->buffer);
  storage->buffer = buffer;
  storage->type = type;
}

static int64_t length_as(const pjrt_storage *storage, const pjrt_type *type) {
  return (int64_t)(storage->size_bytes / type->size_bytes);
}

static graft_status upload_all(pjrt_device *device, pjrt_storage *storage, const void *bytes,
                               const pjrt_type *type) {
  PJRT_Buffer *buffer;
  PJRT_TRY(pjrt_buffer_upload(device, bytes, storage->size_bytes, type, &buffer));
  pjrt_storage_replace(storage, buffer, type);
  return NULL;
}

/* Downloads a whole storage, and waits. The caller frees the bytes. A storage that was never
 * written reads as zeros. */
static graft_status fetch(const pjrt_storage *storage, char **out_bytes) {
  char *bytes = calloc(storage->size_bytes, 1);
  if (!bytes) return PJRT_NO_MEMORY;
  graft_status status =
      storage->buffer ? pjrt_buffer_download(storage->buffer, bytes, storage->size_bytes) : NULL;
  if (status) free(bytes);
  *out_bytes = status ? NULL : bytes;
  return status;
}

/* Changes the type, and the bytes of `part` if there is one. */
static graft_status rewrite_by_host(pjrt_device *device, pjrt_storage *storage,
                                    const pjrt_type *type, const graft_span *part,
                                    const void *src) {
  char *bytes = NULL;
  PJRT_TRY(fetch(storage, &bytes));
  if (part && bytes) memcpy(bytes + part->offset_bytes, src, part->size_bytes);
  graft_status status = upload_all(device, storage, bytes, type);
  free(bytes);
  return status;
}

static bool goes_by_host(const pjrt_storage *storage) {
  return !storage->buffer || storage->size_bytes <= MAX_BYTES_BY_HOST;
}

graft_status pjrt_storage_retype(pjrt_device *device, pjrt_storage *storage,
                                 const pjrt_type *type) {
  if (storage->buffer && storage->type == type) return NULL;
  if (goes_by_host(storage)) return rewrite_by_host(device, storage, type, NULL, NULL);
  hlo code;
  PJRT_TRY(hlo_open(&code));
  const hlo_value old = hlo_argument(&code, storage->type, length_as(storage, storage->type), -1);
  hlo_start_body(&code, &(hlo_value){type, HLO_VECTOR(length_as(storage, type)), 0}, 1);
  const hlo_value result = hlo_bitcast(&code, old, type);
  PJRT_Buffer *buffer = NULL;
  PJRT_TRY(pjrt_executable_run_helper(device, hlo_close(&code, &result, 1), &storage->buffer, 1,
                                      &buffer));
  pjrt_storage_replace(storage, buffer, type);
  return NULL;
}

graft_status pjrt_storage_read(pjrt_device *device, void *dst, const graft_span *src) {
  const pjrt_storage *storage = src->handle;
  if (storage->buffer && src->size_bytes == storage->size_bytes) {
    PJRT_Event *end = NULL;
    PJRT_TRY(pjrt_buffer_start_download(storage->buffer, dst, src->size_bytes, &end));
    pjrt_queue_watch(&device->queue, end, "a copy to the host", dst, src->size_bytes);
    return NULL;
  }
  if (pjrt_partial_read(device, dst, src)) return NULL;
  char *bytes = NULL;
  PJRT_TRY(fetch(storage, &bytes));
  if (bytes) memcpy(dst, bytes + src->offset_bytes, src->size_bytes);
  free(bytes);
  return NULL;
}

static char *patching_source(const pjrt_storage *storage, int64_t part_length,
                             const pjrt_type *index) {
  hlo code;
  graft_status status = hlo_open(&code);
  pjrt_host->discard(status);
  if (status) return NULL;
  const hlo_value old = hlo_argument(&code, storage->type, length_as(storage, storage->type), 0);
  const hlo_value part = hlo_argument(&code, storage->type, part_length, -1);
  const hlo_value start = hlo_argument(&code, index, 1, -1);
  hlo_start_body(&code, &old, 1);
  const hlo_value result = hlo_update(&code, old, part, hlo_reshape(&code, start, HLO_SCALAR));
  return hlo_close(&code, &result, 1);
}

static graft_status patch_on_device(pjrt_device *device, const graft_span *dst, const void *src) {
  pjrt_storage *storage = dst->handle;
  if ((dst->offset_bytes | dst->size_bytes) % storage->type->size_bytes)
    PJRT_TRY(pjrt_storage_retype(device, storage, &pjrt_ui8));
  const pjrt_type *type = storage->type;
  const pjrt_type *index = pjrt_type_index(length_as(storage, type));
  if (index == &pjrt_i64 && pjrt.traits.lacks_int64)
    return rewrite_by_host(device, storage, type, dst, src);
  const uint64_t start = dst->offset_bytes / type->size_bytes;
  PJRT_Buffer *inputs[3] = {storage->buffer}, *patched = NULL;
  graft_status status = pjrt_buffer_upload(device, src, dst->size_bytes, type, &inputs[1]);
  if (!status) status = pjrt_buffer_upload(device, &start, index->size_bytes, index, &inputs[2]);
  if (!status)
    status = pjrt_executable_run_helper(
        device, patching_source(storage, (int64_t)(dst->size_bytes / type->size_bytes), index),
        inputs, 3, &patched);
  if (!status) pjrt_storage_replace(storage, patched, type);
  pjrt_buffer_release(inputs[1]);
  pjrt_buffer_release(inputs[2]);
  return status;
}

graft_status pjrt_storage_write(pjrt_device *device, const graft_span *dst, const void *src) {
  pjrt_storage *storage = dst->handle;
  const pjrt_type *type = pjrt_type_stored(dst->dtype);
  if (dst->size_bytes == storage->size_bytes) return upload_all(device, storage, src, type);
  if (!goes_by_host(storage)) return patch_on_device(device, dst, src);
  return rewrite_by_host(device, storage, storage->size_bytes % type->size_bytes ? &pjrt_ui8 : type,
                         dst, src);
}
