// The router, as kernels of PyTorch's dispatcher.
#include <array>
#include <atomic>
#include <memory>

#include "bridge/dispatch/router.h"

namespace graft {
namespace {

using at::Tensor;

void route_boxed(const Operator &op, torch::jit::Stack &stack) {
  run_boxed(op, stack, [&](Arguments args, Results &results) { route(op, args, results); });
}

// ATen's ops are never deregistered, so each kernel can keep a pointer to its Operator.
class AtenKernel : public c10::OperatorKernel {
 public:
  explicit AtenKernel(c10::OperatorHandle handle) : handle_(std::move(handle)) {}

 protected:
  const Operator &op() {
    const Operator *op = op_.load(std::memory_order_acquire);
    if (!op) op_ = op = operator_of(handle_).get();
    return *op;
  }

 private:
  c10::OperatorHandle handle_;
  std::atomic<const Operator *> op_{nullptr};
};

struct BoxedKernel final : AtenKernel {
  using AtenKernel::AtenKernel;

  void operator()(const c10::OperatorHandle &, c10::DispatchKeySet, torch::jit::Stack *stack) {
    route_boxed(op(), *stack);
  }
};

// Arguments as values that hold no reference to a tensor.
template <size_t count>
struct Borrowed {
  std::array<c10::IValue, count> values;

  ~Borrowed() {
    for (c10::IValue &value : values)
      if (value.isTensor()) value.toTensor().unsafeReleaseTensorImpl();
  }
};

c10::IValue borrow(const c10::Scalar &scalar) {
  if (scalar.type() != at::kLong || scalar.isSymbolic()) return scalar;
  return *static_cast<const int64_t *>(scalar.data_ptr());
}

c10::IValue borrow(const Tensor &tensor) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return Tensor(Pointer::reclaim(tensor.unsafeGetTensorImpl()));
}

// PyTorch's boxing costs more than a small op, so the commonest signatures go around it.
template <typename Result, typename Self, typename... Rest>
struct UnboxedKernel final : AtenKernel {
  using AtenKernel::AtenKernel;

  [[gnu::flatten]] Result operator()(Self self, const Rest &...rest) {
    const Borrowed<1 + sizeof...(Rest)> args{{borrow(self), borrow(rest)...}};
    Results results;
    route(op(), args.values, results);
    if constexpr (std::is_reference_v<Result>)
      return self;
    else
      return std::move(results[0]).toTensor();
  }
};

template <typename Kernel>
c10::KernelFunction unboxed(const c10::OperatorHandle &op) {
  return c10::KernelFunction::makeFromUnboxedFunctor<false, Kernel>(std::make_unique<Kernel>(op));
}

template <typename... Rest>
c10::KernelFunction unboxed_kernel(const c10::OperatorHandle &op) {
  return op.schema().is_mutable() ? unboxed<UnboxedKernel<Tensor &, Tensor &, Rest...>>(op)
                                  : unboxed<UnboxedKernel<Tensor, const Tensor &, Rest...>>(op);
}

// A letter for each argument and result: T for a tensor, W for one that is written, S for a Scalar.
std::string signature_of(const c10::FunctionSchema &schema) {
  const auto letter = [](const c10::Argument &value) {
    if (value.type()->kind() == c10::TypeKind::NumberType) return 'S';
    if (value.type()->kind() != c10::TypeKind::TensorType) return '?';
    if (!value.alias_info()) return 'T';
    return value.alias_info()->isWrite() && !value.is_out() ? 'W' : '?';
  };
  std::string signature;
  for (const c10::Argument &value : schema.returns()) signature += letter(value);
  signature += '=';
  for (const c10::Argument &value : schema.arguments()) signature += letter(value);
  return signature;
}

}  // namespace

c10::KernelFunction kernel_for(const c10::OperatorHandle &op) {
  const std::string signature = signature_of(op.schema());
  const bool starts_well = !signature.compare(0, 3, "T=T") || !signature.compare(0, 3, "W=W");
  const std::string rest = starts_well ? signature.substr(3) : "?";
  if (rest.empty()) return unboxed_kernel<>(op);
  if (rest == "T") return unboxed_kernel<Tensor>(op);
  if (rest == "S") return unboxed_kernel<c10::Scalar>(op);
  if (rest == "TS") return unboxed_kernel<Tensor, c10::Scalar>(op);
  return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<BoxedKernel>(op));
}

void route_any(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  route_boxed(*operator_of(op), *stack);
}

}  // namespace graft
