// Current devices and streams, and events, behind PyTorch's device guard.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <utility>

#include "bridge/frontend.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

// One struct, since each access to a thread-local variable costs a call.
thread_local struct {
  c10::DeviceIndex index;
  std::array<int8_t, GRAFT_MAX_DEVICES> stream_ids;
} current{};

c10::DeviceIndex checked_index(c10::Device device) {
  TORCH_CHECK(device.type() == kDeviceType, "expected a ", graft_backend_name(backend),
              " device, but got ", device);
  const c10::DeviceIndex index = resolve_index(device.index());
  check(graft_device_check_index(backend, index));
  return index;
}

// Fails in a forked child, where the event belongs to the parent.
graft_event *usable_event(void *event) {
  if (graft_backend_is_forked(backend)) device_at(0);
  return static_cast<graft_event *>(event);
}

// Autograd's threads choose devices and streams even for CPU graphs, so doing that opens nothing.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kDeviceType; }

  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(graft_backend_device_count(backend));
  }

  c10::Device getDevice() const override { return {kDeviceType, current.index}; }

  void setDevice(c10::Device device) const override { current.index = checked_index(device); }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current.index = resolve_index(device.index());
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    return {kDeviceType, std::exchange(current.index, checked_index(device))};
  }

  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    const graft_device_info *info = graft_device_get_info(device_at(checked_index(device)));
    c10::DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    for (size_t number = 0; number < c10::NumScalarTypes - 1; number++) {
      const auto type = static_cast<c10::ScalarType>(number);
      if (!c10::isQIntType(type) && !(info->missing_dtypes & GRAFT_DTYPE_BIT(dtype_of(type))))
        capability.capability_data.capability_bits |= uint64_t{1} << number;
    }
    return capability;
  }

  c10::Stream getStream(c10::Device device) const override {
    const c10::DeviceIndex index = checked_index(device);
    return torch_stream(index, current.stream_ids[index]);
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return torch_stream(checked_index(device), 0);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool is_urgent) const override {
    const c10::DeviceIndex index = checked_index(device);
    return torch_stream(index, graft_stream_next_id(device_at(index), is_urgent));
  }

  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return getStreamFromGlobalPool(device, priority < 0);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::DeviceIndex index = checked_index(stream.device());
    TORCH_CHECK(stream.id() >= 0 && stream.id() < GRAFT_MAX_STREAMS, stream, " does not exist");
    return torch_stream(index,
                        std::exchange(current.stream_ids[index], static_cast<int8_t>(stream.id())));
  }

  bool queryStream(const c10::Stream &stream) const override {
    bool is_idle = false;
    check(graft_stream_query(stream_of(stream), &is_idle));
    return is_idle;
  }

  void synchronizeStream(const c10::Stream &stream) const override {
    check(graft_stream_synchronize(stream_of(stream)));
  }

  void synchronizeDevice(const c10::DeviceIndex index) const override {
    graft_device *device = device_at(index);
    graft_status failure = graft_requests_await_all(device);
    check(graft_status_first(failure, graft_device_synchronize(device)));
  }

  // Older PyTorch declares neither this nor the next two.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  virtual void waitStream(const c10::Stream &waiter, const c10::Stream &source) const {
    check(graft_stream_follow(stream_of(waiter), stream_of(source)));
    graft_capture_note_follow(stream_of(waiter), stream_of(source));
  }

  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  virtual bool isStreamCapturing(const c10::Stream &stream) const {
    return graft_capture_is_active() && graft_stream_is_captured(stream_of(stream));
  }

  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  virtual void *getStreamNativeHandle(const c10::Stream stream) const {
    void *handle = lend_stream(stream);
    TORCH_CHECK(handle, "the streams of ", graft_backend_name(backend), " have no native handle");
    return handle;
  }

  void recordDataPtrOnStream(const c10::DataPtr &data, const c10::Stream &stream) const override {
    record_stream(data, stream);
  }

  // The runtime's events are recorded once, so recording again replaces one.
  void record(void **event, const c10::Stream &stream, const c10::DeviceIndex index,
              const c10::EventFlag flag) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ", +index,
                " does not match recording stream's device index ", +stream.device_index(), ".");
    constexpr int kTimingBit = 1;
    graft_event *recorded = nullptr;
    check(graft_event_record(stream_of(stream), static_cast<int>(flag) & kTimingBit, &recorded));
    graft_event_release(static_cast<graft_event *>(std::exchange(*event, recorded)));
  }

  void destroyEvent(void *event, const c10::DeviceIndex) const noexcept override {
    graft_event_release(static_cast<graft_event *>(event));
  }

  void block(void *event, const c10::Stream &stream) const override {
    if (!event) return;
    check(graft_event_block(usable_event(event), stream_of(stream)));
    graft_capture_note_block(stream_of(stream), usable_event(event));
  }

  bool queryEvent(void *event) const override {
    bool is_complete = true;
    if (event) check(graft_event_query(usable_event(event), &is_complete));
    return is_complete;
  }

  void synchronizeEvent(void *event) const override {
    if (event) check(graft_event_synchronize(usable_event(event)));
  }

  double elapsedTime(void *start, void *end, const c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "Both events must be recorded before calculating elapsed time.");
    int64_t nanoseconds = 0;
    check(graft_event_elapsed(usable_event(start), usable_event(end), &nanoseconds));
    return static_cast<double>(nanoseconds) / 1e6;
  }
};

}  // namespace

c10::DeviceIndex resolve_index(c10::DeviceIndex index) {
  return index == -1 ? current.index : index;
}

graft_device *device_at(c10::DeviceIndex index) {
  graft_device *device = nullptr;
  check(graft_device_get(backend, resolve_index(index), &device));
  return device;
}

graft_stream *current_stream(c10::DeviceIndex index) {
  const auto &thread = current;
  if (index == -1) index = thread.index;
  const bool is_valid = index >= 0 && index < GRAFT_MAX_DEVICES;
  graft_stream *stream = nullptr;
  check(graft_stream_find(backend, index, is_valid ? thread.stream_ids[index] : 0, &stream));
  return stream;
}

graft_status find_current_stream(void *, graft_device *device, graft_stream **out_stream) noexcept {
  return graft_stream_get(device, current.stream_ids[graft_device_index(device)], out_stream);
}

graft_stream *stream_of(c10::Stream stream) {
  graft_stream *found = nullptr;
  check(graft_stream_get(device_at(checked_index(stream.device())), stream.id(), &found));
  return found;
}

void install_guard() {
  static const c10::impl::DeviceGuardImplRegistrar registrar(kDeviceType, new Guard);
}

}  // namespace graft
