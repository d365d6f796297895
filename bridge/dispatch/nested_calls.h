// Lets the bridge see the ops that a kernel of PyTorch or of another library calls in turn.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// While it lives, each op that this thread calls is offered to the handler, ahead of all kernels.
class NestedCalls {
 public:
  // Returns true if it has replaced the arguments with the results. Otherwise the call goes on,
  // with any changes to the arguments.
  using Handler = c10::function_ref<bool(const c10::OperatorHandle &op, torch::jit::Stack &stack)>;

  // The handler is borrowed. An empty one suspends the handler that is in force.
  explicit NestedCalls(Handler handler);
  ~NestedCalls();
  NestedCalls(const NestedCalls &) = delete;
  NestedCalls &operator=(const NestedCalls &) = delete;

 private:
  Handler outer_;
  c10::impl::ForceDispatchKeyGuard keys_;  // Puts the thread's keys back.
};

// The arguments of a call that a handler is offered.
inline Arguments arguments_of(const c10::OperatorHandle &op, const torch::jit::Stack &stack) {
  return torch::jit::last(stack, op.schema().arguments().size());
}

// The first of our devices that one of them is on, or names.
std::optional<c10::Device> device_among(Arguments args);

}  // namespace graft
