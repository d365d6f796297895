#include "bridge/graph/graph.h"

#include <ATen/EmptyTensor.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/ScopeExit.h>

#include "bridge/device/sharing.h"
#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/plugin_call.h"
#include "bridge/dispatch/settings.h"
#include "bridge/dispatch/work.h"
#include "bridge/graph/capture.h"

namespace graft {
namespace {

graft_tensor geometry(caffe2::TypeMeta dtype, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  return {nullptr,
          0,
          nullptr,
          c10::multiply_integers(sizes),
          sizes.data(),
          strides.data(),
          static_cast<int32_t>(sizes.size()),
          static_cast<uint32_t>(dtype.itemsize()),
          dtype_of(dtype.toScalarType()),
          0};
}

bool is_mark(const at::Tensor &tensor) { return tensor.is_same(view_mark()); }

// So that autograd notices a write to the whole after the view was saved.
void share_version(const at::Tensor &view, const at::Tensor &whole) {
  if (!whole.is_inference() && !view.is_inference())
    view.unsafeGetTensorImpl()->set_version_counter(whole.unsafeGetTensorImpl()->version_counter());
}

void call_under_autocast(const Node &node, torch::jit::Stack &stack) {
  const auto restore =
      c10::make_scope_exit([outer = at::autocast::get_autocast_dtype(kDeviceType)] {
        at::autocast::set_autocast_enabled(kDeviceType, false);
        at::autocast::set_autocast_dtype(kDeviceType, outer);
      });
  at::autocast::set_autocast_enabled(kDeviceType, true);
  at::autocast::set_autocast_dtype(kDeviceType, *node.autocast);
  node.op.callBoxed(stack);
}

void call_view(const Node &node, torch::jit::Stack &stack) {
  const at::Tensor whole = stack[0].toTensor();
  node.op.callBoxed(stack);
  for (const c10::IValue &result : stack)
    for_each_tensor(result, [&](const at::Tensor &view) { share_version(view, whole); });
}

bool has_effects(const c10::OperatorHandle &op) {
  if (!is_aten(op.operator_name()) || op.schema().is_mutable() || op.schema().returns().empty())
    return true;
  if (kernel_refusal(op)) return false;
  const auto found = operator_of(op);
  return std::any_of(found->args.begin(), found->args.end(),
                     std::mem_fn(&Operator::Argument::may_change));
}

}  // namespace

const at::Tensor &view_mark() {
  static const auto &mark = *new at::Tensor(at::detail::empty_meta({0}, at::kFloat));
  return mark;
}

graft_op *fusion_candidate(const c10::OperatorHandle &op) {
  if (has_effects(op) || kernel_refusal(op) || foreign_kernel_on_top(op)) return nullptr;
  const auto found = operator_of(op);
  // Calls keep their order, so a random op draws what it would without a graph.
  return found->is_random ? nullptr : found->record;
}

// ---------------------------------------------------------------------------- Describing

int32_t Graph::add_buffer(c10::Device device, c10::ScalarType dtype, c10::IntArrayRef sizes,
                          c10::IntArrayRef strides) {
  TORCH_CHECK(sizes.size() == strides.size(), "a buffer needs a stride for each size");
  if (device.type() == kDeviceType) {
    device.set_index(resolve_index(device.index()));
    check_dtype(device_at(device.index()), dtype);
  }
  buffers_.push_back({device,
                      c10::scalarTypeToTypeMeta(dtype),
                      {sizes.begin(), sizes.end()},
                      {strides.begin(), strides.end()}});
  return static_cast<int32_t>(buffers_.size() - 1);
}

View Graph::whole(int32_t buffer) const {
  return {buffer, buffers_.at(buffer).sizes, buffers_.at(buffer).strides, 0};
}

void Graph::add_node(Node node) {
  node.minds_strides =
      is_view(node.op.schema()) || node.op.operator_name().name.rfind("aten::as_strided", 0) == 0;
  nodes_.push_back(std::move(node));
}

graft_graph_view Graph::describe(const View &view) const {
  graft_graph_view described{{}, view.buffer, view.offset};
  described.geometry.tensor = geometry(buffers_.at(view.buffer).dtype, view.sizes, view.strides);
  return described;
}

bool Graph::is_nondeterministic(const Node &node) const {
  const Nondeterminism test = find_nondeterminism(node.op.operator_name());
  if (!test) return false;
  const View *next = node.reads.data();
  torch::jit::Stack args;
  for (const c10::IValue &arg : node.args)
    args.push_back(map_tensors(arg, [&](const at::Tensor &tensor) -> at::Tensor {
      if (!is_mark(tensor)) return tensor;
      return at::detail::empty_meta({0}, buffers_[next++->buffer].dtype.toScalarType());
    }));
  return test(node.op.schema(), args);
}

graft_graph_op Graph::describe(const Node &node, const std::vector<bool> &is_apart) {
  const size_t read_count = node.reads.size(), count = read_count + node.makes.size();
  auto *views = arena_new<graft_graph_view>(arena_.get(), count);
  for (size_t i = 0; i < count; i++)
    views[i] = describe(i < read_count ? node.reads[i] : node.makes[i - read_count]);
  graft_graph_op op{views,
                    views + read_count,
                    read_count,
                    node.makes.size(),
                    has_effects(node.op),
                    nullptr,
                    nullptr,
                    nullptr,
                    nullptr};
  const bool overwrites = node.op.operator_name() == c10::OperatorName("aten::copy_", "") &&
                          read_count == 2 && is_apart[node.reads[0].buffer];
  if (node.makes.empty() && !overwrites) return op;

  const c10::Device device = buffers_[views->buffer].device;
  const bool is_on_one_device = std::all_of(views, views + count, [&](const auto &view) {
    return buffers_[view.buffer].device == device;
  });
  if (!is_on_one_device || device.type() != kDeviceType) return op;
  graft_op *record = overwrites ? graft_op_copy(backend) : fusion_candidate(node.op);
  if (!record || !graft_op_is_fusible(record)) return op;

  graft_stream *stream = current_stream(device.index());
  const graft_graph_view *next = views;
  bool has_constants = false;
  const auto find = [&](const at::Tensor &tensor) -> const graft_tensor * {
    if (!is_mark(tensor) && !tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      has_constants = true;
      return &views->geometry.tensor;
    }
    return is_mark(tensor) ? &next++->geometry.tensor : nullptr;
  };
  const graft_value *args =
      describe_values(operator_of(node.op).get(), node.args, stream, arena_.get(), find);
  const graft_value *results = describe_values(nullptr, node.results, stream, arena_.get(), find);
  if (args && results && !has_constants) {
    op.device = graft_stream_device(stream);
    op.op = record;
    op.args = args;
    op.results = results;
    if (overwrites) overwritten_.insert(views->buffer);
    if (is_nondeterministic(node)) nondeterministic_nodes_.push_back(&node);
  }
  return op;
}

// By buffer. Whether the inputs share memory with each other is seen only in a run.
std::vector<bool> Graph::inputs_with_no_alias() const {
  std::vector<bool> found = is_input_;
  for (const Node &node : nodes_) {
    const auto &returns = node.op.schema().returns();
    const bool may_alias = !is_aten(node.op.operator_name()) ||
                           std::any_of(returns.begin(), returns.end(),
                                       [](const auto &result) { return result.alias_info(); });
    for (size_t i = 0; may_alias && !node.makes.empty() && i < node.reads.size(); i++)
      found[node.reads[i].buffer] = false;
  }
  return found;
}

// By buffer.
std::vector<bool> Graph::written_buffers() const {
  std::vector<bool> found(buffers_.size());
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    const c10::FunctionSchema &schema = node->op.schema();
    const bool passes_on_a_write =
        is_view(schema) && std::any_of(node->makes.begin(), node->makes.end(),
                                       [&](const View &made) { return found[made.buffer]; });
    const View *next = node->reads.data();
    for (size_t i = 0; i < node->args.size(); i++) {
      const c10::AliasInfo *alias = schema.arguments()[i].alias_info();
      const bool is_written = alias && (alias->isWrite() || passes_on_a_write);
      for_each_tensor(node->args[i], [&](const at::Tensor &tensor) {
        if (!is_mark(tensor)) return;
        if (is_written) found[next->buffer] = true;
        next++;
      });
    }
  }
  return found;
}

