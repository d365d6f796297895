#include "ocl/ocl.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "ocl/census.h"
#include "ocl/matmul.h"
#include "ocl/memory.h"
#include "ocl/options.h"
#include "ocl/program.h"
#include "ocl/stream.h"
#include "ocl/target.h"

const graft_host *ocl_host;

graft_status ocl_check(const ocl_device *device, cl_int error, const char *action) {
  if (!error) return NULL;
  const bool is_full = error == CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return ocl_host->fail(is_full ? GRAFT_CODE_OUT_OF_MEMORY : GRAFT_CODE_FAILED,
                        "ocl:%d: %s failed with OpenCL error %d%s", device->index, action, error,
                        is_full ? " (out of memory)" : "");
}

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  graft_status status = ocl_options_load(options, option_count);
  if (status) return status;
  if (!ocl_api_load()) {
    return ocl_host->fail(
        GRAFT_CODE_FAILED,
        "ocl: no OpenCL 1.2 loader (%s): install one (on Debian, ocl-icd-libopencl1)", dlerror());
  }
  status = ocl_census_count(out_device_count);
  if (!status) ocl_matmul_offer(&ocl_program_ops);
  return status;
}

static void close_device(void *opened) {
  ocl_device *device = opened;
  if (device->allocation_queue) cl.ReleaseCommandQueue(device->allocation_queue);
  if (device->context) cl.ReleaseContext(device->context);
  ocl_host->discard(device->failure);
  pthread_mutex_destroy(&device->lock);
  free(device);
}

/* Each device has a context of its own, so that a buffer takes memory on no other. */
static graft_status connect_device(ocl_device *device, graft_device_info *info) {
  cl_platform_id platform = NULL;
  cl_uint alignment_bits = 0;
  cl_int error = OCL_INFO(device->id, PLATFORM, platform);
  if (!error) error = OCL_INFO(device->id, GLOBAL_MEM_SIZE, device->total_bytes);
  if (!error) error = OCL_INFO(device->id, MAX_MEM_ALLOC_SIZE, info->max_allocation_bytes);
  if (!error) error = OCL_INFO(device->id, MEM_BASE_ADDR_ALIGN, alignment_bits);
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform,
                                              0};
  if (!error) device->context = cl.CreateContext(properties, 1, &device->id, NULL, NULL, &error);
  if (!error)
    device->allocation_queue = cl.CreateCommandQueue(device->context, device->id, 0, &error);
  info->alignment_bytes = 64;
  while (info->alignment_bytes * 8 < alignment_bits) info->alignment_bytes *= 2;
  return ocl_check(device, error, "opening the device");
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  cl_device_id id = NULL;
  graft_status status = ocl_census_find(index, &id);
  if (status) return status;
  ocl_device *device = malloc(sizeof *device);
  if (!device) return ocl_host->fail(GRAFT_CODE_FAILED, "ocl:%d: out of host memory", index);
  *device = (ocl_device){.index = index, .id = id, .lock = PTHREAD_MUTEX_INITIALIZER};
  OCL_INFO(id, NAME, device->name);
  status = ocl_target_prepare(device, &info->missing_dtypes);
  if (!status) status = connect_device(device, info);
  if (status) {
    close_device(device);
    return status;
  }
  info->description = device->name;
  *out_device = device;
  return NULL;
}

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "ocl",
    .probe = probe,
    .open = open_device,
    .close = close_device,
    .memory = &ocl_memory_ops,
    .streams = &ocl_stream_ops,
    .programs = &ocl_program_ops,
};

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  if (host->abi_major != GRAFT_ABI_MAJOR) return NULL;
  ocl_host = host;
  return &plugin;
}
