// A group's requests, as PyTorch's Work and its future.
#include <c10/core/StreamGuard.h>

#include "bridge/distributed/group.h"
#include "bridge/frontend.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

graft_view view_for_group(const at::Tensor &tensor) {
  TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
              "the backend 'graft' takes only dense tensors");
  TORCH_CHECK(tensor.is_cpu() || is_ours(tensor), "the backend 'graft' takes tensors on ",
              graft_backend_name(backend), " or the CPU, but got one on ", tensor.device());
  return view_of(tensor, tensor.is_cpu() ? nullptr : current_stream(tensor.device().index()));
}

}  // namespace

void check_request(graft_status status) {
  if (!status) return;
  try {
    raise(status);
  } catch (const c10::OutOfMemoryError &) {
    throw;
  } catch (const c10::Error &error) {
    C10_THROW_ERROR(DistBackendError, error.msg());
  }
}

std::atomic<bool> GroupWork::is_exiting;

void GroupWork::submit(graft_group *group, graft_verb verb, graft_collective collective,
                       at::TensorList inputs, at::TensorList outputs, at::TensorList results) {
  for (const at::Tensor &output : outputs)
    if (output.has_storage()) make_writable(output);
  c10::SmallVector<graft_view, 2> views;
  for (const at::TensorList tensors : {inputs, outputs})
    for (const at::Tensor &tensor : tensors) {
      views.push_back(view_for_group(tensor));
      storages_.push_back(tensor.storage());
    }
  results_.insert(results_.end(), results.begin(), results.end());

  collective.inputs = views.data();
  collective.input_count = inputs.size();
  collective.outputs = views.data() + inputs.size();
  collective.output_count = outputs.size();
  collective.on_issued = on_issued;
  collective.context = this;
  {
    const std::lock_guard lock(future_mutex_);
    unfinished_++;
  }
  c10::raw::intrusive_ptr::incref(this);
  if (graft_status status = graft_batch_submit(&batch_, group, verb, collective)) {
    on_issued(this);
    raise(status);
  }
}

void GroupWork::on_issued(void *work) noexcept {
  if (is_exiting) return;
  const auto self = c10::intrusive_ptr<GroupWork>::reclaim(static_cast<GroupWork *>(work));
  attempt([&] { self->count_down(); });
}

void GroupWork::count_down() {
  std::unique_lock lock(future_mutex_);
  if (--unfinished_) return;
  const auto future = is_future_pending_ ? future_ : decltype(future_)();
  lock.unlock();
  finish();
  if (!future) return;
  graft_program_resume_at(future_place_);
  complete(*future);
}

// A future records an event on the current stream, for which its readers' streams then wait.
void GroupWork::complete(c10::ivalue::Future &future) const {
  c10::OptionalStreamGuard guard;
  try {
    graft_stream *last = nullptr;
    check_request(graft_batch_join(&batch_, &last));
    if (last) guard.reset_stream(torch_stream(last));
  } catch (...) {
    return future.setError(std::current_exception());
  }
  future.markCompleted(results_);
}

c10::intrusive_ptr<c10::ivalue::Future> GroupWork::getFuture() {
  std::unique_lock lock(future_mutex_);
  if (future_) return future_;
  std::vector<c10::Device> devices;
  if (batch_.device) devices.push_back(device_of(batch_.device));
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
  // Ask each request, since a wait can return before `unfinished_` is updated.
  const bool is_finished = is_sealed_ && graft_batch_is_issued(&batch_);
  is_future_pending_ = !is_finished;
  future_place_ = graft_program_position();
  lock.unlock();
  if (is_finished) complete(*future_);
  return future_;
}

bool GroupWork::wait(std::chrono::milliseconds timeout) {
  check_request(graft_batch_wait(&batch_, timeout.count(), find_current_stream));
  Work::synchronize();
  // So that the future has its value when this returns. One that is not sealed never would.
  std::unique_lock lock(future_mutex_);
  const auto future = is_sealed_ ? future_ : decltype(future_)();
  lock.unlock();
  if (future) future->wait();
  return true;
}

bool GroupWork::isCompleted() {
  bool is_complete = false;
  check(graft_batch_query(&batch_, &is_complete));
  return is_complete;
}

std::exception_ptr GroupWork::exception() const {
  try {
    check_request(graft_batch_failure(&batch_));
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

int GroupWork::sourceRank() const {
  int32_t sender = 0;
  check_request(graft_batch_find_sender(&batch_, &sender));
  return sender;
}

}  // namespace graft
