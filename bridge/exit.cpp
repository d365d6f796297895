// `backward` returns while a device's autograd thread still holds the pass, and with it objects of
// Python. If that thread lets go of them once the interpreter is ending, the process aborts.
#include <c10/core/InferenceMode.h>

#include "bridge/registration.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

// Made without an op, which a lost device would refuse.
at::Tensor empty_on(c10::DeviceIndex index) {
  return all_of(storage_of(nullptr, device_at(index)), caffe2::TypeMeta::Make<float>());
}

// Runs an empty backward pass, which can end only after the thread has released the previous one.
void await_autograd_threads() {
  const c10::InferenceMode with_autograd(false);
  for (c10::DeviceIndex index = 0; index < GRAFT_MAX_DEVICES; index++) {
    if (!graft_device_is_open(backend, index)) continue;
    attempt([&] { empty_on(index).requires_grad_().backward(empty_on(index)); });
  }
}

}  // namespace

void install_exit() {
  permanent_fragment("graft").def("_await_autograd_threads", await_autograd_threads);
}

}  // namespace graft
