/* A device is lost for good once a function of its plugin returns GRAFT_CODE_DEVICE_LOST. From then
 * on every use fails with the first cause, and its queued work counts as over. Internal. */
#ifndef GRAFT_LOSS_H
#define GRAFT_LOSS_H

#include "runtime/device/state.h"

static inline bool graft_device_is_lost(const graft_device *device) {
  return atomic_load_explicit(&device->loss, memory_order_acquire);
}

/* The failure for a use of a device that is lost. */
graft_status graft_loss_status(const graft_device *device) __attribute__((cold));

static inline graft_status graft_loss_check(const graft_device *device) {
  return graft_device_is_lost(device) ? graft_loss_status(device) : NULL;
}

/* Consumes a status from the plugin, and marks the device as lost if the status says so. The result
 * never has GRAFT_CODE_DEVICE_LOST, so another device's kernel cannot pass that code on as its
 * own. */
graft_status graft_loss_detect(graft_device *device, graft_status status);

/* A call of the plugin for an open device. It is not made if the device is lost. */
#define GRAFT_DEVICE_CALL(device, call)                     \
  (graft_device_is_lost(device) ? graft_loss_status(device) \
                                : graft_loss_detect(device, GRAFT_PLUGIN_CALL(call)))

/* The same for one that waits. See graft_fault_after. */
#define GRAFT_DEVICE_WAIT(device, call)                     \
  (graft_device_is_lost(device) ? graft_loss_status(device) \
                                : graft_loss_detect(device, graft_fault_after(call)))

#endif
