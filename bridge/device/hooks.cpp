// What PyTorch's context asks of an accelerator.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "bridge/device/generators.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }

  // It starts no plugin that probes late: PyTorch 2.11 asks whenever it names the accelerator.
  bool isAvailable() const override {
    return !graft_backend_is_probed(backend) || deviceCount() > 0;
  }

  c10::DeviceIndex deviceCount() const override { return guard_.deviceCount(); }

  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return graft_device_is_open(backend, index);
  }

  c10::DeviceIndex getCurrentDevice() const override { return resolve_index(-1); }
  void setCurrentDevice(c10::DeviceIndex index) const override { exchangeDevice(index); }

  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return guard_.exchangeDevice({kDeviceType, index}).index();
  }

  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  const at::Generator &getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }

  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(index);
  }

  bool isPinnedPtr(const void *data) const override { return graft_pinned_find(backend, data); }
  at::Allocator *getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  at::Device getDeviceFromPtr(void *data) const override {
    const graft_buffer *buffer = graft_buffer_find(backend, data);
    TORCH_CHECK(buffer, data, " is not memory of a ", graft_backend_name(backend), " device");
    return device_of(graft_buffer_device(buffer));
  }

  void resizePrivateUse1Bytes(const c10::Storage &storage, size_t size_bytes) const override {
    resize_storage(storage, size_bytes);
  }

 private:
  c10::impl::VirtualGuardImpl guard_{kDeviceType};
};

}  // namespace

void install_hooks() { at::RegisterPrivateUse1HooksInterface(new Hooks); }

}  // namespace graft
