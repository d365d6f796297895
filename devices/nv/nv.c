/* Start-up, and the driver's contexts and errors. */
#include "nv/nv.h"

#include <stdio.h>
#include <stdlib.h>

enum { DLPACK_CUDA = 2 };

const graft_host *nv_host;

bool nv_enter(const nv_device *device) { return !cu.CtxPushCurrent_v2(device->context); }

CUresult nv_leave(CUresult result) {
  cu.CtxPopCurrent_v2(&(CUcontext){NULL});
  return result;
}

/* After one of these, a context fails every call for the rest of the process. */
static bool is_sticky(CUresult result) {
  switch ((int)result) {
    case 214: /* An uncorrectable memory error */
    case 220: /* An uncorrectable NVLink error */
    case 226: /* A contained error */
    case 700: /* An illegal address */
    case 702: /* A kernel that ran too long */
    case 710: /* A failed assert */
    case 721: /* Tensor memory that a kernel kept */ return true;
    default: return result >= 714 && result <= 719; /* Any other exception in a kernel */
  }
}

graft_status nv_check(int32_t index, CUresult result, const char *action) {
  if (!result) return NULL;
  const char *name = NULL, *meaning = NULL;
  cu.GetErrorName(result, &name);
  cu.GetErrorString(result, &meaning);
  graft_code code = GRAFT_CODE_FAILED;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) code = GRAFT_CODE_OUT_OF_MEMORY;
  if (is_sticky(result)) code = GRAFT_CODE_DEVICE_LOST;
  return nv_host->fail(code, "nv:%d: %s failed: %s (%s, %d)", index, action,
                       meaning ? meaning : "an unknown error", name ? name : "unnamed", result);
}

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  *out_device_count = 0;
  graft_status status = nv_api_load(options, option_count);
  if (status) return status;
  int count = 0;
  CUresult result = cu.Init(0);
  if (result == CUDA_ERROR_NO_DEVICE) return NULL;
  if (!result) result = cu.DeviceGetCount(&count);
  *out_device_count = count < NV_MAX_DEVICES ? count : NV_MAX_DEVICES;
  return nv_check(0, result, "starting the driver");
}

static void close_device(void *opened) {
  nv_device *device = opened;
  nv_matmul_close(device);
  if (device->context) cu.DevicePrimaryCtxRelease_v2(device->id);
  free(device->identity);
  free(device);
}

static graft_status connect_device(nv_device *device) {
  char name[128] = "";
  CUresult result = cu.DeviceGet(&device->id, device->index);
  if (!result) result = cu.DeviceGetName(name, sizeof name, device->id);
  if (!result) result = cu.DevicePrimaryCtxRetain(&device->context, device->id);
  snprintf(device->description, sizeof device->description, "%s%s", name,
           nv_has_cublaslt ? "" : ", without cuBLASLt");
  return nv_check(device->index, result, "opening the device");
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info, void **out) {
  *out = NULL;
  nv_device *device = calloc(1, sizeof *device);
  if (!device) return NV_FAIL(FAILED, "out of host memory");
  device->index = index;
  graft_status status = connect_device(device);
  if (!status) status = nv_target_prepare(device);
  if (!status) status = nv_matmul_open(device);
  if (status) {
    close_device(device);
    return status;
  }
  info->description = device->description;
  info->alignment_bytes = NV_ALIGNMENT_BYTES;
  info->dlpack_device_type = DLPACK_CUDA;
  info->dlpack_device_id = index;
  *out = device;
  return NULL;
}

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "nv",
    /* cuInit is not safe before a fork. */
    .flags = GRAFT_PLUGIN_PROBES_LATE | GRAFT_PLUGIN_FAILURES_LOSE_DEVICE,
    .probe = probe,
    .open = open_device,
    .close = close_device,
    .memory = &nv_memory_ops,
    .streams = &nv_stream_ops,
    .programs = &nv_program_ops,
};

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  if (host->abi_major != GRAFT_ABI_MAJOR || host->abi_minor < GRAFT_ABI_MINOR) return NULL;
  nv_host = host;
  return &plugin;
}
