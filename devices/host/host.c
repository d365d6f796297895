/* A handle is the address of its memory, whether this device allocated it or wraps it. */
#include "host/host.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/cc.h"
#include "common/processor.h"

enum { ALIGNMENT_BYTES = 64 };

const graft_host *host_services;

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  host_program_use = GRAFT_PROGRAMS_FOR_GRAPHS;
  *out_device_count = 1;
  const setting programs = cc_programs_setting(&host_program_use);
  return settings_load(host_services, "host", &programs, 1, options, option_count);
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  info->description = "Host memory and processor";
  info->alignment_bytes = ALIGNMENT_BYTES;
  info->flags = GRAFT_DEVICE_HOST_VISIBLE;
  *out_device = NULL;
  return NULL;
}

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  if (posix_memalign(out_handle, ALIGNMENT_BYTES, size_bytes) == 0) return NULL;
  return host_services->fail(GRAFT_CODE_OUT_OF_MEMORY, "host: cannot allocate %" PRIu64 " bytes",
                             size_bytes);
}

static void release(void *device, void *handle) { free(handle); }

static char *start_of(const graft_span *span) { return (char *)span->handle + span->offset_bytes; }

static graft_status upload(void *device, void *stream, const graft_span *dst, const void *src) {
  memcpy(start_of(dst), src, dst->size_bytes);
  return NULL;
}

static graft_status download(void *device, void *stream, void *dst, const graft_span *src) {
  memcpy(dst, start_of(src), src->size_bytes);
  return NULL;
}

static graft_status copy(void *device, void *stream, const graft_span *dst, const graft_span *src) {
  memcpy(start_of(dst), start_of(src), dst->size_bytes);
  return NULL;
}

static void *address_of(void *device, void *handle) { return handle; }

static graft_status wrap(void *device, void *address, uint64_t size_bytes, void **out_handle) {
  *out_handle = address;
  return NULL;
}

/* A chip with an IOMMU would unmap here what `wrap` mapped. */
static void unwrap(void *device, void *handle) {}

static const graft_memory_ops memory = {
    .struct_size = sizeof memory,
    .allocate = allocate,
    .free = release,
    .write = upload,
    .read = download,
    .copy = copy,
    .address = address_of,
    .wrap = wrap,
    .unwrap = unwrap,
};

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "host",
    .probe = probe,
    .open = open_device,
    .memory = &memory,
    .kernels = &host_kernels,
    .programs = &host_programs,
};

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  if (host->abi_major != GRAFT_ABI_MAJOR || host->abi_minor < GRAFT_ABI_MINOR) return NULL;
  host_services = host;
  cc_start(host);
  if (processor_is_slow_in_mkl()) host_kernels_fuse_products();
  return &plugin;
}
