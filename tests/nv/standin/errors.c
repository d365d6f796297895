/* The names and descriptions of the errors that the stand-in returns. */
#include "context.h"

#define ROW(code, description) \
  { code, #code, description }
static const struct {
  CUresult code;
  const char *name, *description;
} errors[] = {
    ROW(CUDA_SUCCESS, "no error"),
    ROW(CUDA_ERROR_INVALID_VALUE, "an argument is invalid"),
    ROW(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ROW(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialized in this process"),
    ROW(CUDA_ERROR_INVALID_DEVICE, "there is no such device"),
    ROW(CUDA_ERROR_INVALID_CONTEXT, "the context is invalid, or none is current"),
    ROW(CUDA_ERROR_NO_BINARY_FOR_GPU, "the stand-in runs only PTX"),
    ROW(CUDA_ERROR_INVALID_PTX, "the stand-in refuses this PTX, and has printed why"),
    ROW(CUDA_ERROR_INVALID_HANDLE, "a handle is invalid, or of another context"),
    ROW(CUDA_ERROR_NOT_FOUND, "there is no such name"),
    ROW(CUDA_ERROR_NOT_READY, "the work is not done"),
    ROW(CUDA_ERROR_ILLEGAL_ADDRESS, "an access was out of bounds"),
    ROW(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is enabled already"),
    ROW(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released"),
    ROW(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an instruction was illegal"),
    ROW(CUDA_ERROR_MISALIGNED_ADDRESS, "an access was misaligned"),
    ROW(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
    ROW(CUDA_ERROR_NOT_SUPPORTED, "the stand-in does not offer that"),
};

static CUresult look_up(CUresult code, bool wants_name, const char **out_text) {
  *out_text = NULL;
  for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
    if (errors[i].code == code) *out_text = wants_name ? errors[i].name : errors[i].description;
  return *out_text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **out_name) {
  return look_up(code, true, out_name);
}

CUresult cuGetErrorString(CUresult code, const char **out_description) {
  return look_up(code, false, out_description);
}
