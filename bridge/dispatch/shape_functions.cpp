// Asks PyTorch for the geometry of an op's results, without computing them.
#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "bridge/dispatch/nested_calls.h"
#include "bridge/dispatch/shape_functions.h"
#include "bridge/dispatch/values.h"
#include "bridge/frontend.h"

namespace graft {
namespace {

using c10::DispatchKey;

// The size of a phantom's storage, so that no resizing has to grow it.
constexpr int64_t kBoundlessBytes = std::numeric_limits<int64_t>::max();

bool is_phantom(const at::Tensor &tensor) {
  return is_ours(tensor) && tensor.storage().nbytes() == kBoundlessBytes;
}

// For aten::empty and aten::empty_strided. The second has strides after its sizes.
at::Tensor make_phantom(Arguments args, bool has_strides) {
  const at::DimVector sizes = args[0].toDimVector();
  const Arguments options = args.slice(has_strides ? 2 : 1);
  const at::ScalarType dtype = c10::dtype_or_default(options[0].toOptional<at::ScalarType>());
  const at::TensorBase model =
      has_strides ? at::detail::empty_strided_meta(sizes, args[1].toDimVector(), dtype)
                  : at::detail::empty_meta(sizes, dtype, options[4].toOptional<at::MemoryFormat>());
  return phantom(options[2].toDevice(), model.dtype(), sizes, model.strides());
}

// The shape function of aten::index needs only the number of a mask's true elements.
at::Tensor phantom_positions(const at::Tensor &mask) {
  static const graft_op *const counting =
      operator_of(op_named("aten::count_nonzero.dim_IntList"))->record;
  const NestedCalls for_real({});
  const int64_t count =
      (graft_op_has_kernels(counting) ? mask : mask.cpu()).count_nonzero().item<int64_t>();
  return phantom(mask.device(), caffe2::TypeMeta::Make<int64_t>(), {count, mask.dim()}, {1, count});
}

// Handles the ops that a structured shape function calls. It makes phantoms, and computes nothing.
bool run_on_phantoms(const c10::OperatorHandle &op, torch::jit::Stack &stack) {
  const Arguments args = arguments_of(op, stack);
  if (!device_among(args)) return false;
  const auto give = [&](at::Tensor result) {
    torch::jit::drop(stack, args.size());
    stack.emplace_back(std::move(result));
  };
  const auto has_phantom = [](const c10::IValue &arg) {
    return arg.isTensor() && arg.toTensor().defined() && is_phantom(arg.toTensor());
  };
  const c10::OperatorName &name = op.operator_name();
  const bool writes = op.schema().is_mutable() && !op.hasTag(at::Tag::inplace_view);
  if (name.name == "aten::empty" || name.name == "aten::empty_strided") {
    give(make_phantom(args, name.name == "aten::empty_strided"));
  } else if (name.name == "aten::nonzero" && !writes) {
    give(phantom_positions(args[0].toTensor()));
  } else if (kernel_refusal(op)) {
    op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, stack);
  } else if (writes && std::any_of(args.begin(), args.end(), has_phantom)) {
    const auto skipped = operator_of(op);
    run_boxed(*skipped, stack,
              [&](Arguments, Results &results) { results.resize(skipped->returned_args.size()); });
  } else if (const auto key = composite_key_of(op)) {
    op.callBoxedForDispatchKey(*key, stack);
  } else {
    const NestedCalls for_real({});
    op.callBoxed(stack);
  }
  return true;
}

void run_structured_rule(const c10::OperatorHandle &op, torch::jit::Stack &stack) {
  const NestedCalls without_memory(run_on_phantoms);
  op.callBoxedForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional, stack);
}

// Whether the op has a decomposition for all devices, and so for the meta device too.
bool has_decomposition(const c10::OperatorHandle &op) {
  return op.hasKernelForDispatchKey(kDecompositionKey) &&
         (graft_op_state(operator_of(op)->record) & GRAFT_OP_DECOMPOSES);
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
  if (has_decomposition(op) && !op.hasKernelForDispatchKey(DispatchKey::Meta))
    op.callBoxedForDispatchKey(kDecompositionKey, stack);
  else
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::Meta), &stack);
}

graft_status infer(const Call &call, const c10::OperatorHandle &op, graft_arena *arena,
                   graft_value *results) {
  const c10::FunctionSchema &schema = op.schema();
  torch::jit::Stack stack;
  try {
    stack = run_shape_function(op, call.args.slice(0, schema.arguments().size()));
  } catch (const std::exception &) {
    // If the meta kernel is missing or the arguments are wrong, another route has a better error.
    const bool has_other_route = has_decomposition(call.op.handle) ||
                                 call.op.handle.hasComputedKernelForDispatchKey(DispatchKey::CPU);
    if (has_other_route && !is_structured(op)) return GRAFT_DECLINED;
    throw;
  }
  for (size_t i = 0; i < stack.size(); i++) {
    const bool holds_tensors = stack[i].isTensor() || stack[i].isTensorList();
    if (schema.returns()[i].alias_info() || !holds_tensors) stack[i] = {};
    for_each_tensor(stack[i], [&](const at::Tensor &tensor) {
      check_dtype(graft_stream_device(call.stream), tensor.scalar_type());
    });
  }
  std::copy_n(describe_geometry(nullptr, stack, arena).values, stack.size(), results);
  return nullptr;
}

}  // namespace

at::Tensor phantom(c10::Device device, caffe2::TypeMeta dtype, c10::IntArrayRef sizes,
                   c10::IntArrayRef strides) {
  device.set_index(resolve_index(device.index()));
  c10::Storage nowhere({}, kBoundlessBytes, c10::DataPtr(nullptr, device));
  return tensor_on(std::move(nowhere), dtype, sizes, strides, 0);
}

torch::jit::Stack run_shape_function(const c10::OperatorHandle &op, Arguments args) {
  const PlainOps plain;
  torch::jit::Stack stack(args.begin(), args.end());
  if (is_structured(op))
    run_structured_rule(op, stack);
  else
    run_meta_kernel(op, stack);
  return stack;
}

graft_described describe_geometry(const Operator *op, Arguments values, graft_arena *arena) {
  const auto describe = [&](const at::Tensor &tensor, size_t) -> const graft_tensor * {
    auto *view = new (arena_new<graft_view>(arena, 1)) graft_view(geometry_of(tensor));
    view->is_conjugated = view->is_negated = false;
    check(graft_view_keep_geometry(view, arena));
    return &view->tensor;
  };
  const TensorFinder find(describe);
  graft_described described{};
  describe_values(op, values, arena, described, &find);
  return described;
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
