// Chooses how scaled_dot_product_attention runs. Without this hook it would always be unfused.
//
// The backends of sdpa_kernel name CUDA's kernels. Here MATH alone means unfused, and any other
// means the best way that the device has for the call, which may be unfused too.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <torch/csrc/api/include/torch/version.h>

#include "bridge/fallback/parts.h"

namespace graft {
namespace {

using at::SDPBackend;

const graft_op *record_of(const char *name) { return operator_of(op_named(name))->record; }

bool heads_fit(const Tensor &query, const Tensor &key, const Tensor &value, bool enable_gqa) {
  if (query.is_nested() || key.is_nested() || value.is_nested()) return false;
  if (query.dim() != 4 || key.dim() != 4 || value.dim() != 4) return false;
  for (int64_t dim = 0; dim < 3; dim++)
    if (key.sym_size(dim) != value.sym_size(dim)) return false;
  if (query.sym_size(0) != key.sym_size(0) || query.sym_size(3) != key.sym_size(3)) return false;
  if (query.sym_numel() == 0 || key.sym_numel() == 0) return false;
  return enable_gqa ? query.sym_size(1) % key.sym_size(1) == 0
                    : query.sym_size(1) == key.sym_size(1);
}

bool mask_fits(const Tensor &mask, const Tensor &query, const Tensor &key) {
  if (mask.dim() != 2 && mask.dim() != 4) return false;
  for (int64_t dim = -mask.dim(); dim < 0; dim++) {
    const c10::SymInt wanted = dim == -1 ? key.sym_size(2) : query.sym_size(dim);
    if (mask.sym_size(dim) != 1 && mask.sym_size(dim) != wanted) return false;
  }
  return true;
}

// Nothing unless the tensors are DTensors. _distributed/dtensor.py answers, once that class has
// been imported.
std::optional<bool> fits_dtensor_rules(const Tensor &query, const Tensor &key, const Tensor &value,
                                       double dropout_p) {
  static const c10::OperatorHandle request = op_named("graft_attention::fits_dtensor_rules");
  if (!query.key_set().has(c10::DispatchKey::Python) ||
      !request.hasKernelForDispatchKey(c10::DispatchKey::CPU))
    return std::nullopt;
  torch::jit::Stack stack{c10::ivalue::Tuple::create(query, key, value), dropout_p};
  request.callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
  return stack[0].toOptional<bool>();
}

// PyTorch's math backend widens 16-bit inputs, so those go to the ops of parts_attention.cpp. Only
// the efficient op is given -inf where a boolean mask hides, on every PyTorch.
SDPBackend choose_unfused(const Tensor &query, const Tensor &key, const Tensor &value,
                          const MaybeTensor &mask, bool is_causal) {
  if (!fits_narrow_attention(query, key, value)) return SDPBackend::math;
  if (!is_given(mask)) return SDPBackend::cudnn_attention;
  if (is_causal || !mask_fits(*mask, query, key)) return SDPBackend::math;
  // An older shape function of that op's backward knows nothing of shared heads.
  const bool is_traced = query.key_set().has(c10::DispatchKey::Python);
  if (is_traced && TORCH_VERSION_MINOR < 16 && key.sym_size(1) != query.sym_size(1))
    return SDPBackend::math;
  return SDPBackend::efficient_attention;
}

SDPBackend choose(const Tensor &query, const Tensor &key, const Tensor &value,
                  const MaybeTensor &mask, double dropout_p, bool is_causal, bool enable_gqa) {
  const at::Context &context = at::globalContext();
  if (!context.userEnabledFlashSDP() && !context.userEnabledMemEfficientSDP() &&
      !context.userEnabledCuDNNSDP() && !context.userEnabledOverrideableSDP()) {
    TORCH_CHECK(context.userEnabledMathSDP(),
                "No viable backend for scaled_dot_product_attention: all have been turned off");
    return SDPBackend::math;
  }

  if (!heads_fit(query, key, value, enable_gqa)) return SDPBackend::math;
  if (const auto fits = fits_dtensor_rules(query, key, value, dropout_p)) {
    if (!*fits || at::toOpMathType(query.scalar_type()) != at::kFloat ||
        (is_causal && is_given(mask)))
      return SDPBackend::math;
    // Only the efficient op has a gradient for the mask, but its logsumexp is padded, which context
    // parallelism cannot take.
    return is_given(mask) ? SDPBackend::efficient_attention : SDPBackend::cudnn_attention;
  }

  const Attention best = best_attention();
  if (best == Attention::kUnfused || (is_given(mask) && mask->requires_grad()) ||
      !fits_fused_attention(query, key, value, mask, dropout_p, enable_gqa))
    return choose_unfused(query, key, value, mask, is_causal);
  // On any device but CUDA, "flash" means the CPU's fused op.
  return best == Attention::kPlugins ? SDPBackend::overrideable : SDPBackend::flash_attention;
}

int64_t choose_attention(const Tensor &query, const Tensor &key, const Tensor &value,
                         const MaybeTensor &mask, double dropout_p, bool is_causal,
                         std::optional<double>, bool enable_gqa) {
  return static_cast<int64_t>(choose(query, key, value, mask, dropout_p, is_causal, enable_gqa));
}

}  // namespace

bool fits_fused_attention(const Tensor &query, const Tensor &key, const Tensor &value,
                          const MaybeTensor &mask, double dropout_p, bool enable_gqa) {
  const at::ScalarType dtype = query.scalar_type();
  if (dtype != at::kFloat && dtype != at::kDouble && dtype != at::kHalf && dtype != at::kBFloat16)
    return false;
  if (dropout_p != 0 || !heads_fit(query, key, value, enable_gqa)) return false;
  if (value.sym_size(3) != query.sym_size(3)) return false;
  for (const Tensor *tensor : {&query, &key, &value})
    if (tensor->sym_stride(3) != 1) return false;
  return !is_given(mask) || mask_fits(*mask, query, key);
}

Attention best_attention() {
  static const graft_op *const plugins =
      record_of("aten::_scaled_dot_product_fused_attention_overrideable");
  static const graft_op *const cpus =
      record_of("aten::_scaled_dot_product_flash_attention_for_cpu");
  if (graft_op_has_kernels(plugins)) return Attention::kPlugins;
  // Unfused, it runs on a device that has programs.
  const bool has_programs = graft_backend_tables(backend)->programs.version;
  return has_programs && !graft_op_has_kernels(cpus) ? Attention::kUnfused : Attention::kCpus;
}

bool fits_narrow_attention(const Tensor &query, const Tensor &key, const Tensor &value) {
  static const graft_op *const lowered = record_of("graft::_attention");
  const at::ScalarType dtype = query.scalar_type();
  if ((dtype != at::kHalf && dtype != at::kBFloat16) || !graft_op_has_kernels(lowered))
    return false;
  for (const Tensor *tensor : {&query, &key, &value})
    if (tensor->scalar_type() != dtype || tensor->sym_numel() == 0) return false;
  const graft_device *device = device_at(resolve_index(query.device().index()));
  return graft_programs_narrow_dtypes(device) & GRAFT_DTYPE_BIT(dtype_of(dtype));
}

void install_attention() {
  permanent_fragment("graft").def(GRAFT_ATTENTION_SCHEMA).def(GRAFT_ATTENTION_BACKWARD_SCHEMA);
  permanent_fragment("graft_attention")
      .def("fits_dtensor_rules(Any inputs, float dropout_p) -> bool?");
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
  permanent_library("aten", c10::DispatchKey::PrivateUse1)
      .impl("_fused_sdp_choice", TORCH_FN(choose_attention));
}

}  // namespace graft