bool Graph::overwrites_shared_memory(const std::vector<at::Tensor> &inputs) const {
  if (overwritten_.empty()) return false;
  std::vector<std::tuple<uintptr_t, uintptr_t, bool>> spans;
  for (size_t i = 0; i < inputs.size(); i++) {
    if (!inputs[i].defined() || !is_ours(inputs[i]) || !inputs[i].numel()) continue;
    const graft_view view = geometry_of(inputs[i]);
    const auto first = reinterpret_cast<uintptr_t>(inputs[i].const_data_ptr());
    spans.emplace_back(first, first + graft_view_span_bytes(&view), overwritten_.count(inputs_[i]));
  }
  std::sort(spans.begin(), spans.end());
  uintptr_t any_end = 0, written_end = 0;
  for (const auto &[first, end, is_written] : spans) {
    if (first < (is_written ? any_end : written_end)) return true;
    any_end = std::max(any_end, end);
    if (is_written) written_end = std::max(written_end, end);
  }
  return false;
}

// A capture has to see each call.
bool Graph::is_being_recorded() const {
  return is_any_stream_capturing &&
         std::any_of(buffers_.begin(), buffers_.end(), [](const Buffer &buffer) {
           return buffer.device.type() == kDeviceType && is_recorded(buffer.device);
         });
}

