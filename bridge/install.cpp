// The bridge's one export. Loading the library registers nothing; calling this does.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/autograd/engine.h>

#include "bridge/bridge.h"
#include "bridge/frontend.h"

namespace graft {

graft_backend *backend = nullptr;

namespace {

// Autograd sizes its queues by the devices that exist at the first backward pass, and has no
// public way to tell that there was one.
struct EngineProbe : torch::autograd::Engine {
  static bool has_started() {
    return get_default_engine().*(&EngineProbe::thread_pool_shared_) != nullptr;
  }
};

void warn(const char *message) noexcept {
  attempt([&] { TORCH_WARN(message); });
}

constexpr graft_frontend kFrontend = {convert_on_host, find_schema, infer_results, warn,
                                      parallel_for,    find_caller, promoted_dtype};

graft_status check_slot() {
  if (c10::is_privateuse1_backend_registered() || at::isPrivateUse1HooksRegistered() ||
      c10::impl::hasDeviceGuardImpl(kDeviceType))
    return graft_status_make(GRAFT_CODE_INVALID,
                             "another backend has taken PyTorch's one slot for such a device; "
                             "start a process that does not load it");
  if (EngineProbe::has_started())
    return graft_status_make(GRAFT_CODE_INVALID,
                             "a backward pass has run, and autograd cannot add a device after "
                             "that; select the device first, or set GRAFT_DEVICE");
  return nullptr;
}

// One synchronous device gains nothing from autograd's device thread, and its fallbacks would start
// a second team of OpenMP threads there, which slows both teams. The setting is this thread's own.
void keep_backward_on_this_thread_if_synchronous() {
  if (!graft_backend_tables(backend)->plugin.streams && graft_backend_is_probed(backend) &&
      graft_backend_device_count(backend) == 1)
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

void install(graft_backend *chosen) {
  backend = chosen;
  graft_backend_attach(backend, &kFrontend);
  check(graft_programs_add_entries(backend));
  c10::register_privateuse1_backend(graft_backend_name(backend));
  install_guard();
  install_allocators();
  install_generators();
  install_hooks();
  install_storage_ops();
  install_sparse();
  install_copies();
  install_interop();
  install_attention();
  install_autocast();
  install_profiler();
  install_nested_calls();
  install_layouts();
  install_rules();
  install_graphs();
  install_capture();
#ifdef USE_DISTRIBUTED
  install_groups();
#endif
  install_exit();
  keep_backward_on_this_thread_if_synchronous();
  install_operators();
  install_router();  // Last: it takes the ops that are left.
}

}  // namespace
}  // namespace graft

// A refusal, GRAFT_CODE_INVALID, leaves PyTorch untouched.
extern "C" GRAFT_EXPORT graft_status graft_bridge_install(graft_backend *backend) noexcept {
  try {
    if (graft_status refusal = graft::check_slot()) return refusal;
    graft::install(backend);
    return nullptr;
  } catch (const std::exception &error) {
    return graft_status_make(GRAFT_CODE_FAILED, "%s", error.what());
  }
}
