// Asks PyTorch for the geometry of an op's results, without computing them.
#include <ATen/EmptyTensor.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "call.h"
#include "frontend.h"

namespace graft {
namespace {

using c10::DispatchKey;

// The name of the structured op whose shape rule this thread is running.
thread_local const std::string *running_rule = nullptr;

// Their composite kernel is the CPU's own C++ shape rule, followed by a call of their out= form.
bool is_structured(const c10::OperatorHandle &op) {
  return is_aten(op.operator_name()) && op.hasKernelForDispatchKey(DispatchKey::CPU) &&
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

void run_structured_rule(const c10::OperatorHandle &op, torch::jit::Stack &stack) {
  const auto restore = c10::make_scope_exit([outer = running_rule] { running_rule = outer; });
  running_rule = &op.operator_name().name;
  op.callBoxedForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional, stack);
}

// The last resort: most of these are Python, slow, and check less than the CPU does.
void run_meta_kernel(const c10::OperatorHandle &op, torch::jit::Stack &stack) {
  for (c10::IValue &arg : stack) {
    if (arg.isDevice()) arg = c10::Device(at::kMeta);
    if (arg.isGenerator()) arg = {};
    arg = map_tensors(arg, [](const at::Tensor &tensor) -> at::Tensor {
      if (tensor.is_cpu() && !tensor.dim()) return tensor;
      return at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
    });
  }
  const c10::KernelFunction *parts = find_parts(op.operator_name());
  if (parts && !op.hasKernelForDispatchKey(DispatchKey::Meta))
    parts->callBoxed(op, {}, &stack);
  else
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::Meta), &stack);
}

const int64_t *keep(c10::IntArrayRef numbers, graft_arena *arena) {
  auto *kept = arena_new<int64_t>(arena, numbers.size());
  std::copy(numbers.begin(), numbers.end(), kept);
  return kept;
}

graft_value describe(const c10::IValue &result, const graft_device *device, graft_arena *arena) {
  graft_value value{};
  if (result.isTensor() && result.toTensor().defined()) {
    const at::Tensor &tensor = result.toTensor();
    check_dtype(device, tensor.scalar_type());
    auto *view = arena_new<graft_view>(arena, 1);
    *view = geometry_of(tensor);
    view->tensor.sizes = keep(tensor.sizes(), arena);
    view->tensor.strides = keep(tensor.strides(), arena);
    view->is_conjugated = view->is_negated = false;
    value.kind = GRAFT_KIND_TENSOR;
    value.tensor = &view->tensor;
  } else if (result.isList()) {
    const auto list = result.toListRef();
    auto *items = arena_new<graft_value>(arena, list.size());
    for (size_t i = 0; i < list.size(); i++) items[i] = describe(list[i], device, arena);
    value.kind = GRAFT_KIND_LIST;
    value.count = list.size();
    value.items = items;
  }
  return value;
}

graft_status infer(const Call &call, const c10::OperatorHandle &op, graft_arena *arena,
                   graft_value *results) {
  const PlainOps plain;
  const c10::FunctionSchema &schema = op.schema();
  torch::jit::Stack stack(call.args.begin(), call.args.begin() + schema.arguments().size());
  if (is_structured(op)) {
    run_structured_rule(op, stack);
  } else {
    try {
      run_meta_kernel(op, stack);
    } catch (const std::exception &) {
      // Whether the rule is missing or the arguments are wrong, another route can say it better.
      if (call.op.parts || call.op.handle.hasComputedKernelForDispatchKey(DispatchKey::CPU))
        return GRAFT_DECLINED;
      throw;
    }
  }
  for (size_t i = 0; i < stack.size(); i++)
    results[i] = schema.returns()[i].alias_info()
                     ? graft_value{}
                     : describe(stack[i], graft_stream_device(call.stream), arena);
  return nullptr;
}

}  // namespace

bool ends_shape_rule(const Operator &op) {
  return running_rule && op.handle.operator_name().name == *running_rule;
}

graft_status find_schema(const char *name, graft_arena *arena, const char **out_schema) noexcept {
  *out_schema = nullptr;
  return guarded([&]() -> graft_status {
    const auto op = find_op(name);
    if (!op) return nullptr;
    const std::string text = c10::toString(op->schema());
    *out_schema = graft_arena_string(arena, text.data(), text.size());
    return *out_schema ? nullptr : graft_status_no_memory();
  });
}

graft_status infer_results(graft_invocation *invocation, const char *name,
                           graft_value *results) noexcept {
  return guarded([&] {
    const auto op = find_op(name);
    const auto *call = static_cast<const Call *>(invocation->frontend_data);
    return op ? infer(*call, *op, invocation->arena, results) : GRAFT_DECLINED;
  });
}

}  // namespace graft