void Graph::finish(std::vector<int32_t> inputs, std::vector<View> outputs) {
  inputs_ = std::move(inputs);
  outputs_ = std::move(outputs);
  is_written_ = written_buffers();
  for (const Node &node : nodes_)
    products_.in_convolution |= is_convolution(node.op.operator_name());
  for (const Buffer &buffer : buffers_) products_.of_float16 |= buffer.dtype == at::kHalf;
  is_input_.resize(buffers_.size());
  for (const int32_t buffer : inputs_) is_input_[buffer] = true;
  const auto on_device = std::find_if(buffers_.begin(), buffers_.end(), [](const Buffer &buffer) {
    return buffer.device.type() == kDeviceType;
  });
  if (on_device != buffers_.end()) device_index_ = on_device->device.index();
  auto *buffers = arena_new<graft_graph_buffer>(arena_.get(), buffers_.size());
  for (size_t i = 0; i < buffers_.size(); i++)
    buffers[i] = {geometry(buffers_[i].dtype, buffers_[i].sizes, buffers_[i].strides), false};
  for (const View &output : outputs_) buffers[describe(output).buffer].is_output = true;
  auto *ops = arena_new<graft_graph_op>(arena_.get(), nodes_.size());
  const std::vector<bool> is_apart = inputs_with_no_alias();
  for (size_t i = 0; i < nodes_.size(); i++) ops[i] = describe(nodes_[i], is_apart);
  description_ = {buffers, ops, buffers_.size(), nodes_.size(),
                  dtype_of(c10::get_default_dtype_as_scalartype())};
  current_replay(current_settings()->is_deterministic);
}

std::shared_ptr<graft_replay> Graph::current_replay(bool is_deterministic) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<graft_replay> &replay = replays_[is_deterministic];
  if (!replay || !graft_replay_is_current(replay.get())) {
    graft_replay *made = nullptr;
    check(graft_replay_create(backend, &description_, is_deterministic, &made));
    replay.reset(made, graft_replay_release);
  }
  return replay;
}

size_t Graph::fused_count() {
  return graft_replay_fused_count(current_replay(current_settings()->is_deterministic).get());
}

std::string Graph::origin_of(int32_t buffer) const {
  for (const Node &node : nodes_)
    for (const View &made : node.makes)
      if (made.buffer == buffer) return c10::str("a result of ", node.op.operator_name());
  return "an input of the graph";
}

void Graph::print(std::ostream &out) const {
  const auto list = [&](const std::vector<View> &views) {
    for (const View &view : views) out << " %" << view.buffer << c10::IntArrayRef(view.sizes);
  };
  for (const Node &node : nodes_) {
    out << node.op.operator_name();
    list(node.reads);
    out << " ->";
    list(node.makes);
    out << '\n';
  }
}

