#include "pjrt/pjrt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "common/processor.h"
#include "pjrt/compile_options.h"

const graft_host *pjrt_host;

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  PJRT_TRY(pjrt_client_start(options, option_count));
  *out_device_count = (int32_t)pjrt.index_count;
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

/* These two give 0 if the library does not say. */
static int64_t limit_in_statistics(const pjrt_device *device) {
  if (!pjrt_api.PJRT_Device_MemoryStats) return 0;
  PJRT_ARGS(Device_MemoryStats, stats, .device = device->impl);
  graft_status status = PJRT_CALL(Device_MemoryStats, stats);
  pjrt_host->discard(status);
  return !status && stats->bytes_limit_is_set ? stats->bytes_limit : 0;
}

static int64_t limit_in_attributes(const pjrt_device *device) {
  static const char name[] = "dram_size_bytes"; /* Tenstorrent's, whose statistics are a stub. */
  if (!pjrt_api.PJRT_DeviceDescription_Attributes) return 0;
  PJRT_ARGS(DeviceDescription_Attributes, list, .device_description = device->about);
  graft_status status = PJRT_CALL(DeviceDescription_Attributes, list);
  pjrt_host->discard(status);
  for (size_t i = 0; !status && i < list->num_attributes; i++) {
    const PJRT_NamedValue *each = &list->attributes[i];
    if (each->type == PJRT_NamedValue_kInt64 && each->name_size == strlen(name) &&
        !memcmp(each->name, name, strlen(name)))
      return each->int64_value;
  }
  return 0;
}

/* A library that reports no limit, as the CPU's, uses the host's memory. */
static uint64_t total_bytes(const pjrt_device *device) {
  int64_t limit = limit_in_statistics(device);
  if (limit <= 0) limit = limit_in_attributes(device);
  if (limit > 0) return (uint64_t)limit;
  struct sysinfo facts = {0};
  sysinfo(&facts);
  return (uint64_t)facts.totalram * facts.mem_unit;
}

static graft_status describe_device(pjrt_device *device) {
  PJRT_ARGS(Device_GetDescription, about, .device = device->impl);
  PJRT_TRY(PJRT_CALL(Device_GetDescription, about));
  device->about = about->device_description;
  device->total_bytes = total_bytes(device);
  PJRT_ARGS(DeviceDescription_Kind, kind, .device_description = device->about);
  PJRT_TRY(PJRT_CALL(DeviceDescription_Kind, kind));
  device->description = strndup(kind->device_kind, kind->device_kind_size);
  return device->description ? NULL : PJRT_NO_MEMORY;
}

/* Code for the CPU is made for this very processor, so an unknown one leaves no identity. */
static graft_status identify_device(pjrt_device *device) {
  char *processor = processor_features();
  if (!processor) return NULL;
  pjrt_bytes options;
  graft_status status = pjrt_compile_options_make(device, true, &options);
  size_t size_bytes;
  FILE *text = status ? NULL : open_memstream(&device->identity, &size_bytes);
  if (text) {
    fprintf(text, "%s; %s; %s; ", pjrt.identity, device->description, processor);
    for (size_t i = 0; i < options.size_bytes; i++)
      fprintf(text, "%02x", (unsigned char)options.bytes[i]);
    pjrt_traits_write(text, &pjrt.traits);
  }
  if (!status && (!text || fclose(text))) status = PJRT_NO_MEMORY;
  free(processor);
  free(options.bytes);
  return status;
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info, void **out) {
  pjrt_device *device = malloc(sizeof *device);
  if (!device) return PJRT_NO_MEMORY;
  *device =
      (pjrt_device){.impl = pjrt.devices[(size_t)index % pjrt.device_count],
                    .queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .oldest = NULL},
                    .lock = PTHREAD_MUTEX_INITIALIZER};
  graft_status status = describe_device(device);
  if (!status) status = pjrt_traits_probe(device);
  if (!status) status = identify_device(device);
  info->missing_dtypes = pjrt_traits_missing_dtypes(&pjrt.traits);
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
