// The ops do run while they are captured, since only that tells their results' sizes in all cases.
// What they wrote to memory that was there before is put back at the end.
#include "bridge/graph/capture.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include <map>

#include "bridge/graph/graph.h"

#if __has_include(<ATen/core/GraphImplInterface.h>)
#include <ATen/core/GraphImplInterface.h>
#include "bridge/dispatch/interception.h"
#define GRAFT_HAS_CAPTURE
#endif

namespace graft {
namespace {

class Recording {
 public:
  Recording() {
    for (int32_t i = 0; i < graft_backend_device_count(backend); i++)
      keep_state(default_generator(static_cast<c10::DeviceIndex>(i)));
  }

  void before(const Operator &op, Arguments args) {
    if (op.generator_index && args[*op.generator_index].isGenerator())
      keep_state(args[*op.generator_index].toGenerator());
    for (size_t i = 0; i < args.size(); i++)
      for_each_tensor(args[i], [&](const at::Tensor &tensor) {
        if (!graft_op_may_change(op.record, i) || results_.count(key_of(tensor)) ||
            originals_.count(key_of(tensor)))
          return;
        const at::Tensor bytes = all_of(tensor.storage());
        originals_.emplace(key_of(tensor), std::pair(bytes, bytes.clone()));
      });
  }

  void after(const Operator &op, Arguments args, const Results &results) {
    // Ahead of all reads, or an earlier argument would be written in a buffer that has been left.
    for (const c10::IValue &arg : args)
      for_each_tensor(arg, [&](const at::Tensor &tensor) {
        if (!buffer_of(tensor)) settle(key_of(tensor));
      });
    Node node{op.handle, {}, {}, {}, {}};
    if (at::autocast::is_autocast_enabled(kDeviceType))
      node.autocast = at::autocast::get_autocast_dtype(kDeviceType);
    for (const c10::IValue &arg : args)
      node.args.push_back(
          map_tensors(arg, [&](const at::Tensor &tensor) { return read(tensor, node); }));
    std::vector<std::pair<at::Tensor, int32_t>> made;
    for (size_t i = 0; i < results.size(); i++)
      node.results.push_back(map_tensors(
          op.returned_args[i] ? c10::IValue() : results[i], [&](const at::Tensor &tensor) {
            made.emplace_back(tensor, graph->add_buffer(tensor.device(), tensor.scalar_type(),
                                                        tensor.sizes(), tensor.strides()));
            node.makes.push_back(graph->whole(made.back().second));
            return view_mark();
          }));
    graph->add_node(std::move(node));
    for (const auto &[tensor, buffer] : made) adopt(tensor, buffer);
  }

  void finish() {
    while (!results_.empty()) settle(results_.begin()->first);
    graph->finish(input_buffers_, {});
  }

  void undo() {
    for (const auto &[key, original] : originals_) original.first.copy_(original.second);
    // The copies may be in another stream's memory, which is free for reuse once they are dropped.
    for (const auto &[key, original] : originals_)
      if (is_ours(original.first))
        check(graft_stream_synchronize(current_stream(original.first.device().index())));
    // The first comes last, since generators may share their state.
    for (auto kept = generators_.rbegin(); kept != generators_.rend(); ++kept)
      kept->first.set_state(kept->second);
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::vector<at::Tensor> inputs;

 private:
  using Key = const c10::StorageImpl *;

  // A result is the graph's own to place, unless the program still has it when the capture ends.
  struct Result {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    caffe2::TypeMeta dtype;
    size_t size_bytes;
    int32_t buffer;
  };

  static Key key_of(const at::Tensor &tensor) { return tensor.storage().unsafeGetStorageImpl(); }

  static View view_on(int32_t buffer, const at::Tensor &tensor) {
    return {buffer, c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides()),
            tensor.storage_offset()};
  }

  void keep_state(const at::Generator &generator) {
    const auto is_it = [&](const auto &kept) { return kept.first == generator; };
    if (generator.defined() && std::none_of(generators_.begin(), generators_.end(), is_it))
      generators_.emplace_back(generator, generator.get_state());
  }

  static bool is_plain(const at::Tensor &tensor) { return !tensor.is_conj() && !tensor.is_neg(); }

  // Of the result that the tensor is a view on, if any.
  std::optional<int32_t> buffer_of(const at::Tensor &tensor) const {
    const auto result = results_.find(key_of(tensor));
    const bool is_view = result != results_.end() && is_plain(tensor) &&
                         result->second.dtype == tensor.dtype() &&
                         result->second.size_bytes == tensor.storage().nbytes();
    return is_view ? std::optional(result->second.buffer) : std::nullopt;
  }

  at::Tensor read(const at::Tensor &tensor, Node &node) {
    if (tensor.is_cpu() && !tensor.dim() && !tensor.is_pinned() &&
        !originals_.count(key_of(tensor)))
      return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
    const std::optional<int32_t> buffer = buffer_of(tensor);
    if (!buffer) settle(key_of(tensor));
    if (!is_plain(tensor)) return tensor;
    node.reads.push_back(view_on(buffer ? *buffer : input_for(tensor), tensor));
    return view_mark();
  }