// ---------------------------------------------------------------------------- Running

class Graph::Frame {
 public:
  explicit Frame(const Graph &graph) : graph_(graph), tensors_(graph.buffers_.size()) {}

  void put(int32_t index, at::Tensor tensor) { tensors_[index] = std::move(tensor); }

  at::Tensor get(const View &view, bool minds_strides) {
    const Buffer &buffer = graph_.buffers_[view.buffer];
    if (!view.offset && view.sizes == buffer.sizes && view.strides == buffer.strides) {
      // What a kernel saves for backward in a form of its own is passed on as it is.
      const at::Tensor &tensor = tensors_[view.buffer];
      return minds_strides && tensor.defined() && tensor.sizes().equals(buffer.sizes) &&
                     tensor.dtype() == buffer.dtype && tensor.device() == buffer.device
                 ? as_traced(view.buffer)
                 : tensor;
    }
    const at::Tensor &whole = as_traced(view.buffer);
    const int64_t offset = whole.storage_offset() + view.offset;
    at::Tensor viewed =
        is_ours(whole) ? tensor_on(whole.storage(), whole.dtype(), view.sizes, view.strides, offset)
                       : whole.as_strided(view.sizes, view.strides, offset);
    share_version(viewed, whole);
    return viewed;
  }

  graft_frame for_runtime(const graft_settings *settings) {
    return {
        this,
        [](void *self, size_t index) noexcept {
          return guarded([&] { return static_cast<Frame *>(self)->call(index); });
        },
        [](void *, graft_device *device, graft_stream **out_stream) noexcept {
          return guarded([&]() -> graft_status {
            *out_stream = current_stream(device_of(device).index());
            return nullptr;
          });
        },
        [](void *self, int32_t buffer, bool is_new, graft_stream *stream,
           graft_view *out) noexcept {
          return guarded(
              [&] { return static_cast<Frame *>(self)->find(buffer, is_new, stream, *out); });
        },
        [](void *self, int32_t buffer) noexcept {
          static_cast<Frame *>(self)->tensors_[buffer].reset();
        },
        settings,
    };
  }

 private:
  // Programs and views count on what was traced. A kernel may have chosen other strides, or
  // another dtype for what it saves for backward.
  const at::Tensor &as_traced(int32_t index) {
    const Buffer &buffer = graph_.buffers_[index];
    at::Tensor &tensor = tensors_[index];
    TORCH_CHECK(tensor.defined() && tensor.sizes().equals(buffer.sizes), graph_.origin_of(index),
                " was traced with sizes ", c10::IntArrayRef(buffer.sizes), ", but is ",
                tensor.defined() ? c10::str("of sizes ", tensor.sizes()) : "None");
    bool fits = tensor.dtype() == buffer.dtype && tensor.device() == buffer.device &&
                !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor();
    for (size_t d = 0; d < buffer.sizes.size() && tensor.numel(); d++)
      fits &= buffer.sizes[d] == 1 || tensor.strides()[d] == buffer.strides[d];
    if (!fits)
      tensor = at::empty_strided(buffer.sizes, buffer.strides,
                                 at::dtype(buffer.dtype).device(buffer.device))
                   .copy_(tensor);
    return tensor;
  }

  graft_status call(size_t index) {
    const Node &node = graph_.nodes_[index];
    const View *next = node.reads.data();
    stack_.clear();
    for (const c10::IValue &arg : node.args)
      stack_.push_back(map_tensors(arg, [&](const at::Tensor &tensor) {
        return is_mark(tensor) ? get(*next++, node.minds_strides) : tensor;
      }));
    if (node.minds_strides && is_view(node.op.schema()) && stack_[0].isTensor())
      call_view(node, stack_);
    else if (node.autocast)
      call_under_autocast(node, stack_);
    else
      node.op.callBoxed(stack_);
    next = node.makes.data();
    for (size_t i = 0; i < node.results.size(); i++) take(node.results[i], stack_[i], next);
    stack_.clear();
    return nullptr;
  }

