/* Step 1: device memory and copies. */
#include "nv/nv.h"

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  CUdeviceptr address = 0;
  graft_status status = NV_CHECKED(device, MemAlloc_v2, &address, size_bytes);
  *out_handle = (void *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr)
  return status;
}

static void free_memory(void *device, void *handle) {
  (void)NV_CALL(device, MemFree_v2, (uintptr_t)handle);
}

static graft_status write_span(void *device, void *stream, const graft_span *dst, const void *src) {
  return NV_CHECKED(device, MemcpyHtoDAsync_v2, nv_address(dst), src, dst->size_bytes, stream);
}

static graft_status read_span(void *device, void *stream, void *dst, const graft_span *src) {
  return NV_CHECKED(device, MemcpyDtoHAsync_v2, dst, nv_address(src), src->size_bytes, stream);
}

static graft_status copy(void *device, void *stream, const graft_span *dst, const graft_span *src) {
  return NV_CHECKED(device, MemcpyDtoDAsync_v2, nv_address(dst), nv_address(src), dst->size_bytes,
                    stream);
}

static graft_status query(void *device, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  return NV_CHECKED(device, MemGetInfo_v2, out_free_bytes, out_total_bytes);
}

static void *device_address(void *device, void *handle) { return handle; }

const graft_memory_ops nv_memory_ops = {
    .struct_size = sizeof nv_memory_ops,
    .allocate = allocate,
    .free = free_memory,
    .write = write_span,
    .read = read_span,
    .copy = copy,
    .query = query,
    .device_address = device_address,
};
