// Sends an op on sparse tensors to the CPU's kernel if that is portable, and else to _sparse/.
#include <ATen/native/DispatchStub.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/utils/torch_dispatch_mode.h>

#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/nested_calls.h"

namespace at::native {
using flatten_indices_fn = Tensor (*)(const Tensor &, IntArrayRef);
DECLARE_DISPATCH(flatten_indices_fn, flatten_indices_stub)  // Its header is not installed.
}  // namespace at::native

namespace graft {
namespace {

using c10::DispatchKey;

constexpr auto kPythonKey = DispatchKey::SparsePrivateUse2;  // No tensor has it.

template <DispatchKey key>
void run_sparse(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  const c10::OptionalDeviceGuard guard(device_among(arguments_of(op, *stack)));
  const auto exact = without_autocast();
  // Under a mode that is turned off, PyTorch could not find a kernel that Python has for all ops.
  const torch::torch_dispatch_mode::StashTorchDispatchStackGuard no_modes;
  op.callBoxedForDispatchKey(key, *stack);
}

template <DispatchKey cpu_key>
void register_sparse(const c10::OperatorHandle &op, DispatchKey key) {
  if (!op.hasKernelForDispatchKey(cpu_key)) return;
  const auto kernel = graft_op_has_portable_sparse_kernel(c10::toString(op.operator_name()).c_str())
                          ? c10::KernelFunction::makeFromBoxedFunction<run_sparse<cpu_key>>()
                          : c10::KernelFunction::makeFromBoxedFunction<run_sparse<kPythonKey>>();
  register_for_good(op.operator_name(), kernel, key);
}

at::Tensor flatten_indices(const at::Tensor &indices, c10::IntArrayRef sizes) {
  torch::jit::Stack stack{indices, sizes.slice(0, indices.size(0))};
  run_sparse<kPythonKey>(op_named("graft_sparse::flatten"), &stack);
  return stack[0].toTensor();
}

}  // namespace

void install_sparse() {
  at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(flatten_indices);
  for (const c10::OperatorName &name : c10::Dispatcher::singleton().getAllOpNames())
    if (const auto op = c10::Dispatcher::singleton().findSchema(name)) {
      register_sparse<DispatchKey::SparseCPU>(*op, DispatchKey::SparsePrivateUse1);
      register_sparse<DispatchKey::SparseCsrCPU>(*op, DispatchKey::SparseCsrPrivateUse1);
    }
}

}  // namespace graft
