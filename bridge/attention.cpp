// Chooses how scaled_dot_product_attention runs. Without this hook it would always be unfused.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>

#include "call.h"

namespace graft {
namespace {

const graft_op *record_of(const char *name) { return operator_of(op_named(name))->record; }

// Follows the CPU's choice, which reads only metadata, so that a kernel that declines a call leaves
// one that the CPU's fused op can finish. On any device but CUDA, "flash" means that op.
int64_t choose_attention(const at::Tensor &query, const at::Tensor &key, const at::Tensor &value,
                         const std::optional<at::Tensor> &mask, double dropout_p, bool is_causal,
                         std::optional<double> scale, bool enable_gqa) {
  static const graft_op *const fused =
      record_of("aten::_scaled_dot_product_fused_attention_overrideable");
  static const graft_op *const fused_for_cpu =
      record_of("aten::_scaled_dot_product_flash_attention_for_cpu");
  const int64_t choice = at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout_p,
                                                           is_causal, scale, enable_gqa);
  const bool is_claimed = choice == static_cast<int64_t>(at::SDPBackend::flash_attention) &&
                          graft_op_has_kernels(fused) &&
                          at::globalContext().userEnabledOverrideableSDP();
  if (is_claimed) return static_cast<int64_t>(at::SDPBackend::overrideable);
  // Unfused, it runs on a device that has programs.
  const bool has_programs = graft_backend_tables(backend)->programs.version;
  return has_programs && !graft_op_has_kernels(fused_for_cpu) &&
                 at::globalContext().userEnabledMathSDP()
             ? static_cast<int64_t>(at::SDPBackend::math)
             : choice;
}

}  // namespace

void install_attention() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
  permanent_library("aten", c10::DispatchKey::PrivateUse1)
      .impl("_fused_sdp_choice", TORCH_FN(choose_attention));
}

}  // namespace graft
