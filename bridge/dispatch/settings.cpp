// PyTorch's switches: deterministic mode, and the precision of float32 products.
#include <ATen/Context.h>

#include <string_view>
#include <unordered_map>

#include "bridge/dispatch/call.h"
#include "bridge/dispatch/settings.h"

namespace graft {
namespace {

const c10::IValue &argument(const c10::FunctionSchema &schema, Arguments args, const char *name) {
  return args[schema.argumentIndexWithName(name).value()];
}

bool reduces_by(const c10::FunctionSchema &schema, Arguments args, const char *text) {
  const auto index = schema.argumentIndexWithName("reduce");
  return index && args[*index].toStringRef() == text;
}

bool takes_maxima(const c10::FunctionSchema &schema, Arguments args) {
  constexpr int64_t kMaxMode = 2;
  return argument(schema, args, "mode").toInt() == kMaxMode;
}

// The one getter for all devices raises once a program has used both of PyTorch's interfaces.
graft_precision precision_of(Products products) {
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

bool is_convolution(const c10::OperatorName &name) {
  return name.name.find("convolution") != std::string::npos;
}

const graft_settings *current_settings(Products products) {
  return graft_settings_get(
      at::globalContext().deterministicAlgorithms(),
      products.are_possible ? precision_of(products) : GRAFT_PRECISION_HIGHEST);
}

// These are the calls that raise on CUDA, so that a program means the same on every accelerator.
// It leaves out those that torch.nn.functional avoids in deterministic mode.
Nondeterminism find_nondeterminism(const c10::OperatorName &name) {
  using Schema = const c10::FunctionSchema &;
  constexpr Nondeterminism kAlways = [](Schema, Arguments) { return true; };
  static const auto *const tests = new std::unordered_map<std::string_view, Nondeterminism>{
      {"aten::_adaptive_avg_pool2d_backward", kAlways},
      {"aten::_adaptive_avg_pool3d_backward", kAlways},
      {"aten::_embedding_bag_backward", takes_maxima},
      {"aten::_embedding_bag_dense_backward", takes_maxima},
      {"aten::_upsample_bicubic2d_aa_backward", kAlways},
      {"aten::_upsample_bilinear2d_aa_backward", kAlways},
      {"aten::adaptive_avg_pool3d_backward", kAlways},
      {"aten::adaptive_max_pool2d_backward", kAlways},
      {"aten::avg_pool3d_backward", kAlways},
      {"aten::bincount",
       [](Schema schema, Arguments args) {
         const c10::IValue &weights = argument(schema, args, "weights");
         return weights.isTensor() && weights.toTensor().defined();
       }},
      {"aten::fractional_max_pool2d_backward", kAlways},
      {"aten::fractional_max_pool3d_backward", kAlways},
      {"aten::grid_sampler_2d_backward", kAlways},
      {"aten::grid_sampler_3d_backward", kAlways},
      {"aten::histc",
       [](Schema, Arguments args) { return args[0].toTensor().is_floating_point(); }},
      {"aten::index_reduce", kAlways},
      {"aten::max_unpool2d", kAlways},
      {"aten::max_unpool3d", kAlways},
      {"aten::nll_loss2d_forward",
       [](Schema schema, Arguments args) {
         return argument(schema, args, "reduction").toInt() != 0;
       }},
      {"aten::put", kAlways},
      {"aten::reflection_pad1d_backward", kAlways},
      {"aten::reflection_pad3d_backward", kAlways},
      {"aten::scatter",
       [](Schema schema, Arguments args) {
         return reduces_by(schema, args, "multiply") && schema.argumentIndexWithName("src");
       }},
      {"aten::scatter_reduce",
       [](Schema schema, Arguments args) { return reduces_by(schema, args, "prod"); }},
      {"aten::upsample_linear1d_backward", kAlways},
  };
  std::string_view functional = name.name;
  if (functional.back() == '_') functional.remove_suffix(1);
  const auto found = tests->find(functional);
  return found == tests->end() ? nullptr : found->second;
}

void alert_if_deterministic(const c10::OperatorHandle &op) {
  if (!at::globalContext().deterministicAlgorithms()) return;
  at::globalContext().alertNotDeterministic(
      c10::str(op.operator_name().name, " on ", graft_backend_name(backend)));
}

}  // namespace graft