  int32_t input_for(const at::Tensor &tensor) {
    const auto [found, is_new] =
        inputs_.try_emplace({key_of(tensor), tensor.scalar_type(), tensor.storage().nbytes()});
    if (is_new) {
      const at::Tensor &all = inputs.emplace_back(all_of(tensor.storage(), tensor.dtype()));
      found->second =
          graph->add_buffer(all.device(), all.scalar_type(), all.sizes(), all.strides());
      input_buffers_.push_back(found->second);
    }
    return found->second;
  }

  void adopt(const at::Tensor &tensor, int32_t buffer) {
    const auto known = inputs_.lower_bound({key_of(tensor), {}, 0});
    const bool is_shared =
        results_.count(key_of(tensor)) ||
        (known != inputs_.end() && std::get<Key>(known->first) == key_of(tensor));
    if (!is_shared && tensor.is_non_overlapping_and_dense() && is_plain(tensor) &&
        tensor.nbytes() == tensor.storage().nbytes())
      results_.emplace(key_of(tensor), Result{tensor.storage().getWeakStorageImpl(), tensor.dtype(),
                                              tensor.nbytes(), buffer});
    else
      copy_out(tensor, buffer);
  }

  // From here on, the result is where the capture left it.
  void settle(Key key) {
    const auto extracted = results_.extract(key);
    const c10::Storage storage = extracted ? extracted.mapped().storage.lock() : nullptr;
    if (!storage || storage.nbytes() < extracted.mapped().size_bytes) return;
    const View whole = graph->whole(extracted.mapped().buffer);
    copy_out(tensor_on(storage, extracted.mapped().dtype, whole.sizes, whole.strides, 0),
             whole.buffer);
  }

  void copy_out(const at::Tensor &tensor, int32_t buffer) {
    Node node{op_named("aten::copy_"), {}, {c10::IValue()}, {}, {}};
    node.args = {read(tensor, node), view_mark(), false};
    node.reads.push_back(graph->whole(buffer));
    graph->add_node(std::move(node));
  }

  std::vector<std::pair<at::Generator, at::Tensor>> generators_;  // And their first states.
  std::map<Key, Result> results_;
  std::map<std::tuple<Key, c10::ScalarType, size_t>, int32_t> inputs_;
  std::vector<int32_t> input_buffers_;
  std::map<Key, std::pair<at::Tensor, at::Tensor>> originals_;  // Memory, and what it held.
};

std::mutex capture_mutex;
std::shared_ptr<Recording> &recording = *new std::shared_ptr<Recording>;

#ifdef GRAFT_HAS_CAPTURE
class CapturedGraph final : public at::GraphImplInterface {
 public:
  explicit CapturedGraph(const at::GraphImplArgs &) {}
  ~CapturedGraph() override {
    if (take_recording()) graft_status_free(graft_capture_end(backend, false));
  }

  void capture_begin(c10::MempoolId_t, at::GraphCaptureMode) override {
    TORCH_CHECK(!graph_, "this graph has been captured; reset it first");
    expose_kernels_to_capture();
    auto made = std::make_shared<Recording>();
    graft_stream *stream = current_stream(-1);
    const std::lock_guard lock(capture_mutex);
    check(graft_capture_begin(stream));
    own_ = (recording = made).get();
  }

  void capture_end() override {
    const auto ended = take_recording();
    TORCH_CHECK(ended, "this graph is not being captured");
    check(graft_capture_end(backend, true));
    const PlainOps plain;
    ended->undo();
    ended->finish();
    graph_ = ended->graph;
    inputs_ = ended->inputs;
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

  std::shared_ptr<Recording> take_recording() {
    const std::lock_guard lock(capture_mutex);
    if (!std::exchange(own_, nullptr)) return nullptr;
    return std::exchange(recording, nullptr);
  }

  const Recording *own_ = nullptr;
  std::shared_ptr<Graph> graph_;
  std::vector<at::Tensor> inputs_;
};
#endif

}  // namespace

void record_call(const Operator &op, Arguments args, Results &results,
                 c10::function_ref<void()> run) {
  // Recording takes references to tensors, and so the GIL, which those who wait here do not hold.
  static std::mutex order_mutex;
  const auto resume =
      c10::make_scope_exit([outer = graft_capture_pause(true)] { graft_capture_pause(outer); });
  const auto current = [] {
    const std::lock_guard lock(capture_mutex);
    return recording;
  }();
  if (!current) return run();
  const std::lock_guard lock(order_mutex);
  current->before(op, args);
  run();
  current->after(op, args, results);
}

void install_capture() {
#ifdef GRAFT_HAS_CAPTURE
  at::GraphImplRegistry()->Register(
      c10::DeviceTypeName(kDeviceType, false),
      [](at::GraphImplArgs args) { return std::make_unique<CapturedGraph>(args); });
#endif
}

}  // namespace graft
