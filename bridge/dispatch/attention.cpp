// Tells scaled_dot_product_attention which op to call. The backends of sdpa_kernel name CUDA's
// kernels. Here MATH alone means unfused, and any other means the device's best way for the call.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include "bridge/dispatch/call.h"

namespace graft {
namespace {

using at::SDPBackend;
using at::Tensor;
using c10::DispatchKey;

// PyTorch's decomposition broadcasts the other calls, or says what is wrong with them.
bool fit_together(const Tensor &query, const Tensor &key, const Tensor &value, const Tensor &mask,
                  bool enable_gqa) {
  for (const Tensor *each : {&query, &key, &value})
    if (each->is_nested() || each->dim() != 4 || each->sym_numel() == 0) return false;
  for (int64_t dim = 0; dim < 3; dim++)
    if (key.sym_size(dim) != value.sym_size(dim)) return false;
  if (query.sym_size(0) != key.sym_size(0) || query.sym_size(3) != key.sym_size(3)) return false;
  if (mask.defined() && (mask.dim() < 2 || mask.dim() > 4)) return false;
  for (int64_t dim = mask.defined() ? -mask.dim() : 0; dim < 0; dim++)
    if (mask.sym_size(dim) != 1 &&
        mask.sym_size(dim) != (dim == -1 ? key.sym_size(2) : query.sym_size(dim)))
      return false;
  return query.is_floating_point() && query.itemsize() > 1 &&
         (enable_gqa ? query.sym_size(1) % key.sym_size(1) == 0
                     : query.sym_size(1) == key.sym_size(1));
}

bool is_transformed(const Tensor &tensor) {
  const c10::DispatchKeySet wrappers(
      {DispatchKey::FuncTorchGradWrapper, DispatchKey::FuncTorchBatched});
  return tensor.defined() && (tensor.key_set().has_any(wrappers) || tensor._fw_grad(0).defined());
}

// Nothing unless the tensors are DTensors, for which _distributed/dtensor.py answers.
std::optional<int64_t> choose_for_dtensors(Arguments inputs, double dropout_p, bool is_causal) {
  static const c10::OperatorHandle request = op_named("graft_attention::choose_for_dtensors");
  if (!request.hasKernelForDispatchKey(DispatchKey::CPU)) return std::nullopt;
  c10::impl::GenericList list(c10::AnyType::get());  // A tuple's type would fix dynamic sizes.
  for (const c10::IValue &input : inputs) list.push_back(input);
  torch::jit::Stack stack{list, dropout_p, is_causal};
  request.callBoxedForDispatchKey(DispatchKey::CPU, stack);
  return stack[0].toOptional<int64_t>();
}

int64_t choose(const Tensor &query, const Tensor &key, const Tensor &value,
               const std::optional<Tensor> &maybe_mask, double dropout_p, bool is_causal,
               std::optional<double>, bool enable_gqa) {
  const at::Context &context = at::globalContext();
  const bool may_fuse = context.userEnabledFlashSDP() || context.userEnabledMemEfficientSDP() ||
                        context.userEnabledCuDNNSDP() || context.userEnabledOverrideableSDP();
  TORCH_CHECK(may_fuse || context.userEnabledMathSDP(),
              "No viable backend for scaled_dot_product_attention: all have been turned off");
  const Tensor mask = maybe_mask.value_or(Tensor());
  if (!may_fuse || !(dropout_p >= 0 && dropout_p <= 1) ||
      !fit_together(query, key, value, mask, enable_gqa))
    return static_cast<int64_t>(SDPBackend::math);
  if (query.key_set().has(DispatchKey::Python))
    if (const auto chosen =
            choose_for_dtensors({query, key, value, maybe_mask}, dropout_p, is_causal))
      return *chosen;

  graft_attention_call call{dtype_of(query.scalar_type()), dropout_p == 0, is_transformed(mask)};
  call.is_plain &= !mask.defined() || (mask.dim() != 3 && !mask.requires_grad());
  for (const Tensor *each : {&query, &key, &value}) {
    call.is_plain =
        call.is_plain && each->sym_stride(3) == 1 && each->sym_size(3) == query.sym_size(3);
    call.is_transformed |= is_transformed(*each);
  }
  static const graft_op *const overrideable =
      record_of(op_named("aten::_scaled_dot_product_fused_attention_overrideable"));
  static const graft_op *const for_cpu =
      record_of(op_named("aten::_scaled_dot_product_flash_attention_for_cpu"));
  // By graft_attention_op. On any device but CUDA, "flash" means the CPU's fused op.
  constexpr SDPBackend kBackends[] = {SDPBackend::math, SDPBackend::overrideable,
                                      SDPBackend::flash_attention};
  return static_cast<int64_t>(kBackends[graft_attention_choose(overrideable, for_cpu, call)]);
}

// The backward op has no derivative, so for a second derivative Python runs it as other ops.
void differentiate(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                   torch::jit::Stack *stack) {
  bool is_differentiated = false;
  for (const c10::IValue &arg : torch::jit::last(*stack, op.schema().arguments().size()))
    for_each_tensor(arg, [&](const Tensor &tensor) {
      is_differentiated |=
          (at::GradMode::is_enabled() && tensor.requires_grad()) || is_transformed(tensor);
    });
  if (is_differentiated) return op.callBoxedForDispatchKey(kAutogradKey, *stack);
  const at::AutoDispatchBelowADInplaceOrView below;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

}  // namespace

void install_attention() {
  permanent_fragment("graft_attention")
      .def("choose_for_dtensors(Any inputs, float dropout_p, bool is_causal) -> int?");
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose);
  permanent_library("aten", DispatchKey::PrivateUse1).impl("_fused_sdp_choice", TORCH_FN(choose));
  permanent_library("aten", DispatchKey::AutogradPrivateUse1)
      .impl("_scaled_dot_product_fused_attention_overrideable_backward",
            torch::CppFunction::makeFromBoxedFunction<differentiate>());
}

}  // namespace graft
