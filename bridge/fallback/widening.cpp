// CUDA has kernels for narrow dtypes that the CPU's lack, and autocast leads programs to them. Such
// a call is computed in the wider dtype that CUDA's kernel uses inside.
#include "bridge/fallback/fallback.h"

namespace graft {
namespace {

// The one dtype in which the call computes, if it has one.
std::optional<at::ScalarType> narrow_dtype(const Call &call) {
  const char *name = graft_op_name(call.op.record);
  if (graft_op_widens_integers(name)) return call.args[0].toTensor().scalar_type();
  if (!graft_op_widens_floats(name)) return std::nullopt;
  std::optional<at::ScalarType> dtype;
  bool is_mixed = false;
  for (const c10::IValue &arg : call.args)
    for_each_tensor(arg, [&](const at::Tensor &tensor) {
      if (!is_ours(tensor) || c10::isIntegralType(tensor.scalar_type(), true)) return;
      is_mixed |= dtype && dtype != tensor.scalar_type();
      dtype = tensor.scalar_type();
    });
  return is_mixed ? std::nullopt : dtype;
}

std::optional<at::ScalarType> wider_than(at::ScalarType dtype) {
  if (dtype == at::kHalf || dtype == at::kBFloat16) return at::kFloat;
  if (dtype == at::kComplexHalf) return at::kComplexFloat;
  if (c10::isIntegralType(dtype, false)) return at::kDouble;
  return std::nullopt;
}

// The tensors of dtype `from` as `to`, and likewise the real parts of complex results.
c10::IValue cast(const c10::IValue &value, at::ScalarType from, at::ScalarType to) {
  return map_tensors(value, [&](const at::Tensor &tensor) {
    if (tensor.scalar_type() == from) return tensor.to(to);
    return tensor.scalar_type() == c10::toRealValueType(from) && from == at::kComplexFloat
               ? tensor.to(at::kHalf)
               : tensor;
  });
}

}  // namespace

bool run_in_wider_dtype(const Call &call) {
  const Operator &op = call.op;
  const auto narrow = narrow_dtype(call);
  const auto wide = narrow ? wider_than(*narrow) : std::nullopt;
  if (!narrow || !wide) return false;

  const auto exact = without_autocast();
  std::vector<c10::IValue> args;
  for (size_t i = 0; i < call.args.size(); i++) {
    const c10::IValue &arg = call.args[i];
    const bool names_dtype =
        op.enum_kinds[i] == GRAFT_KIND_DTYPE && arg.isInt() && arg.toScalarType() == *narrow;
    args.push_back(names_dtype ? c10::IValue(*wide) : cast(arg, *narrow, *wide));
  }
  try {
    run_on_host({op, args, call.results, call.stream, call.draw}, GRAFT_ROUTE_FALLBACK);
  } catch (const c10::NotImplementedError &) {
    return false;  // The first error names the caller's dtype.
  }

  for (size_t i = 0; i < args.size(); i++) {
    if (!graft_op_may_change(op.record, i)) continue;
    std::vector<at::Tensor> written;
    for_each_tensor(args[i], [&](const at::Tensor &tensor) { written.push_back(tensor); });
    auto next = written.begin();
    for_each_tensor(call.args[i], [&](const at::Tensor &tensor) {
      if (!tensor.is_same(*next)) tensor.resize_(next->sizes()).copy_(*next);
      ++next;
    });
  }
  for (c10::IValue &result : call.results) result = cast(result, *wide, *narrow);
  return true;
}

}  // namespace graft
