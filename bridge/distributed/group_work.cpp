// A group's requests, as PyTorch's Work and its future.
#include <c10/core/StreamGuard.h>

#include "bridge/distributed/group.h"
#include "bridge/graph/capture.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

std::optional<c10::Device> common_device(at::TensorList inputs, at::TensorList outputs) {
  std::optional<c10::Device> device;
  for (const at::TensorList tensors : {inputs, outputs})
    for (const at::Tensor &tensor : tensors) {
      if (!tensor.defined()) continue;
      TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
                  "the backend 'graft' takes only dense tensors");
      TORCH_CHECK(tensor.is_cpu() || is_ours(tensor), "the backend 'graft' takes tensors on ",
                  graft_backend_name(backend), " or the CPU, but got one on ", tensor.device());
      TORCH_CHECK(!device || device == tensor.device(),
                  "the tensors of a collective must be on one device, but there are ", *device,
                  " and ", tensor.device());
      device = tensor.device();
    }
  return device;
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

GroupWork::GroupWork(int rank, c10d::OpType type, const char *title, uint64_t number)
    : Work(rank, type, title), number_(number) {}

GroupWork::~GroupWork() {
  for (graft_request *request : requests_) graft_request_release(request);
}

void GroupWork::submit(graft_group *group, graft_collective collective, at::TensorList inputs,
                       at::TensorList outputs, at::TensorList results) {
  const auto device = common_device(inputs, outputs);
  if (device && device->type() == kDeviceType) {
    TORCH_CHECK(!is_recorded(*device), "a collective cannot be captured");
    collective.stream = current_stream(device->index());
    device_ = device;
  }
  holds_host_ |= collective.pattern == GRAFT_BARRIER;

  for (const at::Tensor &output : outputs)
    if (output.defined()) make_writable(output);
  c10::SmallVector<graft_view, 2> views;
  graft_view nothing{};
  for (const at::TensorList tensors : {inputs, outputs})
    for (const at::Tensor &tensor : tensors) {
      views.push_back(tensor.defined() ? view_of(tensor, collective.stream) : graft_view{});
      if (!tensor.defined()) continue;
      storages_.push_back(tensor.storage());
      nothing.tensor.dtype = views.back().tensor.dtype;
      nothing.tensor.element_size_bytes = views.back().tensor.element_size_bytes;
      nothing.foreign_dtype = views.back().foreign_dtype;
    }
  for (graft_view &view : views)
    if (!view.tensor.element_size_bytes) view = nothing;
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
  if (graft_status status = graft_group_submit(group, &collective, &requests_.emplace_back())) {
    requests_.pop_back();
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

// A future marks its point in the current stream, and makes those of its readers wait for that.
void GroupWork::complete(c10::ivalue::Future &future) const {
  c10::OptionalStreamGuard guard;
  try {
    graft_stream *last = nullptr;
    for (graft_request *request : requests_) {
      check_request(graft_request_await(request, 0));
      if (graft_request_stream(request)) last = graft_request_stream(request);
    }
    for (graft_request *request : requests_)
      if (graft_request_stream(request) && graft_request_stream(request) != last)
        check(graft_event_block(graft_request_event(request), last));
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
  if (device_) devices.push_back(*device_);
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
  // Not by the count, which a wait may overtake.
  const bool is_finished =
      is_sealed_ && std::all_of(requests_.begin(), requests_.end(), graft_request_is_issued);
  is_future_pending_ = !is_finished;
  future_place_ = graft_program_position();
  lock.unlock();
  if (is_finished) complete(*future_);
  return future_;
}

bool GroupWork::wait(std::chrono::milliseconds timeout) {
  for (graft_request *request : requests_) {
    graft_status status = graft_request_await(request, std::max<int64_t>(timeout.count(), 0));
    TORCH_CHECK_WITH(DistBackendError, status != GRAFT_DECLINED, c10d::opTypeToString(opType_),
                     " timed out: it was not done after a wait of ", timeout.count(), " ms");
    check_request(status);
    graft_event *end = graft_request_event(request);
    if (!end) continue;
    const c10::Device device = torch_stream(graft_request_stream(request)).device();
    check(holds_host_ ? graft_event_synchronize(end)
                      : graft_event_block(end, current_stream(device.index())));
  }
  Work::synchronize();
  // So that the future has its value when this returns. One that is not sealed never would.
  std::unique_lock lock(future_mutex_);
  const auto future = is_sealed_ ? future_ : decltype(future_)();
  lock.unlock();
  if (future) future->wait();
  return true;
}

bool GroupWork::isCompleted() {
  for (graft_request *request : requests_) {
    bool is_complete = graft_request_is_issued(request);
    if (is_complete && graft_request_event(request))
      check(graft_event_query(graft_request_event(request), &is_complete));
    if (!is_complete) return false;
  }
  return true;
}

std::exception_ptr GroupWork::exception() const {
  try {
    for (graft_request *request : requests_)
      if (graft_request_is_issued(request)) check_request(graft_request_await(request, 0));
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

int GroupWork::sourceRank() const {
  TORCH_CHECK(requests_.size() == 1, "only a single receive has a source");
  check_request(graft_request_await(requests_[0], 0));
  return graft_request_peer(requests_[0]);
}

}  // namespace graft