  void take(const c10::IValue &expected, c10::IValue &given, const View *&next) {
    if (expected.isTensor() && is_mark(expected.toTensor()))
      return put(next++->buffer, given.isTensor() ? std::move(given).toTensor() : at::Tensor());
    for (size_t i = 0; expected.isList() && i < expected.toListRef().size(); i++) {
      c10::IValue item = given.toList().get(i);
      take(expected.toListRef()[i], item, next);
    }
  }

  graft_status find(int32_t index, bool is_new, graft_stream *stream, graft_view &out) {
    if (is_new) {
      const Buffer &buffer = graph_.buffers_[index];
      const graft_tensor &tensor = graph_.description_.buffers[index].geometry;
      graft_buffer *memory = nullptr;
      if (tensor.element_count)
        check(graft_buffer_allocate(stream, tensor.element_count * tensor.element_size_bytes,
                                    &memory));
      tensors_[index] = tensor_on(storage_of(memory, graft_stream_device(stream)), buffer.dtype,
                                  buffer.sizes, buffer.strides, 0);
    }
    out = view_of(is_new ? tensors_[index] : as_traced(index), stream);
    return nullptr;
  }

  const Graph &graph_;
  std::vector<at::Tensor> tensors_;  // By buffer.
  torch::jit::Stack stack_;
};

std::vector<at::Tensor> Graph::run(std::vector<at::Tensor> inputs) {
  TORCH_CHECK(inputs.size() == inputs_.size(), "the graph takes ", inputs_.size(), " tensors");
  if (!device_index_) return run_nodes(std::move(inputs));
  std::vector<at::Tensor> written, outputs;  // The frame lets go of its own references.
  for (size_t i = 0; i < inputs.size(); i++)
    if (is_written_[inputs_[i]]) written.push_back(inputs[i]);
  const auto list_tensors = [&](UseTensor use) {
    for (const at::Tensor &tensor : inputs) use(tensor, false);
    for (const at::Tensor &tensor : written) use(tensor, true);
  };
  with_sharing(list_tensors, [&] { outputs = run_as_work(std::exchange(inputs, {}), written); });
  return outputs;
}

// The trace turns a write to a few elements into a read of them all and a write of them all.
std::vector<at::Tensor> Graph::run_as_work(std::vector<at::Tensor> inputs, at::TensorList written) {
  if (written.empty() && !Work::is_queued()) return run_nodes(std::move(inputs));

  Work work(current_stream(*device_index_));
  for (const at::Tensor &tensor : inputs) work.add_operand(tensor, GRAFT_ACCESS_READ);
  for (const at::Tensor &tensor : written) work.add_operand(tensor, GRAFT_ACCESS_WRITE);
  work.begin(Work::Writes::kPartly);
  std::vector<at::Tensor> outputs = run_nodes(std::move(inputs));
  for (size_t i = 0; i < outputs.size(); i++)
    if (!is_input_[outputs_[i].buffer]) work.add_result(outputs[i]);
  return outputs;
}

std::vector<at::Tensor> Graph::run_nodes(std::vector<at::Tensor> inputs) {
  const PlainOps plain;
  const graft_settings *settings = current_settings(products_);
  const auto replay = current_replay(settings->is_deterministic);
  for (const Node *node : nondeterministic_nodes_) alert_if_deterministic(node->op);
  const bool goes_op_by_op = is_being_recorded() || overwrites_shared_memory(inputs);
  Frame frame(*this);
  for (size_t i = 0; i < inputs.size(); i++) frame.put(inputs_[i], std::move(inputs[i]));
  const graft_frame functions = frame.for_runtime(settings);
  if (goes_op_by_op) {
    for (size_t i = 0; i < nodes_.size(); i++) check(functions.call(&frame, i));
  } else {
    check(graft_replay_run(replay.get(), &functions));
  }
  std::vector<at::Tensor> outputs;
  outputs.reserve(outputs_.size());
  std::vector<bool> is_given(buffers_.size());
  for (const View &output : outputs_) {
    at::Tensor &tensor = outputs.emplace_back(frame.get(output, true));
    // A view of all of a buffer, as `detach` gives, is still another tensor.
    if (is_given[output.buffer] && tensor.defined() && tensor.use_count() > 1)
      tensor = tensor.tensor_data();
    is_given[output.buffer] = true;
  }
  return outputs;
}

}  // namespace graft
