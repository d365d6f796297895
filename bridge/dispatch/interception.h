// Brings an op's calls to the router, also past another library's kernel.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

void register_for_good(const c10::OperatorName &name, c10::KernelFunction kernel,
                       c10::DispatchKey key = c10::DispatchKey::PrivateUse1);

// While it lives, PyTorch does not warn that a kernel overrides another.
class QuietOverride final : c10::WarningHandler {
  void process(const c10::Warning &) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// Sends the op's calls to the router. With `overrides`, even if another library has a kernel.
void intercept(const c10::OperatorHandle &op, bool overrides);

// Overrides each kernel that comes later too. The op need not be defined yet.
void watch_for_kernels(const c10::OperatorName &name);

// Intercepts other libraries' kernels, for a capture to record and for shared tensors to follow.
void expose_kernel(const c10::OperatorHandle &op);
void expose_kernels();

// Runs the foreign kernel that `intercept` overrode. Returns false if there is none.
bool run_overridden_kernel(const Operator &op, Arguments args, Results &results);

// Where another library registered its kernel for the device, if one hides the router or lies
// beneath it.
std::optional<std::string> foreign_kernel_on_top(const c10::OperatorHandle &op);
std::optional<std::string> overridden_kernel(const c10::OperatorHandle &op);

}  // namespace graft
