// `backward` returns while a device's autograd thread still holds the pass, and with it objects of
// Python. If that thread lets go of them once the interpreter is ending, the process aborts.
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include "bridge.h"
#include "registration.h"

namespace graft {
namespace {

// A pass that holds no such object can end only after the thread is done with the one before it.
void await_autograd_threads() {
  const c10::InferenceMode with_autograd(false);
  for (c10::DeviceIndex index = 0; index < GRAFT_MAX_DEVICES; index++) {
    if (!graft_device_is_open(backend, index)) continue;
    const auto options = at::dtype(at::kFloat).device(kDeviceType, index);
    attempt([&] { at::empty({0}, options).requires_grad_().backward(at::empty({0}, options)); });
  }
}

}  // namespace

void install_exit() {
  permanent_fragment("graft").def("_await_autograd_threads", await_autograd_threads);
}

}  // namespace graft
