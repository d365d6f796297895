/* The device `acme`: how it is found and opened, and which steps it has. */
#include "device.h"

const graft_host *host;

/* It runs during `import torch`, so it only counts: 0 where the hardware is absent. */
static graft_status count_devices(void *context, const graft_option *options, size_t option_count,
                                  int32_t *out_count) {
  *out_count = 1;
  return NULL;
}

/* At first use. What is stored in `*out_device` comes back as `device` in every call. */
static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  info->description = "acme, in the host's memory";
  *out_device = NULL;
  return NULL;
}

const graft_plugin *graft_plugin_entry(const graft_host *services) {
  static const graft_plugin plugin = {
      .struct_size = sizeof plugin,
      .abi_major = GRAFT_ABI_MAJOR,
      .abi_minor = GRAFT_ABI_MINOR,
      .name = "acme",
      .probe = count_devices,
      .open = open_device,
      .memory = &memory_ops,
  };
  host = services;
  return &plugin;
}
