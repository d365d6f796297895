// Runs the CPU's kernel in the wider dtype that runtime/router/widening.c chooses.
#include "bridge/dispatch/values.h"
#include "bridge/fallback/fallback.h"

namespace graft {
namespace {

// The tensors of dtype `from` as `to`, and likewise results that became real or complex.
c10::IValue cast(const c10::IValue &value, at::ScalarType from, at::ScalarType to) {
  return map_tensors(value, [&](const at::Tensor &tensor) {
    const at::ScalarType own = tensor.scalar_type();
    if (own == at::kFloat && to == at::kComplexHalf) return tensor.to(at::kHalf);
    if (own == at::kComplexFloat && to == at::kHalf) return tensor.to(at::kComplexHalf);
    return own == from ? tensor.to(to) : tensor;
  });
}

}  // namespace

bool run_in_wider_dtype(const Call &call) {
  const Operator &op = call.op;
  Arena arena;
  graft_described described{};
  describe_values(&op, call.args, arena.get(), described);
  graft_dtype from, to;
  if (!graft_widening_find(op.record, &described.tensors, &from, &to)) return false;
  const at::ScalarType narrow = scalar_type_of(from), wide = scalar_type_of(to);

  const auto exact = without_autocast();
  std::vector<c10::IValue> args;
  for (size_t i = 0; i < call.args.size(); i++) {
    const c10::IValue &arg = call.args[i];
    const bool names_dtype =
        op.enum_kinds[i] == GRAFT_KIND_DTYPE && arg.isInt() && arg.toScalarType() == narrow;
    args.push_back(names_dtype ? c10::IValue(wide) : cast(arg, narrow, wide));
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
  for (c10::IValue &result : call.results) result = cast(result, wide, narrow);
  return true;
}

}  // namespace graft
