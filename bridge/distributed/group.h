// The parts of the c10d backend. The runtime's graft_group does the work.
#pragma once

#include <mutex>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <unordered_set>

#include "bridge/bridge.h"

namespace graft {

// As `check`, but raises DistBackendError.
void check_request(graft_status status);

// Gloo and a store of PyTorch's, as the runtime asks for them.
struct Transport {
  static const graft_transport functions;  // Their context is a Transport.

  Transport(c10::intrusive_ptr<c10d::Backend> gloo, c10::intrusive_ptr<c10d::Store> keys);

  struct Store : graft_store {
    c10::intrusive_ptr<c10d::Store> shared;
    mutable c10::intrusive_ptr<c10d::Store> keys;
    mutable std::once_flag has_keys;
  } store;
  c10::intrusive_ptr<c10d::Backend> gloo;
  std::mutex mutex;
  std::unordered_set<c10d::Work *> messages;  // Those under way.
};

// One call of torch.distributed, which may be several requests.
class GroupWork final : public c10d::Work {
 public:
  // Once set, no thread of a group touches a future or a tensor, and so Python, again.
  static std::atomic<bool> is_exiting;

  GroupWork(int rank, c10d::OpType type, const char *title, uint64_t number)
      : Work(rank, type, title), number_(number) {}
  ~GroupWork() override { graft_batch_release(&batch_); }

  void submit(graft_group *group, graft_verb verb, graft_collective collective,
              at::TensorList inputs, at::TensorList outputs, at::TensorList results);

  // Call after the last submit.
  void seal() {
    is_sealed_ = true;
    count_down();
  }

  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  bool isCompleted() override;
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return number_; }

 private:
  static void on_issued(void *work) noexcept;
  void count_down();
  void complete(c10::ivalue::Future &future) const;

  const uint64_t number_;
  graft_batch batch_{};
  std::vector<c10::Storage> storages_;
  std::vector<at::Tensor> results_;
  bool is_sealed_ = false;

  std::mutex future_mutex_;
  int unfinished_ = 1;  // Requests, and the seal.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool is_future_pending_ = false;  // Whoever brings `unfinished_` to 0 completes it.
  uint64_t future_place_ = 0;  // Callbacks in C++ count as attached when the future was asked for.
};

}  // namespace graft
