// Gives the op's layout to results that were made in another, and tells it to the tracer.
#include "bridge/dispatch/layouts.h"

#include <ATen/ops/empty_strided.h>

#include <algorithm>
#include "bridge/dispatch/plugin_call.h"
#include "bridge/dispatch/router.h"

namespace graft {
namespace {

bool is_tensor(const c10::IValue &value) { return value.isTensor() && value.toTensor().defined(); }

bool are_row_major(Arguments values) {
  bool are_all = true;
  for (const c10::IValue &value : values)
    for_each_tensor(value, [&](const at::Tensor &tensor) {
      if (tensor.layout() != at::kStrided || tensor.is_nested()) return;
      const graft_view view = geometry_of(tensor);
      are_all &= graft_strides_are_row_major(&view.tensor);
    });
  return are_all;
}

// The commonest call, on which all agree.
bool is_plain(const Operator &op, Arguments args, const Results &results) {
  return graft_op_keeps_row_major(op.record) && are_row_major(results) && are_row_major(args);
}

bool makes_tensors(const Operator &op, const Results &results) {
  return !results.empty() && !op.returned_args[0] && is_tensor(results[0]);
}

// The CPU's kernel converts an operand's dtype before it lays out the result, and so loses sight of
// the operand's gaps and repeats.
bool may_convert_strided_operand(const Operator &op, Arguments args, const Results &results) {
  if (!op.is_elementwise || !makes_tensors(op, results) || results[0].toTensor().dim() < 2)
    return false;
  bool is_strided = false, is_mixed = false;
  const at::Tensor &result = results[0].toTensor();
  const at::Tensor *previous = result.scalar_type() == at::kBool ? nullptr : &result;
  for (const c10::IValue &arg : args) {
    if (!is_tensor(arg) || !arg.toTensor().dim()) continue;
    is_strided |= !arg.toTensor().is_non_overlapping_and_dense();
    is_mixed |= previous && previous->dtype() != arg.toTensor().dtype();
    previous = &arg.toTensor();
  }
  return is_strided && is_mixed;
}

// Calls `visit(index, strides)` for each result that is a tensor.
template <typename Visit>
void visit_ruled_strides(const Operator &op, Arguments args, Arguments results,
                         const Visit &visit) {
  Arena arena;
  const auto describe = [&](const at::Tensor &tensor) -> const graft_tensor * {
    return &(new (arena_new<graft_view>(arena.get(), 1)) graft_view(geometry_of(tensor)))->tensor;
  };
  const graft_value *values = describe_values(&op, args, stream_for(args), arena.get(), describe);
  for (size_t i = 0; values && i < results.size(); i++) {
    if (!is_tensor(results[i])) continue;
    graft_tensor result = geometry_of(results[i].toTensor()).tensor;
    const graft_layout_query query{values, args.size(), i, results.size()};
    check(graft_layout_apply(graft_op_layout_spec(op.record), &query, arena.get(), &result));
    visit(i, c10::IntArrayRef(result.strides, static_cast<size_t>(result.rank)));
  }
}

void give_strides(c10::IValue &result, c10::IntArrayRef strides) {
  const at::Tensor &given = result.toTensor();
  if (!is_ours(given) || !given.numel() || given.strides() == strides) return;
  bool needs_copy = false;
  for (size_t d = 0; d < strides.size(); d++)
    needs_copy |= given.sizes()[d] != 1 && given.strides()[d] != strides[d];
  if (needs_copy) {
    const PlainOps plain;
    result = at::empty_strided(given.sizes(), strides, given.options()).copy_(given);
  } else {
    at::Tensor alias = tensor_like(given, given.storage(), offset_bytes_of(given));
    alias.unsafeGetTensorImpl()->set_sizes_and_strides(given.sizes(), strides);
    result = std::move(alias);
  }
}

void follow_layout_spec(const Operator &op, Arguments args, Results &results) {
  visit_ruled_strides(op, args, results, [&](size_t index, c10::IntArrayRef strides) {
    give_strides(results[index], strides);
  });
}

void follow_shape_rule(const Operator &op, Arguments args, Results &results) {
  torch::jit::Stack models;
  if (!attempt([&] { models = run_shape_rule(op.handle, args); })) return;
  for (size_t i = 0; i < results.size(); i++) {
    if (op.returned_args[i] || !is_tensor(results[i]) || !is_tensor(models[i])) continue;
    const at::Tensor &model = models[i].toTensor();
    if (model.sizes() == results[i].toTensor().sizes() && model.is_non_overlapping_and_dense())
      give_strides(results[i], model.strides());
  }
}

// Whether the tracer has to ask for the op's layout, and whether it need not in a plain call.
std::tuple<bool, bool> describe_op(const std::string &name) {
  const c10::OperatorHandle op = op_named(name);
  const bool is_known =
      graft_layout_spec_find(name.c_str()) || (is_structured(op) && !op.schema().is_mutable());
  return {is_known && !kernel_refusal(op), graft_layout_keeps_row_major(name.c_str())};
}

}  // namespace

void correct_layouts(const Operator &op, Arguments args, Results &results) {
  if (graft_op_layout_spec(op.record)) {
    if (!is_plain(op, args, results)) follow_layout_spec(op, args, results);
  } else if (may_convert_strided_operand(op, args, results) && is_structured(op.handle)) {
    follow_shape_rule(op, args, results);
  }
}

void impose_layouts(const Operator &op, Arguments args, Results &results) {
  if (!op.is_pytorchs_own || !makes_tensors(op, results) || is_plain(op, args, results)) return;
  if (graft_op_layout_spec(op.record))
    follow_layout_spec(op, args, results);
  else
    follow_shape_rule(op, args, results);
}

c10::IValue predict_layouts(const Operator &op, Arguments args) {
  // None of the tracer's modes may see the shape function.
  const c10::impl::ForceDispatchKeyGuard untraced(c10::default_included_set,
                                                  c10::default_excluded_set);
  std::vector<c10::IValue> phantoms;
  for (const c10::IValue &arg : args)
    phantoms.push_back(map_tensors(arg, [](const at::Tensor &tensor) {
      if (!tensor.is_meta()) return tensor;
      return phantom({kDeviceType, -1}, tensor.dtype(), tensor.sizes(), tensor.strides());
    }));
  std::vector<c10::IValue> layouts(op.returned_args.size());
  torch::jit::Stack models;
  attempt([&] { models = run_shape_rule(op.handle, phantoms); });
  const auto note = [&](size_t index, c10::IntArrayRef strides) {
    layouts[index] = c10::ivalue::Tuple::create(models[index].toTensor().sizes(), strides);
  };
  if (graft_op_layout_spec(op.record)) {
    visit_ruled_strides(op, phantoms, models, note);
  } else {
    for (size_t i = 0; i < models.size(); i++)
      if (is_tensor(models[i])) note(i, models[i].toTensor().strides());
  }
  return c10::ivalue::Tuple::create(std::move(layouts));
}

void install_layouts() {
  permanent_fragment("graft_rules")
      .def("describe_layout(str op) -> (bool, bool)",
           torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(describe_op)));
}

}  // namespace graft
