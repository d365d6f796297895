// Tells the tracer the layouts of an op's results. _compat/tracing.py is the other half.
#include "bridge/dispatch/shape_functions.h"

namespace graft {
namespace {

// Whether the tracer has to ask for the op's layout, and whether it need not in a plain call.
std::tuple<bool, bool> describe_op(const std::string &name) {
  const c10::OperatorHandle op = op_named(name);
  const bool is_known =
      graft_layout_spec_find(name.c_str()) || (is_structured(op) && !op.schema().is_mutable());
  return {is_known && !kernel_refusal(op), graft_layout_keeps_row_major(name.c_str())};
}

}  // namespace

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
  torch::jit::Stack models;
  attempt([&] { models = run_shape_function(op.handle, phantoms); });

  Arena arena;
  const graft_described described = describe_geometry(&op, phantoms, arena.get());
  const graft_layout_spec *spec = graft_op_layout_spec(op.record);
  std::vector<c10::IValue> layouts(op.returned_args.size());
  for (size_t i = 0; i < models.size() && !(spec && described.is_unfaithful); i++) {
    if (!models[i].isTensor() || !models[i].toTensor().defined()) continue;
    const c10::IntArrayRef sizes = models[i].toTensor().sizes();
    graft_tensor result = geometry_of(models[i].toTensor()).tensor;
    const graft_layout_query query{described.values, args.size(), i, models.size()};
    if (spec) check(graft_layout_apply(spec, &query, arena.get(), &result));
    layouts[i] = c10::ivalue::Tuple::create(sizes, c10::IntArrayRef(result.strides, sizes.size()));
  }
  return c10::ivalue::Tuple::create(std::move(layouts));
}

void install_layouts() {
  define_request("describe_layout(str op) -> (bool, bool)", TORCH_FN(describe_op));
}

}  // namespace graft
