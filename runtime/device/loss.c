#include "runtime/device/loss.h"

graft_status graft_loss_status(const graft_device *device) {
  return graft_status_make(GRAFT_CODE_FAILED,
                           "%s is lost, and this process cannot use it again. First cause: %s",
                           device->name, graft_status_message(device->loss));
}

graft_status graft_loss_detect(graft_device *device, graft_status status) {
  if (!status || graft_status_code(status) != GRAFT_CODE_DEVICE_LOST) return status;
  /* To a plugin of ABI 1.0 the number is an unknown code, and so any failure. */
  if (!device->backend->tables.plugin.abi_minor) {
    graft_status failure = graft_status_make(GRAFT_CODE_FAILED, "%s", graft_status_message(status));
    graft_status_free(status);
    return failure;
  }
  graft_status none = NULL;
  if (!atomic_compare_exchange_strong(&device->loss, &none, status)) graft_status_free(status);
  return graft_loss_status(device);
}
