/* Step 1. Put the driver's calls in place of malloc, free and memcpy. */
#include <stdlib.h>
#include <string.h>

#include "device.h"

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  *out_handle = malloc(size_bytes);
  return *out_handle ? NULL : host->fail(GRAFT_CODE_OUT_OF_MEMORY, "the device is full");
}

static void release(void *device, void *handle) { free(handle); }

static graft_status upload(void *device, void *stream, const graft_span *dst, const void *src) {
  memcpy(locate(dst->handle, dst->offset_bytes), src, dst->size_bytes);
  return NULL;
}

static graft_status download(void *device, void *stream, void *dst, const graft_span *src) {
  memcpy(dst, locate(src->handle, src->offset_bytes), src->size_bytes);
  return NULL;
}

static graft_status copy(void *device, void *stream, const graft_span *dst, const graft_span *src) {
  return upload(device, stream, dst, locate(src->handle, src->offset_bytes));
}

const graft_memory_ops memory_ops = {
    .struct_size = sizeof memory_ops,
    .allocate = allocate,
    .free = release,
    .write = upload,
    .read = download,
    .copy = copy,
};
