// Runs an op as the graph of its decomposition. python/torch_graft/_compile/eager.py makes that.
#include <ATen/ThreadLocalState.h>
#include <ATen/core/function.h>
#include <torch/library.h>

#include <future>
#include <unordered_set>

#include "bridge/dispatch/detours.h"

namespace graft {
namespace {

// Python fills it before the device can be used.
auto &listed_ops = *new std::unordered_set<std::string>;

void list_ops(std::vector<std::string> names) { listed_ops.insert(names.begin(), names.end()); }

// None, or a Graph and a tuple of its inputs.
c10::IValue ask_python(const Call &call) {
  static const c10::OperatorHandle request = op_named("graft_decompositions::find_graph");
  if (!request.hasKernelForDispatchKey(c10::DispatchKey::CPU)) return {};
  // That of a new thread, so that none of the caller's modes, transforms or autocast is traced.
  static const at::ThreadLocalState *const plain =
      std::async(std::launch::async, [] { return new at::ThreadLocalState; }).get();
  const at::ThreadLocalStateGuard guard(*plain);
  std::vector<c10::IValue> args = call.args.vec();
  for (c10::IValue &arg : args)
    if (arg.isTensor() && !arg.toTensor().defined()) arg = {};  // A tuple cannot convert that.
  torch::jit::Stack stack{graft_op_name(call.op.record),
                          c10::ivalue::Tuple::create(std::move(args))};
  request.callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
  return stack[0];
}

}  // namespace

bool is_decomposed(const c10::OperatorName &name) { return listed_ops.count(name.name); }

bool run_decomposed(const Call &call) {
  if (call.op.handle.schema().is_mutable()) return false;
  for (size_t i = 0; i < call.args.size(); i++)
    if (call.op.args[i].enum_kind && !call.args[i].isNone()) return false;  // Python sees an int.
  const c10::IValue found = ask_python(call);
  if (found.isNone()) return false;

  const c10::IValue &graph = found.toTupleRef().elements()[0];
  c10::List<at::Tensor> inputs;
  for_each_tensor(found, [&](const at::Tensor &tensor) { inputs.push_back(tensor); });
  const c10::IValue made = graph.toObjectRef().type()->getMethod("call")({graph, inputs});
  std::copy(made.toListRef().begin(), made.toListRef().end(), call.results.begin());
  graft_op_count(call.op.record, GRAFT_ROUTE_PROGRAM);
  return true;
}

void install_decompositions() {
  auto &library = permanent_fragment("graft_decompositions");
  library.def("list_ops(str[] names) -> ()",
              torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(list_ops)));
  library.def("find_graph(str op, Any args) -> Any");
}

}  // namespace graft
