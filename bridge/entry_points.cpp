// Registers the router with PyTorch's dispatcher, for every op.
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "call.h"
#include "registration.h"

namespace graft {
namespace {

using at::Tensor;
using c10::DispatchKey;

// The ops of other libraries come and go, so they are looked up at each call.
class Operators final : public c10::OpRegistrationListener {
 public:
  std::shared_ptr<const Operator> get(const c10::OperatorHandle &op) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = known_.find(op); found != known_.end()) return found->second;
    }
    auto made = std::make_shared<const Operator>(op);
    const std::lock_guard lock(mutex_);
    return known_.emplace(op, std::move(made)).first->second;
  }

  void onOperatorRegistered(const c10::OperatorHandle &) override {}

  void onOperatorDeregistered(const c10::OperatorHandle &op) override {
    const std::lock_guard lock(mutex_);
    known_.erase(op);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<c10::OperatorHandle, std::shared_ptr<const Operator>> known_;
};

Operators *operators;

void route_boxed(const Operator &op, torch::jit::Stack &stack) {
  run_boxed(op, stack, [&](Arguments args, Results &results) { route(op, args, results); });
}

// PyTorch's own ops stay, so each keeps its Operator at hand.
class AtenKernel : public c10::OperatorKernel {
 public:
  explicit AtenKernel(c10::OperatorHandle handle) : handle_(std::move(handle)) {}

 protected:
  const Operator &op() {
    const Operator *op = op_.load(std::memory_order_acquire);
    if (!op) op_ = op = operators->get(handle_).get();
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

c10::IValue borrow(const c10::Scalar &scalar) { return scalar; }

c10::IValue borrow(const Tensor &tensor) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return Tensor(Pointer::reclaim(tensor.unsafeGetTensorImpl()));
}

// PyTorch's boxing costs more than a small op, so the commonest signatures go around it.
template <typename Result, typename Self, typename... Rest>
struct UnboxedKernel final : AtenKernel {
  using AtenKernel::AtenKernel;

  Result operator()(Self self, const Rest &...rest) {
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

// The ops that had a kernel of the bridge's before the router was installed.
auto &implemented_ops = *new std::unordered_set<c10::OperatorName>;

const char *row_refusal(const graft_row *row) noexcept {
  const char *refusal = "PyTorch cannot read the name of its op";
  graft_status_free(guarded([&]() -> graft_status {
    const c10::OperatorName name = torch::jit::parseName(row->schema.full_name);
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    refusal = op ? kernel_refusal(*op) : nullptr;
    if (!refusal && implemented_ops.count(name)) refusal = "Graft implements the op itself";
    if (name.name == "aten::convolution_overrideable" ||
        name.name == "aten::convolution_backward_overrideable")
      refusal = "it is never called; write aten::convolution and aten::convolution_backward";
    return nullptr;
  }));
  return refusal;
}

// The names, without overloads, under which these rows may be called.
std::unordered_set<std::string> names_served(size_t first_index, size_t count) {
  std::unordered_set<std::string> names;
  for (size_t i = first_index; i < first_index + count; i++) {
    const graft_row *row = graft_kernel_table_row(backend, i);
    const std::string name(row->schema.full_name, row->schema.name_length);
    if (!row->refusal) names.insert({name, name + "_"});
  }
  names.erase("aten::copy_");  // The copy planner calls these rows.
  return names;
}

// Its library may not be loaded yet, and may bring a composite kernel that hides a fallback.
void reserve_foreign_op(const graft_row *row) {
  static std::mutex mutex;
  static auto &reserved = *new std::unordered_set<c10::OperatorName>;
  const c10::OperatorName name = torch::jit::parseName(row->schema.full_name);
  const std::lock_guard lock(mutex);
  if (!is_aten(name) && reserved.insert(name).second)
    register_for_good(name, c10::KernelFunction::makeFromBoxedFunction<route_any>());
}

bool is_view(const c10::FunctionSchema &schema) {
  return std::any_of(schema.returns().begin(), schema.returns().end(), [](const auto &result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  });
}

void intercept_rows(size_t first_index, size_t count) {
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  for (size_t i = first_index; i < first_index + count; i++) {
    const graft_row *row = graft_kernel_table_row(backend, i);
    // Whoever loads an add-on is told by the loader.
    if (row->refusal && !row->source.owner) {
      TORCH_WARN(graft_backend_name(backend), "'s kernel for ", row->schema.full_name,
                 " is refused: ", row->refusal);
    }
    if (!row->refusal && !dispatcher.findSchema(torch::jit::parseName(row->schema.full_name)))
      reserve_foreign_op(row);
  }
  const auto names = names_served(first_index, count);
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    const auto op = names.count(name.name) ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || kernel_refusal(*op) || is_view(op->schema()) || implemented_ops.count(name))
      continue;
    // Rows share a name with overloads that they do not serve.
    const uint32_t state = graft_op_state(operator_of(*op)->record);
    if (state & GRAFT_OP_HAS_KERNELS) intercept(*op, state & GRAFT_OP_HAS_RULE_ROWS);
  }
  if (names.count("aten::_scaled_dot_product_fused_attention_overrideable")) {
    const QuietOverride quiet;
    install_attention();  // It looks at the rows anew.
  }
}

void on_rows_added(size_t first_index, size_t count) noexcept {
  graft_status_free(guarded([&]() -> graft_status {
    try {
      intercept_rows(first_index, count);
    } catch (const c10::Error &error) {
      TORCH_WARN("some added kernels will not be called: ", error.msg());
    }
    return nullptr;
  }));
}

constexpr graft_row_watcher kRowWatcher = {row_refusal, on_rows_added};

}  // namespace

std::shared_ptr<const Operator> operator_of(const c10::OperatorHandle &op) {
  return operators->get(op);
}

void route_any(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  route_boxed(*operators->get(op), *stack);
}

void register_for_good(const c10::OperatorName &name, c10::KernelFunction kernel) {
  new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerImpl(
      name, DispatchKey::PrivateUse1, std::move(kernel), std::nullopt, nullptr, kBridgeName));
}

void install_router() {
  auto listener = std::make_unique<Operators>();
  operators = listener.get();
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  new c10::RegistrationHandleRAII(dispatcher.addRegistrationListener(std::move(listener)));
  permanent_library("_", DispatchKey::PrivateUse1)
      .fallback(torch::CppFunction::makeFromBoxedFunction<route_any>());

  std::vector<c10::OperatorHandle> left;
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    const auto op = is_aten(name) ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->hasKernelForDispatchKey(DispatchKey::PrivateUse1))
      implemented_ops.insert(name);
    else if (op && !kernel_refusal(*op))
      left.push_back(*op);
  }

  const size_t row_count = graft_kernel_table_size(backend);
  for (size_t i = 0; i < row_count; i++) {
    const graft_row *row = graft_kernel_table_row(backend, i);
    if (const char *refusal = row_refusal(row)) graft_kernel_table_refuse(backend, i, refusal);
    if (!row->refusal) reserve_foreign_op(row);
  }
  graft_kernel_table_watch(backend, &kRowWatcher);

  // A composite kernel would hide an op from that fallback, so each op is registered by name too.
  const auto row_names = names_served(0, row_count);
  for (const c10::OperatorHandle &op : left) {
    const c10::OperatorName &name = op.operator_name();
    if (computes_on_host(op) || find_parts(name) ||
        (row_names.count(name.name) && !is_view(op.schema())))
      register_for_good(name, kernel_for(op));
  }
}

}  // namespace graft
