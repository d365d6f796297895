#include "bridge/dispatch/work.h"

#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/autograd/graph_task.h>

#include <string_view>
#include <type_traits>

#include "bridge/frontend.h"

namespace graft {
namespace {

// Autograd hands a thread's debug info on to the threads that run its backward pass.
struct Caller final : c10::DebugInfoBase {
  explicit Caller(uint64_t number) : thread(number) {}
  const uint64_t thread;
};

// Older PyTorch has an enumeration here.
template <typename Kind = c10::DebugInfoKind>
Kind kind_of_caller() {
  static constexpr std::string_view kName = "graft";
  if constexpr (std::is_enum_v<Kind>)
    return static_cast<Kind>(kName[0]);
  else
    return Kind(&kName);
}

// A running profiler has to find its own info on top when it stops.
void label_this_thread(uint64_t thread) {
  using Info = c10::ThreadLocalDebugInfo;
  const c10::DebugInfoKind profiler = c10::DebugInfoKind::PROFILER_STATE;
  std::shared_ptr<c10::DebugInfoBase> lifted;
  const auto caller = std::make_shared<Caller>(thread);
  if (Info::get(profiler)) attempt([&] { lifted = Info::_pop(profiler); });
  Info::_push(kind_of_caller(), caller);
  if (lifted) Info::_push(profiler, std::move(lifted));
}

}  // namespace

uint64_t find_caller(uint64_t thread) noexcept {
  if (const c10::DebugInfoBase *info = c10::ThreadLocalDebugInfo::get(kind_of_caller()))
    return static_cast<const Caller *>(info)->thread;
  // Its caller has never used the device, so the pass counts as a thread that has ended.
  if (const int pass = torch::autograd::get_current_graph_task_id(); pass >= 0)
    return UINT64_MAX - static_cast<uint64_t>(pass);
  attempt([&] { label_this_thread(thread); });
  return thread;
}

void install_work() { Work::is_queued_ = graft_work_is_queued(backend); }

// With no buffer if the tensor has no memory on a device.
graft_operand_span Work::span_of(const at::Tensor &tensor, graft_access access) const {
  if (!tensor.defined() || !is_ours(tensor) || !tensor.has_storage() || !tensor.numel()) return {};
  const c10::Storage &storage = tensor.storage();
  graft_buffer *buffer = buffer_of(storage.data_ptr());
  if (!buffer || !(access & GRAFT_ACCESS_WRITE)) return {buffer, nullptr, 0, 0, access, false};
  graft_stream *stream = graft_buffer_device(buffer) == graft_stream_device(stream_)
                             ? stream_
                             : current_stream(tensor.device().index());
  if (!is_queued_ && tensor.nbytes() == storage.nbytes())
    return {buffer, stream, 0, UINT64_MAX, access, false};
  graft_view view = geometry_of(tensor);
  view.stream = stream;
  const auto *start = static_cast<const char *>(graft_buffer_address(buffer));
  graft_view_place(
      &view, buffer,
      static_cast<const char *>(storage.data_ptr().get()) - start + offset_bytes_of(tensor));
  return graft_operand_span_of(&view, access);
}

void Work::add_operand(const at::Tensor &tensor, graft_access access) {
  const bool is_written = access & GRAFT_ACCESS_WRITE;
  if (!is_written && !is_queued_) return;
  const graft_operand_span span = span_of(tensor, access);
  if (span.buffer) operands_.push_back(span);
  if (is_written && is_queued_) written_tensors_.push_back(&tensor);
}

C10_ALWAYS_INLINE void Work::add_described(const at::Tensor &tensor, const graft_view &view,
                                           graft_access access) {
  const bool is_written = access & GRAFT_ACCESS_WRITE;
  if (is_written && is_queued_) written_tensors_.push_back(&tensor);
  if (!view.buffer) return;
  // Set in place: copying a span that was just built stalls the processor.
  graft_operand_span &span = operands_.emplace_back();
  span.buffer = view.buffer;
  span.access = access;
  if (!is_written) return;
  span.stream = view.stream;
  span.first_byte = view.tensor.offset_bytes;
  const bool is_contiguous = tensor.is_contiguous();
  span.end_byte = span.first_byte +
                  (is_contiguous ? graft_view_size_bytes(&view) : graft_view_span_bytes(&view));
  span.is_dense = is_contiguous || graft_view_is_dense(&view);
}

void Work::begin(Writes writes) {
  work_.downloads = false;
  work_.stream = stream_;
  work_.operands = operands_.data();
  work_.operand_count = operands_.size();
  work_.rewrites = writes == Writes::kPartly;
  work_.writes_exactly = writes == Writes::kExactly;
  check(graft_work_begin(&work_));
  has_begun_ = true;
}

void Work::begin(const Call &call, Writes writes, const graft_value *described) {
  for (size_t i = 0; i < call.args.size(); i++) {
    const Operator::Argument &arg = call.op.args[i];
    if (!is_queued_ && !arg.may_change()) continue;
    graft_access access = writes == Writes::kLater ? GRAFT_ACCESS_READ : arg.access;
    if (arg.may_write && call.op.is_pytorchs_own) access |= GRAFT_ACCESS_WRITE;
    if (!is_queued_ && !(access & GRAFT_ACCESS_WRITE)) continue;
    if (described && described[i].kind == GRAFT_KIND_TENSOR)
      add_described(call.args[i].toTensor(), *graft_view_of(&described[i]), access);
    else
      for_each_tensor(call.args[i], [&](const at::Tensor &tensor) { add_operand(tensor, access); });
  }
  begin(writes);
}

void Work::add_result(const at::Tensor &tensor) {
  if (!is_queued_) return;
  const graft_operand_span span = span_of(tensor, GRAFT_ACCESS_WRITE);
  if (span.buffer) written_.push_back(span);
}

void Work::end() noexcept {
  for (const at::Tensor *tensor : written_tensors_) attempt([&] { add_result(*tensor); });
  graft_work_end(&work_, written_.data(), written_.size());
}

}  // namespace graft
