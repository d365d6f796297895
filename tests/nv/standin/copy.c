/* Copies. As with NVIDIA's driver, only those from and to pinned memory are asynchronous on the
 * host's side: pageable memory is read before the call returns, or written after a drain. */
#include <string.h>

#include "checked.h"
#include "counts.h"
#include "memory.h"
#include "stream.h"

/* A side with no context is host memory. */
typedef struct side {
  CUcontext context;
  CUdeviceptr address;
} side;

typedef struct copy {
  side to, from;
  size_t size_bytes;
  u8 staged[];
} copy;

static side on_host(const void *bytes) { return (side){.address = (uintptr_t)bytes}; }

static CUresult on_device(CUdeviceptr address, size_t size_bytes, side *out_side) {
  *out_side = (side){memory_owner(address, size_bytes), address};
  return out_side->context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static void *locate(side one, size_t size_bytes) {
  return one.context ? memory_locate(one.context, one.address, size_bytes) : (void *)one.address;
}

static void run_copy(CUcontext context, void *work) {
  const copy *queued = work;
  void *to = locate(queued->to, queued->size_bytes);
  const void *from = locate(queued->from, queued->size_bytes);
  if (to && from)
    memcpy(to, from, queued->size_bytes);
  else
    context_fail(context, CUDA_ERROR_ILLEGAL_ADDRESS, "a copy of memory that has been freed");
}

static void queue_copy(CUstream stream, side to, side from, size_t size_bytes, bool stages) {
  copy *queued = checked(malloc(sizeof *queued + (stages ? size_bytes : 0)));
  *queued = (copy){to, from, size_bytes};
  if (stages) queued->from = on_host(memcpy(queued->staged, (void *)from.address, size_bytes));
  stream_queue(stream, run_copy, queued);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size_bytes, CUstream stream) {
  side target;
  TRY(stream_enter(stream, NULL));
  TRY(on_device(to, size_bytes, &target));
  count_add(COUNT_COPIES);
  const bool stages = !is_dry && !memory_is_pinned(from, size_bytes);
  queue_copy(stream, target, on_host(from), size_bytes, stages);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size_bytes, CUstream stream) {
  CUcontext context;
  side source;
  TRY(stream_enter(stream, &context));
  TRY(on_device(from, size_bytes, &source));
  /* A single byte is mostly the bool by which a model asks whether all is as usual, as in
   * `(mask == 1).all()`. The answer "true" keeps it on the path that real data takes. */
  if (is_dry) memset(to, size_bytes == 1, size_bytes);
  queue_copy(stream, on_host(to), source, size_bytes, false);
  if (memory_is_pinned(to, size_bytes)) {
    count_add(COUNT_COPIES);
    return CUDA_SUCCESS;
  }
  count_add(COUNT_HIDDEN_READS);
  stream_drain(stream);
  return context->error;
}

static CUresult copy_on_devices(CUstream stream, side to, side from, size_t size_bytes) {
  /* CUDA leaves the result of an overlapping copy undefined. */
  if (to.address < from.address + size_bytes && from.address < to.address + size_bytes)
    return CUDA_ERROR_INVALID_VALUE;
  count_add(COUNT_COPIES);
  queue_copy(stream, to, from, size_bytes, false);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size_bytes, CUstream stream) {
  side target, source;
  TRY(stream_enter(stream, NULL));
  TRY(on_device(to, size_bytes, &target));
  TRY(on_device(from, size_bytes, &source));
  return copy_on_devices(stream, target, source, size_bytes);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size_bytes, CUstream stream) {
  side target, source;
  TRY(stream_enter(stream, NULL));
  TRY(on_device(to, size_bytes, &target));
  TRY(on_device(from, size_bytes, &source));
  if (target.context != to_context || source.context != from_context)
    return CUDA_ERROR_INVALID_VALUE;
  TRY(to_context->error);
  TRY(from_context->error);
  return copy_on_devices(stream, target, source, size_bytes);
}
