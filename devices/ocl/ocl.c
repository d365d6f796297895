#include "ocl/ocl.h"

#include <dlfcn.h>
#include <stdlib.h>

const graft_host *ocl_host;

bool ocl_is_loss(cl_int error) {
  enum { CONTEXT_TERMINATED = -1121 }; /* Of cl_khr_terminate_context. */
  return error == CL_DEVICE_NOT_AVAILABLE || error == CONTEXT_TERMINATED;
}

static graft_code code_of(cl_int error) {
  if (ocl_is_loss(error)) return GRAFT_CODE_DEVICE_LOST;
  return error == CL_MEM_OBJECT_ALLOCATION_FAILURE ? GRAFT_CODE_OUT_OF_MEMORY : GRAFT_CODE_FAILED;
}

graft_status ocl_check(const ocl_device *device, cl_int error, const char *action) {
  if (!error) return NULL;
  return ocl_host->fail(code_of(error), "ocl:%d: %s failed with OpenCL error %d", device->index,
                        action, error);
}

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  graft_status status = ocl_options_load(options, option_count);
  if (status) return status;
  if (!ocl_api_load()) {
    return OCL_FAIL(FAILED, "no OpenCL loader (on Debian, ocl-icd-libopencl1): %s", dlerror());
  }
  return ocl_count_devices(out_device_count);
}

static void close_device(void *opened) {
  ocl_device *device = opened;
  ocl_plain_matmul_release(device);
  if (device->allocation_queue) cl.ReleaseCommandQueue(device->allocation_queue);
  if (device->context) cl.ReleaseContext(device->context);
  free(device->identity);
  free(device);
}

/* Each device has a context of its own, so that a buffer takes memory on no other. */
static graft_status connect_device(ocl_device *device, graft_device_info *info) {
  cl_device_id id = device->id;
  cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, 0, 0};
  cl_uint alignment_bits = 0;
  cl_int error = OCL_INFO(id, PLATFORM, properties[1]);
  if (!error) error = OCL_INFO(id, GLOBAL_MEM_SIZE, device->total_bytes);
  if (!error) error = OCL_INFO(id, MAX_MEM_ALLOC_SIZE, device->max_allocation_bytes);
  if (!error) error = OCL_INFO(id, LOCAL_MEM_SIZE, device->local_bytes);
  if (!error) error = OCL_INFO(id, MEM_BASE_ADDR_ALIGN, alignment_bits);
  if (!error) device->context = cl.CreateContext(properties, 1, &id, NULL, NULL, &error);
  if (!error) device->allocation_queue = cl.CreateCommandQueue(device->context, id, 0, &error);
  OCL_INFO(id, NAME, device->name);
  info->description = device->name;
  info->max_allocation_bytes = device->max_allocation_bytes;
  info->alignment_bytes = 64;
  while (info->alignment_bytes * 8 < alignment_bits) info->alignment_bytes *= 2;
  return ocl_check(device, error, "opening the device");
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info, void **out) {
  ocl_device *device = malloc(sizeof *device);
  if (!device) return OCL_FAIL(FAILED, "out of host memory");
  *device = (ocl_device){.index = index, .lock = PTHREAD_MUTEX_INITIALIZER};
  graft_status status = ocl_find_device(index, &device->id);
  if (!status) status = connect_device(device, info);
  if (!status) status = ocl_target_prepare(device, info);
  if (status) close_device(device);
  *out = status ? NULL : device;
  return status;
}

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "ocl",
    .flags = GRAFT_PLUGIN_NAMES_FAILED_WORK,
    .probe = probe,
    .open = open_device,
    .close = close_device,
    .memory = &ocl_memory_ops,
    .streams = &ocl_stream_ops,
    .programs = &ocl_program_ops,
};

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  if (host->abi_major != GRAFT_ABI_MAJOR || host->abi_minor < GRAFT_ABI_MINOR) return NULL;
  ocl_host = host;
  return &plugin;
}
