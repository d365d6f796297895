#include "bridge/graph/graph.h"

#include <ATen/EmptyTensor.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/ScopeExit.h>

#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/values.h"
#include "bridge/frontend.h"

namespace graft {
namespace {

graft_tensor geometry(caffe2::TypeMeta dtype, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  graft_tensor tensor{};
  tensor.element_count = c10::multiply_integers(sizes);
  tensor.sizes = sizes.data();
  tensor.strides = strides.data();
  tensor.rank = static_cast<int32_t>(sizes.size());
  tensor.element_size_bytes = static_cast<uint32_t>(dtype.itemsize());
  tensor.dtype = dtype_of(dtype.toScalarType());
  return tensor;
}

// So that autograd notices a write to the whole after the view was saved.
void share_version(const at::Tensor &view, const at::Tensor &whole) {
  if (!whole.is_inference() && !view.is_inference())
    view.unsafeGetTensorImpl()->set_version_counter(whole.unsafeGetTensorImpl()->version_counter());
}

// With no cache of casts, which would keep a weight's old value for later replays.
void call_under_autocast(const Node &node, torch::jit::Stack &stack) {
  const auto set = [](bool is_enabled, at::ScalarType dtype, bool caches) {
    at::autocast::set_autocast_enabled(kDeviceType, is_enabled);
    at::autocast::set_autocast_dtype(kDeviceType, dtype);
    at::autocast::set_autocast_cache_enabled(caches);
  };
  const at::ScalarType dtype = at::autocast::get_autocast_dtype(kDeviceType);
  const bool caches = at::autocast::is_autocast_cache_enabled();
  const auto restore = c10::make_scope_exit([&] { set(false, dtype, caches); });
  set(true, *node.autocast, false);
  node.op.callBoxed(stack);
}

void call_view(const Node &node, torch::jit::Stack &stack) {
  const at::Tensor whole = stack[0].toTensor();
  node.op.callBoxed(stack);
  for (const c10::IValue &result : stack)
    for_each_tensor(result, [&](const at::Tensor &view) { share_version(view, whole); });
}

}  // namespace

const at::Tensor &view_mark() {
  static const auto &mark = *new at::Tensor(at::detail::empty_meta({0}, at::kFloat));
  return mark;
}

// ---------------------------------------------------------------------------- Describing

Node::Node(const c10::OperatorHandle &handle)
    : op(handle),
      minds_strides(is_view(op.schema()) ||
                    op.operator_name().name.rfind("aten::as_strided", 0) == 0) {}

graft_traced_call Graph::describe(const Node &node) {
  const size_t read_count = node.reads.size(), count = read_count + node.makes.size();
  auto *views = arena_new<graft_graph_view>(arena_.get(), count);
  for (size_t i = 0; i < count; i++) {
    const View &view = i < read_count ? node.reads[i] : node.makes[i - read_count];
    views[i] = {{}, view.offset, view.buffer, 0};
    views[i].geometry.tensor = geometry(buffers_.at(view.buffer).dtype, view.sizes, view.strides);
  }

  graft_graph_view *next = views;
  bool has_constants = false;
  const auto describe_tensor = [&](const at::Tensor &tensor, size_t index) -> const graft_tensor * {
    static const graft_view constant{};
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return nullptr;
    has_constants |= !is_mark(tensor);
    if (!is_mark(tensor)) return &constant.tensor;
    next->arg_index = static_cast<uint32_t>(index);
    return &next++->geometry.tensor;
  };
  const TensorFinder find(describe_tensor);
  const auto op = kernel_refusal(node.op) ? nullptr : operator_of(node.op);
  graft_described args{}, results{};
  describe_values(op.get(), node.args, arena_.get(), args, &find);
  describe_values(nullptr, node.results, arena_.get(), results, &find);

  const bool may_fuse = op && !has_constants && !args.is_unfaithful && op->is_pytorchs_own &&
                        !foreign_kernel_on_top(node.op);
  return {op ? op->record : record_of(node.op), views,         read_count, node.makes.size(),
          may_fuse ? args.values : nullptr,     results.values};
}

void Graph::compile() {
  auto *buffers = arena_new<graft_graph_buffer>(arena_.get(), buffers_.size());
  for (size_t i = 0; i < buffers_.size(); i++) {
    const Buffer &buffer = buffers_[i];
    buffers[i] = {geometry(buffer.dtype, buffer.sizes, buffer.strides), false,
                  buffer.device.type() == kDeviceType ? device_at(buffer.device.index()) : nullptr};
  }
  for (const View &output : outputs_) buffers[output.buffer].is_output = true;
  auto *calls = arena_new<graft_traced_call>(arena_.get(), nodes_.size());
  for (size_t i = 0; i < nodes_.size(); i++) calls[i] = describe(nodes_[i]);
  const graft_traced_graph traced{buffers,
                                  calls,
                                  inputs_.data(),
                                  buffers_.size(),
                                  nodes_.size(),
                                  inputs_.size(),
                                  dtype_of(c10::get_default_dtype_as_scalartype())};
  check(graft_compiled_graph_create(backend, &traced, current_settings()->is_deterministic,
                                    &compiled_));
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

  graft_frame for_runtime() {
    return {
        this,
        [](void *self, size_t index) noexcept {
          return guarded([&] { return static_cast<Frame *>(self)->call(index); });
        },
        find_current_stream,
        [](void *self, int32_t buffer, bool is_new, graft_stream *stream,
           graft_view *out) noexcept {
          return guarded(
              [&] { return static_cast<Frame *>(self)->find(buffer, is_new, stream, *out); });
        },
        [](void *self, int32_t buffer) noexcept {
          static_cast<Frame *>(self)->tensors_[buffer].reset();
        },
        current_settings(graft_compiled_graph_products(graph_.compiled_)),
        [](void *self, int32_t buffer) noexcept {
          return peek_view(static_cast<Frame *>(self)->tensors_[buffer]);
        },
        alert_if_deterministic,
    };
  }

 private:
  std::string origin_of(int32_t buffer) const {
    const char *op = graft_compiled_graph_maker(graph_.compiled_, buffer);
    return op ? c10::str("a result of ", op) : "an input of the graph";
  }

  // Programs and views count on what was traced. A kernel may have chosen other strides, or
  // another dtype for what it saves for backward.
  const at::Tensor &as_traced(int32_t index) {
    const Buffer &buffer = graph_.buffers_[index];
    at::Tensor &tensor = tensors_[index];
    TORCH_CHECK(tensor.defined() && tensor.sizes().equals(buffer.sizes), origin_of(index),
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
      graft_buffer *memory = nullptr;
      if (const int64_t count = c10::multiply_integers(buffer.sizes))
        check(graft_buffer_allocate(stream, count * buffer.dtype.itemsize(), &memory));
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
  const PlainOps plain;
  Frame frame(*this);
  for (size_t i = 0; i < inputs.size(); i++) frame.put(inputs_[i], std::move(inputs[i]));
  const graft_frame functions = frame.for_runtime();
  check(graft_compiled_graph_run(compiled_, &functions));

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
