// What all of the bridge shares: the runtime, its errors, and the current device and stream.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "runtime/api.h"

namespace graft {

constexpr auto kDeviceType = c10::DeviceType::PrivateUse1;

// Set once, before anything is registered with PyTorch.
extern graft_backend *backend;

// Consumes the status. If it stems from an exception that guarded() caught, throws that one.
[[noreturn]] void raise(graft_status status);

inline void check(graft_status status) {
  if (status) raise(status);
}

graft_status status_of_current_exception() noexcept;

// For functions that the runtime calls: no exception may cross its C frames.
template <typename Body>
graft_status guarded(const Body &body) noexcept {
  try {
    return body();
  } catch (...) {
    return status_of_current_exception();
  }
}

// Runs `body` where an error cannot be reported, as in a destructor. Returns whether it succeeded.
template <typename Body>
bool attempt(const Body &body) noexcept {
  try {
    body();
    return true;
  } catch (...) {
    return false;
  }
}

// While it lives, the ops that the bridge calls for itself run as they are written.
struct PlainOps : c10::impl::ExcludeDispatchKeyGuard {
  explicit PlainOps(c10::DispatchKeySet also_excluded = {})
      : ExcludeDispatchKeyGuard(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                c10::autocast_dispatch_keyset | also_excluded) {}
};

class Arena {
 public:
  Arena() { graft_arena_init(&arena_); }
  ~Arena() { graft_arena_release(&arena_); }
  Arena(const Arena &) = delete;
  Arena &operator=(const Arena &) = delete;

  graft_arena *get() { return &arena_; }

 private:
  graft_arena arena_;
};

// Uninitialised.
template <typename T>
T *arena_new(graft_arena *arena, size_t count) {
  T *items = GRAFT_ARENA_NEW(arena, T, count);
  if (!items) raise(graft_status_no_memory());
  return items;
}

// An index of -1 means the calling thread's current device.
c10::DeviceIndex resolve_index(c10::DeviceIndex index);

// These three open the device.
graft_device *device_at(c10::DeviceIndex index);
graft_stream *current_stream(c10::DeviceIndex index);
graft_stream *stream_of(c10::Stream stream);

// The native handle of a stream, or null if it has none.
void *lend_stream(c10::Stream stream);

inline c10::Device device_of(const graft_device *device) {
  return {kDeviceType, static_cast<c10::DeviceIndex>(graft_device_index(device))};
}

inline c10::Stream torch_stream(c10::DeviceIndex index, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {kDeviceType, index}, id);
}

inline c10::Stream torch_stream(const graft_stream *stream) {
  return torch_stream(device_of(graft_stream_device(stream)).index(), graft_stream_id(stream));
}

// Each registers one part of the bridge with PyTorch, for good.
void install_guard();
void install_allocators();
void install_generators();
void install_hooks();
void install_storage_ops();
void install_sparse();
void install_copies();
void install_interop();
void install_attention();
void install_autocast();
void install_profiler();
void install_nested_calls();
void install_layouts();
void install_rules();
void install_graphs();
void install_capture();
void install_groups();
void install_exit();
void install_operators();
void install_router();

}  // namespace graft
