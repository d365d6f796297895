/* Step 1: buffers and copies. */
#include <stdatomic.h>

#include "ocl/ocl.h"

static graft_status allocate(void *opened, uint64_t size_bytes, void **out_handle) {
  ocl_device *device = opened;
  cl_command_queue queue = device->allocation_queue;
  cl_int error = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  cl_mem buffer = NULL;
  /* Drivers overcommit, and fail only at a buffer's first use. So count the bytes ourselves, and
   * touch the buffer now, while Graft can still empty its cache and retry. */
  if (atomic_fetch_add(&device->used_bytes, size_bytes) + size_bytes <= device->total_bytes) {
    buffer = cl.CreateBuffer(device->context, CL_MEM_READ_WRITE, size_bytes, NULL, &error);
  }
  if (!error) error = cl.EnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 1, "", 0, NULL, NULL);
  if (!error) error = cl.Finish(queue);
  *out_handle = error ? NULL : buffer;
  if (!error) return NULL;
  if (buffer) cl.ReleaseMemObject(buffer);
  device->used_bytes -= size_bytes;
  const bool is_full = error == CL_OUT_OF_RESOURCES || error == CL_OUT_OF_HOST_MEMORY;
  return ocl_check(device, is_full ? CL_MEM_OBJECT_ALLOCATION_FAILURE : error, "allocating");
}

static void free_buffer(void *device, void *handle) {
  size_t size_bytes = 0;
  cl.GetMemObjectInfo(handle, CL_MEM_SIZE, sizeof size_bytes, &size_bytes, NULL);
  cl.ReleaseMemObject(handle);
  ((ocl_device *)device)->used_bytes -= size_bytes;
}

static graft_status write_span(void *device, void *stream, const graft_span *dst, const void *src) {
  cl_event event = NULL;
  const cl_int error =
      cl.EnqueueWriteBuffer(((ocl_stream *)stream)->queue, dst->handle, CL_FALSE, dst->offset_bytes,
                            dst->size_bytes, src, 0, NULL, &event);
  return ocl_stream_track(stream, error, event, "a copy to the device");
}

static graft_status read_span(void *device, void *stream, void *dst, const graft_span *src) {
  cl_event event = NULL;
  const cl_int error =
      cl.EnqueueReadBuffer(((ocl_stream *)stream)->queue, src->handle, CL_FALSE, src->offset_bytes,
                           src->size_bytes, dst, 0, NULL, &event);
  return ocl_stream_track(stream, error, event, "a copy from the device");
}

static graft_status copy(void *device, void *stream, const graft_span *dst, const graft_span *src) {
  cl_event event = NULL;
  const cl_int error =
      cl.EnqueueCopyBuffer(((ocl_stream *)stream)->queue, src->handle, dst->handle,
                           src->offset_bytes, dst->offset_bytes, src->size_bytes, 0, NULL, &event);
  return ocl_stream_track(stream, error, event, "a copy within the device");
}

/* OpenCL does not tell what other processes use. */
static graft_status query(void *opened, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  const ocl_device *device = opened;
  const uint64_t used_bytes = device->used_bytes;
  *out_total_bytes = device->total_bytes;
  *out_free_bytes = used_bytes < device->total_bytes ? device->total_bytes - used_bytes : 0;
  return NULL;
}

const graft_memory_ops ocl_memory_ops = {
    .struct_size = sizeof ocl_memory_ops,
    .allocate = allocate,
    .free = free_buffer,
    .write = write_span,
    .read = read_span,
    .copy = copy,
    .query = query,
};
