#include "sim/sim.h"

#include <stdlib.h>
#include <string.h>

#include "common/cc.h"
#include "sim/injection.h"
#include "sim/launch.h"
#include "sim/memory.h"
#include "sim/options.h"
#include "sim/stream.h"
#include "sim/transfer.h"

enum { DLPACK_CUDA = 2 };

const graft_host *sim_host;

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  graft_status status = sim_options_load(options, option_count);
  if (status) return status;
  sim_injection_arm(sim_settings.fail, sim_settings.lose);
  *out_device_count = (int32_t)sim_settings.devices;
  return NULL;
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  graft_status status = sim_inject(SIM_CALL_OPEN, index, "open");
  if (status) return status;
  sim_device *device = malloc(sizeof *device);
  if (!device) return sim_host->fail(GRAFT_CODE_FAILED, "sim:%d: out of host memory", index);
  *device = (sim_device){.index = index,
                         .total_bytes = sim_settings.memory_mb << 20,
                         .is_lost = sim_injection_loses(SIM_CALL_OPEN)};
  pthread_mutex_init(&device->lock, NULL);

  info->description = "Simulated accelerator";
  info->missing_dtypes = sim_settings.missing_dtypes;
  info->flags = sim_settings.pooled ? 0 : GRAFT_DEVICE_UNPOOLED;
  info->dlpack_device_type = sim_settings.dlpack;
  info->dlpack_device_id = sim_settings.dlpack == DLPACK_CUDA ? index : 0;
  *out_device = device;
  return NULL;
}

static void close_device(void *opened) {
  sim_device *device = opened;
  pthread_mutex_destroy(&device->lock);
  free(device->identity);
  free(device);
}

static const void *extension(void *context, const char *name) {
  return strcmp(name, GRAFT_SIM_LAUNCHER) == 0 ? &sim_launcher : NULL;
}

static const graft_memory_ops memory = {
    .struct_size = sizeof memory,
    .allocate = sim_memory_allocate,
    .free = sim_memory_free,
    .write = sim_transfer_write,
    .read = sim_transfer_read,
    .copy = sim_transfer_copy,
    .query = sim_memory_query,
    .forget = sim_stream_poison,
    .device_address = sim_memory_address,
};

static const graft_stream_ops streams = {
    .struct_size = sizeof streams,
    .create = sim_stream_create,
    .release = sim_stream_release,
    .synchronize = sim_stream_synchronize,
    .event_record = sim_event_record,
    .event_release = sim_event_release,
    .event_query = sim_event_query,
    .event_synchronize = sim_event_synchronize,
    .wait = sim_stream_wait,
    .event_elapsed = sim_event_elapsed,
    .pinned_allocate = sim_memory_pinned_allocate,
    .pinned_free = sim_memory_pinned_free,
    .peer_copy = sim_transfer_peer_copy,
    .native_handle = sim_stream_native_handle,
};

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "sim",
    .flags = GRAFT_PLUGIN_NAMES_FAILED_WORK,
    .probe = probe,
    .open = open_device,
    .close = close_device,
    .memory = &memory,
    .streams = &streams,
    .kernels = &sim_kernels,
    .programs = &sim_programs,
    .extension = extension,
};

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  if (host->abi_major != GRAFT_ABI_MAJOR || host->abi_minor < GRAFT_ABI_MINOR) return NULL;
  sim_host = host;
  cc_start(host);
  return &plugin;
}
