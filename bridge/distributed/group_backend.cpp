// The c10d backend: says which of the runtime's verbs each call of torch.distributed is.
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "bridge/dispatch/call.h"
#include "bridge/distributed/group.h"

namespace graft {
namespace {

using Tensors = std::vector<at::Tensor>;
using TensorLists = std::vector<Tensors>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using c10d::OpType;

constexpr int64_t kPatienceAtExitMs = 2000;

struct Verb {
  graft_verb verb;
  OpType type;
};

#define VERB(name, type) (Verb{GRAFT_VERB_##name, OpType::type})

template <typename List>
auto &only(List &list) {
  TORCH_CHECK(list.size() == 1, "expected one tensor or list, but got ", list.size());
  return list[0];
}

void set_reduction(graft_collective &collective, const c10d::ReduceOp &op) {
  using Op = c10d::ReduceOp;
  switch (op.op_) {
    case Op::SUM: break;
    case Op::AVG: collective.is_average = true; break;
    case Op::PRODUCT: collective.reduction = GRAFT_REDUCTION_PRODUCT; break;
    case Op::MIN: collective.reduction = GRAFT_REDUCTION_MIN; break;
    case Op::MAX: collective.reduction = GRAFT_REDUCTION_MAX; break;
    case Op::BAND: collective.reduction = GRAFT_REDUCTION_AND; break;
    case Op::BOR: collective.reduction = GRAFT_REDUCTION_OR; break;
    case Op::BXOR: collective.reduction = GRAFT_REDUCTION_XOR; break;
    default: {
      TORCH_CHECK(op.op_ == Op::PREMUL_SUM && op.supplement_, "unknown reduction ", +op.op_);
      const auto &given = static_cast<const c10d::NCCLPreMulSumSupplement &>(*op.supplement_);
      collective.factor =
          given.tensor_factor.defined() ? given.tensor_factor.item<double>() : given.double_factor;
    }
  }
}

class GroupBackend;

// Keeps groups alive until they are closed, so that none is destroyed by its own thread.
std::mutex open_groups_mutex;
auto &open_groups = *new std::vector<c10::intrusive_ptr<GroupBackend>>;

class GroupBackend final : public c10d::Backend {
 public:
  GroupBackend(c10d::ProcessGroup &owner, int64_t timeout_ms, bool is_job)
      : Backend(owner.getRank(), owner.getSize()),
        transport_(owner.getBackend(at::kCPU), owner.getStore()),
        options_(c10::make_intrusive<Options>("graft", std::chrono::milliseconds(timeout_ms))) {
    const graft_meeting ranks{sizeof ranks, rank_, size_, &transport_.store, timeout_ms};
    check(graft_group_create(backend, &ranks, is_job, &Transport::functions, &transport_, &group_));
    init();
  }

  ~GroupBackend() override { graft_group_release(group_); }

  void close(int64_t patience_ms) {
    if (!graft_group_close(group_, patience_ms)) return;
    const std::lock_guard lock(open_groups_mutex);
    const auto is_this = [&](const auto &group) { return group.get() == this; };
    open_groups.erase(std::remove_if(open_groups.begin(), open_groups.end(), is_this),
                      open_groups.end());
  }

  void shutdown() override { close(options_->timeout.count()); }

  void abort() override {
    graft_group_abort(group_, graft_status_make(GRAFT_CODE_FAILED, "it has been aborted"));
    close(0);
  }

  const std::string getBackendName() const override { return options_->backend; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(std::chrono::milliseconds timeout) override { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_; }

  bool supportsSplitting() const override { return true; }

  // A new group like any other, which _distributed/groups.py connects. PyTorch may ask once for
  // each of the parent's device types, and keeps only the first.
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store> &store,
                                    const std::vector<int> &ranks,
                                    const c10::intrusive_ptr<Options> &options) override {
    const auto mine = std::find(ranks.begin(), ranks.end(), rank_);
    if (mine == ranks.end()) return nullptr;
    if (auto made = last_split_.lock(); made && last_split_name_ == options->group_name)
      return made;

    const auto owner = c10::make_intrusive<c10d::ProcessGroup>(
        store, static_cast<int>(mine - ranks.begin()), static_cast<int>(ranks.size()));
    torch::jit::Stack stack{owner, options->timeout.count()};
    op_named("graft_groups::connect").callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
    auto made = stack[0].toCustomClass<c10d::ProcessGroup>()->getBackend(kDeviceType);
    last_split_ = made;
    last_split_name_ = options->group_name;
    return made;
  }

  void startCoalescing() override {
    batch_ = begin(OpType::COALESCED, "coalesced");
    batching_thread_ = std::this_thread::get_id();
  }

  WorkPtr endCoalescing() override {
    TORCH_CHECK(is_batching(), "coalescing has not been started");
    batching_thread_ = std::thread::id();
    batch_->seal();
    return std::move(batch_);
  }

