// Brings an op's calls to the router, also past another library's kernel.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

void register_for_good(const c10::OperatorName &name, c10::KernelFunction kernel);

// While it lives, PyTorch does not warn that a kernel lies over another.
class QuietOverride final : c10::WarningHandler {
  void process(const c10::Warning &) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// Has the op's calls come to the router. Only a rule gets ahead of another library's kernel.
void intercept(const c10::OperatorHandle &op, bool is_for_rule);

// Intercepts other libraries' kernels, so that a capture records them and not just their ops.
void expose_kernel_to_capture(const c10::OperatorHandle &op);
void expose_kernels_to_capture();

// After a library has registered a kernel, or any number: gets the rules ahead of it again.
void override_new_kernel(const c10::OperatorHandle &op);
void override_new_kernels();

// Runs the kernel that `intercept` got ahead of. Returns false if there is none.
bool run_overridden_kernel(const Operator &op, Arguments args, Results &results);

// Where another library registered its kernel for the device, if one hides the router or lies
// beneath it.
std::optional<std::string> foreign_kernel_on_top(const c10::OperatorHandle &op);
std::optional<std::string> overridden_kernel(const c10::OperatorHandle &op);

}  // namespace graft
