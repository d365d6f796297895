// torch.accelerator.Graph. It reports each captured call to _capture.py, which makes the Graph.
#include "bridge/graph/capture.h"

#include <ATen/autocast_mode.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>

#include "bridge/graph/graph.h"

#if __has_include(<ATen/core/GraphImplInterface.h>)
#include <ATen/core/GraphImplInterface.h>
#include "bridge/dispatch/interception.h"
#define GRAFT_HAS_CAPTURE
#endif

namespace graft {
namespace {

c10::IValue report(const char *event, std::vector<c10::IValue> args = {}) {
  static const c10::OperatorHandle request = op_named("graft::_record");
  const PlainOps plain(c10::python_ks);
  torch::jit::Stack stack{event, c10::ivalue::Tuple::create(std::move(args))};
  request.callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
  return stack[0];
}

void report_before(const Operator &op, Arguments args) {
  c10::List<at::Tensor> written;
  for (size_t i = 0; i < args.size(); i++)
    if (graft_op_may_change(op.record, i))
      for_each_tensor(args[i], [&](const at::Tensor &tensor) { written.push_back(tensor); });
  report("before", {written, given_generator(op, args)});
}

// Python gets the tensors, and a Node that keeps the other values as they are.
void report_after(const Operator &op, Arguments args, const Results &results) {
  const auto mark = [](const c10::IValue &value, c10::List<at::Tensor> &marked) {
    return map_tensors(value, [&](const at::Tensor &tensor) {
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
      marked.push_back(tensor);
      return view_mark();
    });
  };
  const auto node = c10::make_intrusive<Node>(op.handle);
  if (at::autocast::is_autocast_enabled(kDeviceType))
    node->autocast = at::autocast::get_autocast_dtype(kDeviceType);
  c10::List<at::Tensor> read, made;
  for (const c10::IValue &arg : args) node->args.push_back(mark(arg, read));
  for (size_t i = 0; i < results.size(); i++)
    node->results.push_back(op.returned_args[i] ? c10::IValue() : mark(results[i], made));
  report("after", {node, read, made});
}

#ifdef GRAFT_HAS_CAPTURE
class CapturedGraph final : public at::GraphImplInterface {
 public:
  explicit CapturedGraph(const at::GraphImplArgs &) {}

  ~CapturedGraph() override {
    if (!is_capturing_) return;
    graft_status_free(graft_capture_end(backend, false));
    attempt([] { report("abandon"); });
  }

  void capture_begin(c10::MempoolId_t, at::GraphCaptureMode) override {
    TORCH_CHECK(!graph_, "this graph has been captured; reset it first");
    expose_kernels();
    check(graft_capture_begin(current_stream(-1)));
    is_capturing_ = true;
    report("begin");
  }

  void capture_end() override {
    TORCH_CHECK(std::exchange(is_capturing_, false), "this graph is not being captured");
    graft_status failure = graft_capture_end(backend, true);
    if (failure) attempt([] { report("abandon"); });
    check(failure);
    const c10::IValue made = report("finish");
    graph_ = made.toTupleRef().elements()[0].toCustomClass<Graph>();
    for_each_tensor(made, [&](const at::Tensor &input) { inputs_.push_back(input); });
  }

  void replay() override { captured().run(inputs_); }

  void reset() override {
    graph_.reset();
    inputs_.clear();
  }

  void debug_dump(const std::string &path) override {
    check(graft_compiled_graph_dump(captured().compiled(), path.c_str()));
  }

  // It is compiled when the capture ends, and a replay borrows from the ordinary pool.
  void instantiate() override { captured(); }
  c10::MempoolId_t pool() const override { return {0, 0}; }
  void enable_debug_mode() override {}

 private:
  Graph &captured() const {
    TORCH_CHECK(graph_, "nothing has been captured in this graph");
    return *graph_;
  }

  bool is_capturing_ = false;
  c10::intrusive_ptr<Graph> graph_;
  std::vector<at::Tensor> inputs_;
};
#endif

}  // namespace

void record_call(const Operator &op, Arguments args, Results &results,
                 c10::function_ref<void()> run) {
  // Recording takes the GIL, which those who wait here do not hold.
  static std::mutex order_mutex;
  // A backward pass within the op stays on this thread, since autograd's would wait for the lock.
  c10::AutogradState &autograd = c10::AutogradState::get_tls_state();
  const bool had_threads = autograd.get_multithreading_enabled();
  const auto resume = c10::make_scope_exit([&, outer = graft_capture_pause(true)] {
    autograd.set_multithreading_enabled(had_threads);
    graft_capture_pause(outer);
  });
  autograd.set_multithreading_enabled(false);
  const std::lock_guard lock(order_mutex);
  report_before(op, args);
  run();
  report_after(op, args, results);
}

void install_capture() {
  permanent_fragment("graft").def("_record(str event, Any args) -> Any");
#ifdef GRAFT_HAS_CAPTURE
  at::GraphImplRegistry()->Register(
      c10::DeviceTypeName(kDeviceType, false),
      [](at::GraphImplArgs args) { return std::make_unique<CapturedGraph>(args); });
#endif
}

}  // namespace graft
