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

bool involves_device(Arguments args) {
  bool is_involved = false;
  for (const c10::IValue &arg : args) {
    is_involved |= arg.isDevice() && arg.toDevice().type() == kDeviceType;
    for_each_tensor(arg, [&](const at::Tensor &tensor) { is_involved |= is_ours(tensor); });
  }
  return is_involved;
}

void install_nested_calls() {
  permanent_library("_", kKey).fallback(torch::CppFunction::makeFromBoxedFunction<offer>());
}

}  // namespace graft
