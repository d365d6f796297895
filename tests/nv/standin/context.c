#include "context.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "stream.h"

enum { DEEPEST_STACK = 16 };

bool is_dry;

static struct CUctx_st contexts[DEVICE_COUNT];
static atomic_bool is_initialized, is_forked;
static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int stack_depth;

static void note_fork(void) { is_forked = true; }

static void initialize(void) {
  const char *dry = getenv("STANDIN_DRY");
  is_dry = dry && !strcmp(dry, "1");
  pthread_atfork(NULL, NULL, note_fork);
  is_initialized = true;
}

static CUresult check_driver(void) {
  return is_initialized && !is_forked ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

static CUresult check_device(CUdevice device) {
  TRY(check_driver());
  return device >= 0 && device < DEVICE_COUNT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

bool context_is_active(CUcontext context) {
  return (context == &contexts[0] || context == &contexts[1]) && context->retain_count;
}

CUresult context_enter(CUcontext *out_current) {
  TRY(check_driver());
  if (!stack_depth) return CUDA_ERROR_INVALID_CONTEXT;
  CUcontext current = stack[stack_depth - 1];
  if (!context_is_active(current)) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  if (out_current) *out_current = current;
  return current->error;
}

void context_fail(CUcontext context, CUresult error, const char *format, ...) {
  CUresult none = CUDA_SUCCESS;
  if (!atomic_compare_exchange_strong(&context->error, &none, error)) return;
  char reason[512];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  fprintf(stderr, "stand-in: %s\n", reason);
}

/* ------------------------------------------------------------------------ Devices */

CUresult cuInit(unsigned flags) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  pthread_once(&once, initialize);
  return check_driver();
}

CUresult cuDriverGetVersion(int *out_version) {
  *out_version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *out_count) {
  TRY(check_driver());
  *out_count = DEVICE_COUNT;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out_device, int ordinal) {
  TRY(check_device(ordinal));
  *out_device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *out_name, int size_bytes, CUdevice device) {
  TRY(check_device(device));
  snprintf(out_name, (size_t)size_bytes, "Stand-in on the CPU, not a GPU");
  return CUDA_SUCCESS;
}

/* No GPU has the compute capability 9.9, so a program has to bring PTX. The rest is an H100's. */
CUresult cuDeviceGetAttribute(int *out_value, CUdevice_attribute attribute, CUdevice device) {
  TRY(check_device(device));
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *out_value = 9; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *out_value = 132; break;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *out_value = INT32_MAX; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *out_can, CUdevice device, CUdevice peer) {
  TRY(check_device(device));
  TRY(check_device(peer));
  *out_can = device != peer;
  return CUDA_SUCCESS;
}

/* ------------------------------------------------------------------------ Contexts */

CUresult cuDevicePrimaryCtxRetain(CUcontext *out_context, CUdevice device) {
  TRY(check_device(device));
  contexts[device].retain_count++;
  *out_context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  TRY(check_device(device));
  CUcontext context = &contexts[device];
  if (!context->retain_count) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context->retain_count) return CUDA_SUCCESS;
  streams_drain(context);
  memory_free_all(context);
  for (int i = 0; i < DEVICE_COUNT; i++) contexts[i].reaches_peer = false;
  context->error = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  TRY(check_driver());
  if (!context_is_active(context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (stack_depth == DEEPEST_STACK) return CUDA_ERROR_OUT_OF_MEMORY;
  stack[stack_depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *out_context) {
  TRY(check_driver());
  if (!stack_depth) return CUDA_ERROR_INVALID_CONTEXT;
  stack_depth--;
  if (out_context) *out_context = stack[stack_depth];
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  CUcontext current;
  TRY(context_enter(&current));
  if (!context_is_active(peer)) return CUDA_ERROR_INVALID_CONTEXT;
  if (flags || peer == current) return CUDA_ERROR_INVALID_VALUE;
  const bool was_enabled = atomic_exchange(&current->reaches_peer, true);
  return was_enabled ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_SUCCESS;
}
