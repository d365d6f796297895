// Autocast, by CUDA's lists of ops. Boxed kernels, as a template for each op is slow to compile.
#include <ATen/autocast_mode.h>

#include "bridge/dispatch/nested_calls.h"

namespace graft {
namespace {

using torch::jit::Stack;

constexpr auto kAutocastKey = c10::DispatchKey::AutocastPrivateUse1;

Stack::iterator first_arg(const c10::OperatorHandle &op, Stack &stack) {
  return stack.end() - static_cast<ptrdiff_t>(op.schema().arguments().size());
}

void call_as(at::ScalarType dtype, const c10::OperatorHandle &op, Stack &stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(kAutocastKey);
  for (auto arg = first_arg(op, stack); arg != stack.end(); ++arg)
    *arg = map_tensors(*arg, [&](const at::Tensor &tensor) {
      return at::autocast::cached_cast(dtype, tensor, kDeviceType);
    });
  op.callBoxed(stack);
}

void in_low_precision(const c10::OperatorHandle &op, Stack *stack) {
  call_as(at::autocast::get_autocast_dtype(kDeviceType), op, *stack);
}

void in_float32(const c10::OperatorHandle &op, Stack *stack) { call_as(at::kFloat, op, *stack); }

void in_widest_dtype(const c10::OperatorHandle &op, Stack *stack) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kDeviceType);
  for (const c10::IValue &arg : arguments_of(op, *stack))
    for_each_tensor(arg, [&](const at::Tensor &tensor) {
      widest = at::autocast::prioritize(widest, tensor, kDeviceType);
    });
  call_as(widest, op, *stack);
}

// For ops with a dtype argument, which the caller may have set already.
void with_float32_result(const c10::OperatorHandle &op, Stack *stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(kAutocastKey);
  const auto args = first_arg(op, *stack);
  c10::IValue &dtype = args[op.schema().argumentIndexWithName("dtype").value()];
  if (dtype.isNone() && at::autocast::is_eligible(args[0].toTensor(), kDeviceType))
    dtype = at::kFloat;
  op.callBoxed(stack);
}

void refuse_unsafe(const c10::OperatorHandle &, Stack *) {
  TORCH_CHECK(false,
              "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to "
              "autocast; use binary_cross_entropy_with_logits or BCEWithLogitsLoss");
}

template <c10::BoxedKernel::BoxedKernelFunction *kernel>
void add(torch::Library &ops, const std::string &name, const std::string &overload) {
  ops.impl((overload.empty() ? name : name + "." + overload).c_str(),
           torch::CppFunction::makeFromBoxedFunction<kernel>());
}

}  // namespace

void install_autocast() {
  permanent_library("_", kAutocastKey).fallback(torch::CppFunction::makeFallthrough());
  torch::Library &ops = permanent_library("aten", kAutocastKey);
#define GRAFT_LOW(name, ...) add<in_low_precision>(ops, #name, #__VA_ARGS__);
#define GRAFT_FLOAT32(name, ...) add<in_float32>(ops, #name, #__VA_ARGS__);
#define GRAFT_RESULT(name, ...) add<with_float32_result>(ops, #name, #__VA_ARGS__);
#define GRAFT_WIDEST(name, ...) add<in_widest_dtype>(ops, #name, #__VA_ARGS__);
#define GRAFT_NORM(function, full_name, ...) add<in_float32>(ops, full_name, "");
  AT_FORALL_LOWER_PRECISION_FP(GRAFT_LOW)
  AT_FORALL_FP32(GRAFT_FLOAT32)
  AT_FORALL_FP32_SET_OPT_DTYPE(GRAFT_RESULT)
  AT_FORALL_PROMOTE(GRAFT_WIDEST)
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(GRAFT_NORM)
  // PyTorch lets only CUDA transform 16-bit numbers.
  for (const char *transform : {"fft", "ifft", "rfft", "irfft", "hfft", "ihfft"})
    for (const char *dimensions : {"", "2", "n"})
      add<in_float32>(ops, c10::str("fft_", transform, dimensions), "");
  add<in_float32>(ops, "stft", "");
  add<in_float32>(ops, "stft", "center");
  // CUDA registers it apart from the lists. Older PyTorch lacks the op.
  if (find_op("aten::linalg_matrix_sqrth")) add<in_float32>(ops, "linalg_matrix_sqrth", "");
  add<refuse_unsafe>(ops, "binary_cross_entropy", "");
}

}  // namespace graft