  // _sparse/collectives.py has given a sparse tensor the same indices on all ranks.
  WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override {
    const bool is_sparse = only(tensors).is_sparse() && is_ours(tensors[0]);
    return one(VERB(ALL_REDUCE, ALLREDUCE), reducing(options), {},
               is_sparse ? tensors[0]._values() : tensors[0], tensors);
  }

  WorkPtr allreduce_coalesced(Tensors &tensors,
                              const c10d::AllreduceCoalescedOptions &options) override {
    return one(VERB(ALL_REDUCE, ALLREDUCE_COALESCED), reducing(options), {}, tensors);
  }

  WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override {
    return one(VERB(REDUCE, REDUCE), reducing(options, options.rootRank), {}, only(tensors));
  }

  WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override {
    return one(VERB(BROADCAST, BROADCAST), moving(options, options.rootRank), {}, only(tensors));
  }

  WorkPtr allgather(TensorLists &outputs, Tensors &inputs,
                    const c10d::AllgatherOptions &options) override {
    return one(VERB(ALL_GATHER, ALLGATHER), moving(options), only(inputs), only(outputs));
  }

  WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                          const c10d::AllgatherOptions &options) override {
    return one(VERB(ALL_GATHER_FLAT, _ALLGATHER_BASE), moving(options), input, output);
  }

  // The outputs are by rank, and then by tensor.
  WorkPtr allgather_coalesced(TensorLists &outputs, Tensors &inputs,
                              const c10d::AllgatherOptions &options) override {
    TensorLists by_tensor(inputs.size());
    for (const Tensors &of_rank : outputs) {
      TORCH_CHECK(of_rank.size() == inputs.size(), "each rank needs an output for each input");
      for (size_t i = 0; i < inputs.size(); i++) by_tensor[i].push_back(of_rank[i]);
    }
    return each(VERB(ALL_GATHER_EVEN, ALLGATHER_COALESCED), moving(options), inputs, by_tensor);
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::AllgatherOptions &options) override {
    return each(VERB(ALL_GATHER_FLAT, COALESCED), moving(options), inputs, outputs);
  }

  WorkPtr gather(TensorLists &outputs, Tensors &inputs,
                 const c10d::GatherOptions &options) override {
    return one(VERB(GATHER, GATHER), moving(options, options.rootRank), only(inputs),
               options.rootRank == rank_ ? only(outputs) : Tensors());
  }

  // Older PyTorch does not declare it.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  virtual WorkPtr gather_into_tensor(at::Tensor &output, at::Tensor &input,
                                     const c10d::GatherOptions &options) {
    return one(VERB(GATHER_FLAT, GATHER), moving(options, options.rootRank), input,
               options.rootRank == rank_ ? Tensors{output} : Tensors());
  }

  WorkPtr scatter(Tensors &outputs, TensorLists &inputs,
                  const c10d::ScatterOptions &options) override {
    return one(VERB(SCATTER, SCATTER), moving(options, options.rootRank),
               options.rootRank == rank_ ? only(inputs) : Tensors(), only(outputs));
  }

  WorkPtr reduce_scatter(Tensors &outputs, TensorLists &inputs,
                         const c10d::ReduceScatterOptions &options) override {
    return one(VERB(REDUCE_SCATTER, REDUCE_SCATTER), reducing(options), only(inputs),
               only(outputs));
  }

  WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                               const c10d::ReduceScatterOptions &options) override {
    return one(VERB(REDUCE_SCATTER_FLAT, _REDUCE_SCATTER_BASE), reducing(options), input, output);
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::ReduceScatterOptions &options) override {
    return each(VERB(REDUCE_SCATTER_FLAT, COALESCED), reducing(options), inputs, outputs);
  }

  WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_rows,
                        std::vector<int64_t> &input_rows,
                        const c10d::AllToAllOptions &options) override {
    return one(VERB(ALL_TO_ALL_FLAT, ALLTOALL_BASE), moving(options), divide(input, input_rows),
               divide(output, output_rows), output);
  }

  WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                   const c10d::AllToAllOptions &options) override {
    return one(VERB(ALL_TO_ALL, ALLTOALL), moving(options), inputs, outputs);
  }

  WorkPtr send(Tensors &tensors, int peer, int tag) override {
    return one(VERB(SEND, SEND), message(peer, tag), only(tensors), {}, tensors);
  }

  WorkPtr recv(Tensors &tensors, int peer, int tag) override {
    return one(VERB(RECEIVE, RECV), message(peer, tag), {}, only(tensors));
  }

  WorkPtr recvAnysource(Tensors &tensors, int tag) override {
    return one(VERB(RECEIVE_FROM_ANY, RECVANYSOURCE), message(0, tag), {}, only(tensors));
  }

  WorkPtr barrier(const c10d::BarrierOptions &options) override {
    graft_collective collective = moving(options);
    const int64_t index = options.device_ids.empty() ? resolve_index(-1) : options.device_ids[0];
    if (graft_device_is_open(backend, index))
      collective.stream = current_stream(static_cast<c10::DeviceIndex>(index));
    return one(VERB(BARRIER, BARRIER), collective, {}, {});
  }

  // All missing ranks are named, whether or not that is asked for.
  void monitoredBarrier(const c10d::BarrierOptions &options, bool) override {
    const graft_collective collective = moving(options);
    check_request(graft_group_check_arrivals(group_, collective.timeout_ms));
    one(VERB(BARRIER, BARRIER), collective, {}, {})->wait();
  }

 private:
  graft_collective message(int peer, int tag) const {
    graft_collective collective{};
    collective.factor = 1;
    collective.peer = peer;
    collective.tag = tag;
    collective.timeout_ms = options_->timeout.count();
    return collective;
  }

  template <typename Given>
  graft_collective moving(const Given &options, int64_t root = 0) const {
    graft_collective collective = message(c10::checked_convert<int32_t>(root, "a rank"), 0);
    if (options.timeout.count() > 0) collective.timeout_ms = options.timeout.count();
    collective.is_awaited = !options.asyncOp;
    return collective;
  }

  template <typename Given>
  graft_collective reducing(const Given &options, int64_t root = 0) const {
    graft_collective collective = moving(options, root);
    set_reduction(collective, options.reduceOp);
    return collective;
  }

  Tensors divide(const at::Tensor &whole, const std::vector<int64_t> &rows) const {
    if (rows.empty()) return {whole};
    TORCH_CHECK(rows.size() == static_cast<size_t>(size_), "expected a list of ", size_,
                ", one for each rank, but got ", rows.size());
    const PlainOps plain(c10::python_ks);
    return whole.split_with_sizes(rows);
  }

  bool is_batching() const { return batching_thread_.load() == std::this_thread::get_id(); }

  c10::intrusive_ptr<GroupWork> begin(OpType type, const char *name) {
    if (is_batching()) return batch_;
    const std::string title = std::string("graft:") + name;  // In profiles, which copy it.
    return c10::make_intrusive<GroupWork>(rank_, type, title.c_str(), ++calls_);
  }

  WorkPtr one(const Verb &verb, graft_collective collective, at::TensorList inputs,
              at::TensorList outputs, std::optional<at::TensorList> results = {}) {
    auto work = begin(verb.type, graft_verb_name(verb.verb));
    work->submit(group_, verb.verb, collective, inputs, outputs, results.value_or(outputs));
    if (!is_batching()) work->seal();
    return work;
  }

  template <typename Outputs>
  WorkPtr each(const Verb &verb, graft_collective collective, const Tensors &inputs,
               const Outputs &outputs) {
    TORCH_CHECK(inputs.size() == outputs.size(), "there are ", inputs.size(), " inputs and ",
                outputs.size(), " outputs");
    auto work = begin(verb.type, graft_verb_name(verb.verb));
    for (size_t i = 0; i < inputs.size(); i++)
      work->submit(group_, verb.verb, collective, inputs[i], outputs[i], outputs[i]);
    if (!is_batching()) work->seal();
    return work;
  }

  Transport transport_;
  c10::intrusive_ptr<Options> options_;
  graft_group *group_ = nullptr;
  std::atomic<uint64_t> calls_ = 0;
  c10::intrusive_ptr<GroupWork> batch_;
  std::atomic<std::thread::id> batching_thread_{std::thread::id()};
  c10::weak_intrusive_ptr<Backend> last_split_{c10::intrusive_ptr<Backend>()};
  std::string last_split_name_;
};

// `owner` comes with a store, and with Gloo for the CPU.
void add_backend(const c10::intrusive_ptr<c10d::ProcessGroup> &owner, int64_t timeout_ms,
                 bool is_job) {
  const auto made = c10::make_intrusive<GroupBackend>(*owner, timeout_ms, is_job);
  owner->setBackend(kDeviceType, c10d::ProcessGroup::CUSTOM, made);
  const std::lock_guard lock(open_groups_mutex);
  open_groups.push_back(made);
}

// A process that ends on an exception must not wait out the timeout for its peers.
void close_all() {
  std::unique_lock lock(open_groups_mutex);
  const auto groups = open_groups;
  lock.unlock();
  for (const auto &group : groups) group->close(kPatienceAtExitMs);
  GroupWork::is_exiting = true;
}

}  // namespace

void install_groups() {
  permanent_fragment("graft_groups")
      .def("add_backend", add_backend)
      .def("close_all", close_all)
      .def("connect(Any group, int timeout_ms) -> Any");
}

}  // namespace graft
