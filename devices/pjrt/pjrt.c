#include "pjrt/pjrt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "common/processor.h"

const graft_host *pjrt_host;

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  PJRT_TRY(pjrt_client_start(options, option_count));
  *out_device_count = (int32_t)pjrt.device_count;
  return NULL;
}

static void close_device(void *opened) {
  pjrt_device *device = opened;
  pjrt_host->discard(pjrt_stream_ops.synchronize(device, device));
  pjrt_executable_release_helpers(device);
  free(device->description);
  free(device->identity);
  free(device);
}

/* A library that reports no limit, as the CPU's, uses the host's memory. */
static uint64_t total_bytes(PJRT_Device *impl) {
  PJRT_ARGS(Device_MemoryStats, stats, .device = impl);
  graft_status status =
      pjrt_api.PJRT_Device_MemoryStats ? PJRT_CALL(Device_MemoryStats, stats) : NULL;
  pjrt_host->discard(status);
  if (!status && stats->bytes_limit_is_set) return (uint64_t)stats->bytes_limit;
  struct sysinfo facts = {0};
  sysinfo(&facts);
  return (uint64_t)facts.totalram * facts.mem_unit;
}

static graft_status name_device(pjrt_device *device) {
  PJRT_ARGS(Device_GetDescription, about, .device = device->impl);
  PJRT_TRY(PJRT_CALL(Device_GetDescription, about));
  PJRT_ARGS(DeviceDescription_Kind, kind, .device_description = about->device_description);
  PJRT_TRY(PJRT_CALL(DeviceDescription_Kind, kind));
  device->description = strndup(kind->device_kind, kind->device_kind_size);
  if (!device->description) return PJRT_NO_MEMORY;
  /* Code for the CPU is made for this very processor. */
  char *identity, *processor = processor_features();
  const int length =
      processor ? asprintf(&identity, "%s; %s; %s", pjrt.identity, device->description, processor)
                : -1;
  free(processor);
  device->identity = length < 0 ? NULL : identity;
  return NULL;
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info, void **out) {
  pjrt_device *device = malloc(sizeof *device);
  if (!device) return PJRT_NO_MEMORY;
  *device =
      (pjrt_device){.impl = pjrt.devices[index],
                    .total_bytes = total_bytes(pjrt.devices[index]),
                    .queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .oldest = NULL},
                    .lock = PTHREAD_MUTEX_INITIALIZER};
  graft_status status = name_device(device);
  info->description = device->description;
  info->flags = GRAFT_DEVICE_UNPOOLED;
  if (status) close_device(device);
  *out = status ? NULL : device;
  return status;
}

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "pjrt",
    .probe = probe,
    .open = open_device,
    .close = close_device,
    .memory = &pjrt_memory_ops,
    .streams = &pjrt_stream_ops,
    .programs = &pjrt_program_ops,
    .flags = GRAFT_PLUGIN_PROBES_LATE | GRAFT_PLUGIN_NAMES_FAILED_WORK,
};

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  if (host->abi_major != GRAFT_ABI_MAJOR || host->abi_minor < GRAFT_ABI_MINOR) return NULL;
  pjrt_host = host;
  return &plugin;
}
