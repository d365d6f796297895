/* The "nv" device: an NVIDIA GPU, through the driver API, NVRTC and cuBLASLt. A handle is a device
 * address, a stream is a CUstream, and an event is a CUevent. */
#ifndef GRAFT_DEVICES_NV_H
#define GRAFT_DEVICES_NV_H

#include <graft/program.h>
#include <stdatomic.h>

#include "nv/api.h"

enum { NV_LANES = 256, NV_ALIGNMENT_BYTES = 256, NV_MAX_DEVICES = 127 };

typedef struct nv_device {
  int32_t index;
  CUdevice id;
  CUcontext context; /* The primary one, so that other libraries can use our addresses. */
  cublasLtHandle_t blas;
  char description[160];

  int architecture; /* What NVRTC compiles for: 90 is compute capability 9.0. */
  bool takes_cubin; /* Else the GPU is newer than NVRTC, and the driver compiles PTX. */
  graft_target target;
  char *identity;

  atomic_bool has_met_peer[NV_MAX_DEVICES];
} nv_device;

extern const graft_host *nv_host;
extern const graft_memory_ops nv_memory_ops;
extern const graft_stream_ops nv_stream_ops;
extern const graft_program_ops nv_program_ops;

#define NV_FAIL(code, ...) nv_host->fail(GRAFT_CODE_##code, "nv: " __VA_ARGS__)

/* The driver works on the thread's current context, which other libraries set too. So each call is
 * made between these two, which leave the thread as they found it. `leave` returns its argument. */
bool nv_enter(const nv_device *device);
CUresult nv_leave(CUresult result);

/* NULL for CUDA_SUCCESS, else a status which says that `action` failed. */
graft_status nv_check(int32_t index, CUresult result, const char *action);

/* Both call the driver's function `name` for a device. One gives a CUresult, and one a status. */
#define NV_CALL(device, name, ...) \
  (nv_enter(device) ? nv_leave(cu.name(__VA_ARGS__)) : CUDA_ERROR_INVALID_CONTEXT)
#define NV_CHECKED(device, name, ...) \
  nv_check(((const nv_device *)(device))->index, NV_CALL(device, name, __VA_ARGS__), "cu" #name)

static inline CUdeviceptr nv_address(const graft_span *span) {
  return (uintptr_t)span->handle + span->offset_bytes;
}

/* Fills the device's architecture, target and identity. */
graft_status nv_target_prepare(nv_device *device);

graft_status nv_matmul_open(nv_device *device);
void nv_matmul_close(nv_device *device);
graft_status nv_matmul(const graft_matmul *product);

/* graft_program_ops.claim and .call, for a product with a bias. */
graft_status nv_matmul_claim(const graft_library_call *offer);
graft_status nv_matmul_with_bias(const graft_library_call *call);

#endif
