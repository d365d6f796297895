#include "bridge/dispatch/nested_calls.h"

#include <utility>

namespace graft {
namespace {

// PyTorch keeps it for modes written in C++, and has no kernel on it. It outranks autograd.
constexpr auto kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local NestedCalls::Handler current_handler;

// A thread that inherits the key, as autograd's do, has no handler.
void offer(const c10::OperatorHandle &op, c10::DispatchKeySet keys, torch::jit::Stack *stack) {
  if (!current_handler || !current_handler(op, *stack))
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

}  // namespace

NestedCalls::NestedCalls(Handler handler) : outer_(std::exchange(current_handler, handler)) {
  // Below a Python mode, all keys above that mode's are excluded.
  c10::impl::tls_set_dispatch_key_excluded(kKey, false);
  c10::impl::tls_set_dispatch_key_included(kKey, true);
}

NestedCalls::~NestedCalls() { current_handler = outer_; }

std::optional<c10::Device> device_among(Arguments args) {
  std::optional<c10::Device> found;
  for (auto arg = args.begin(); arg != args.end() && !found; ++arg) {
    if (arg->isDevice() && arg->toDevice().type() == kDeviceType) found = arg->toDevice();
    for_each_tensor(*arg, [&](const at::Tensor &tensor) {
      if (!found && is_ours(tensor)) found = tensor.device();
    });
  }
  return found;
}

void install_nested_calls() {
  permanent_library("_", kKey).fallback(torch::CppFunction::makeFromBoxedFunction<offer>());
}

}  // namespace graft
