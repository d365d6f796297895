// Tells the stream checker what each call reads and writes.
#include "bridge/dispatch/checking.h"

namespace graft {
namespace {

void note_uses(const Call &call, const c10::IValue &value, graft_access access) {
  for_each_tensor(value, [&](const at::Tensor &tensor) {
    if (!is_ours(tensor)) return;
    const graft_view view = view_of(tensor, call.stream);
    check(graft_races_note_use(&view, access, graft_op_name(call.op.record)));
  });
}

}  // namespace

bool waits_on_any_device(const Operator &op, Arguments args, const Results &results) {
  if (op.handle.operator_name().name == "aten::index") {
    bool has_mask = false;
    for_each_tensor(args[1], [&](const at::Tensor &index) {
      has_mask |= is_ours(index) && index.itemsize() == 1;
    });
    return has_mask;
  }
  return op.is_data_dependent || (!results.empty() && results[0].isScalar());
}

void note_arguments(const Call &call) {
  for (size_t i = 0; i < call.args.size(); i++)
    note_uses(call, call.args[i], call.op.args[i].access);
}

void note_results(const Call &call) {
  for (size_t i = 0; i < call.results.size(); i++) {
    const auto &arg = call.op.returned_args[i];  // It may have been resized.
    note_uses(call, arg ? call.args[*arg] : call.results[i], GRAFT_ACCESS_WRITE);
  }
  if (waits_on_any_device(call.op, call.args, call.results))
    graft_races_note_host_wait(call.stream);
}

}  // namespace graft
