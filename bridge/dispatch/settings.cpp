// PyTorch's switches: deterministic mode, and the precision of float32 products.
#include <ATen/Context.h>

#include "bridge/frontend.h"

namespace graft {
namespace {

// PyTorch's generic getter raises once a program has mixed its old and new precision APIs.
graft_precision precision_of(graft_products products) {
  using at::Float32Backend, at::Float32Op, at::Float32Precision;
  const at::Context &context = at::globalContext();
  const auto allows_tf32 = [&](Float32Op op) {
    return context.float32Precision(Float32Backend::CUDA, op) == Float32Precision::TF32;
  };
  if (!allows_tf32(Float32Op::MATMUL) || (products.in_convolution && !allows_tf32(Float32Op::CONV)))
    return GRAFT_PRECISION_HIGHEST;
  // PyTorch lets neither of these be rounded to bfloat16. TensorFloat-32 holds a widened float16.
  if (products.in_convolution || products.of_float16) return GRAFT_PRECISION_HIGH;
  return context.float32Precision(Float32Backend::MKLDNN, Float32Op::MATMUL) ==
                 Float32Precision::BF16
             ? GRAFT_PRECISION_MEDIUM
             : GRAFT_PRECISION_HIGH;
}

}  // namespace

const graft_settings *current_settings(graft_products products) {
  return graft_settings_get(
      at::globalContext().deterministicAlgorithms(),
      products.are_possible ? precision_of(products) : GRAFT_PRECISION_HIGHEST);
}

graft_status alert_if_deterministic(const graft_op *op) noexcept {
  if (!at::globalContext().deterministicAlgorithms()) return nullptr;
  return guarded([&]() -> graft_status {
    const std::string_view name = graft_op_name(op);
    at::globalContext().alertNotDeterministic(
        c10::str(name.substr(0, name.find('.')), " on ", graft_backend_name(backend)));
    return nullptr;
  });
}

}  // namespace graft
