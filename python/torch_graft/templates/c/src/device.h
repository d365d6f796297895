/* What the plugin's files share. */
#ifndef DEVICE_H
#define DEVICE_H

#include <graft/plugin.h>

extern const graft_host *host;

extern const graft_memory_ops memory_ops;

/* Here a handle is an address. Graft never reads one, so it can be whatever the driver gives. */
static inline void *locate(void *handle, uint64_t offset_bytes) {
  return (char *)handle + offset_bytes;
}

#endif
