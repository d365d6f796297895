// Calls that no lowering takes as they are, and that programs can serve in another form.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorOperators.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/view_as_real.h>

#include <unordered_map>

#include "bridge/dispatch/detours.h"
#include "bridge/dispatch/plugin_call.h"
#include "bridge/dispatch/router.h"

namespace graft {
namespace {

using at::Tensor;

// A call for each place in the lists of tensors, of which some may be empty.
bool run_item_by_item(const Call &call) {
  const size_t count = call.args[0].toListRef().size();
  const auto is_filled = [](const c10::IValue &arg) {
    return arg.isTensorList() && !arg.toListRef().empty();
  };
  for (const c10::IValue &arg : call.args)
    if (is_filled(arg) && arg.toListRef().size() != count) return false;
  if (count < 2) return false;

  torch::jit::Stack items(call.args.begin(), call.args.end());
  for (size_t place = 0; place < count; place++) {
    for (size_t i = 0; i < items.size(); i++)
      if (is_filled(call.args[i]))
        items[i] = c10::List<Tensor>({call.args[i].toListRef()[place].toTensor()});
    route_past_rules(call.op, items, call.results, true);
  }
  return true;
}

bool may_fill(const Tensor &out) { return at::has_internal_overlap(out) != at::MemOverlap::Yes; }

// A factory's out= form has no dtype among its arguments, so no row of the functional one binds.
bool run_factory(const Call &call, const char *functional) {
  const Tensor &out = call.args.back().toTensor();
  torch::jit::Stack args(call.args.begin(), call.args.end() - 1);
  args.insert(args.end(), {out.scalar_type(), at::kStrided, out.device(), c10::IValue()});
  const auto factory = operator_of(op_named(functional));
  Results made(1);
  // Not by the dispatcher, since the factory's own parts lead back here.
  if (!may_fill(out) || !run_on_plugin({*factory, args, made, call.stream, {}})) return false;
  const Tensor &result = made[0].toTensor();
  // An `out` that has room for just the range keeps its shape.
  if (result.dim() == 1 && result.numel() == out.numel())
    out.copy_(result.view(out.sizes()));
  else
    out.resize_(result.sizes()).copy_(result);
  return true;
}

// Programs do no arithmetic on complex numbers, but can write their halves.
bool run_on_halves(const Call &call, bool is_polar) {
  const Tensor &a = call.args[0].toTensor(), &b = call.args[1].toTensor();
  const Tensor &out = call.args[2].toTensor();
  const at::ScalarType dtype = a.scalar_type();
  if ((dtype != at::kFloat && dtype != at::kDouble) || b.scalar_type() != dtype || !is_ours(a) ||
      !is_ours(b) || out.scalar_type() != c10::toComplexType(dtype) || out.is_conj() ||
      out.is_alias_of(a) || out.is_alias_of(b) || !may_fill(out))
    return false;
  const auto sizes = at::infer_size_dimvector(a.sizes(), b.sizes());
  if (at::native::resize_output_check(out, sizes))
    deliver(out, at::empty_like((a.sizes().equals(sizes) ? a : b).expand(sizes), out.options()));
  const Tensor halves = at::view_as_real(out);
  halves.select(-1, 0).copy_(is_polar ? a * b.cos() : a);
  halves.select(-1, 1).copy_(is_polar ? a * b.sin() : b);
  return true;
}

}  // namespace

Detour find_detour(const c10::OperatorName &name) {
#define GRAFT_DETOUR(op, function, setting)                      \
  {                                                              \
    op, [](const Call &call) { return function(call, setting); } \
  }
  static const auto *const detours = new std::unordered_map<std::string, Detour>{
      GRAFT_DETOUR("aten::arange.start_out", run_factory, "aten::arange.start_step"),
      GRAFT_DETOUR("aten::eye.m_out", run_factory, "aten::eye.m"),
      GRAFT_DETOUR("aten::eye.out", run_factory, "aten::eye"),
      GRAFT_DETOUR("aten::linspace.out", run_factory, "aten::linspace"),
      GRAFT_DETOUR("aten::logspace.out", run_factory, "aten::logspace"),
      GRAFT_DETOUR("aten::range.out", run_factory, "aten::range.step"),
      GRAFT_DETOUR("aten::complex.out", run_on_halves, false),
      GRAFT_DETOUR("aten::polar.out", run_on_halves, true),
  };
#undef GRAFT_DETOUR
  if (graft_op_splits_lists(c10::toString(name).c_str())) return run_item_by_item;
  if (is_decomposed(name)) return run_decomposed;
  const auto found = detours->find(c10::toString(name));
  return found == detours->end() ? nullptr : found->second;
}

}  // namespace graft
