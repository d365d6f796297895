// The c10d backend: says what each call of torch.distributed is in the runtime's patterns.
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

// A call's name in routes, errors and profiles.
struct Verb {
  Verb(const std::string &name, OpType type) : title("graft:" + name), type(type) {
    check(graft_op_get(backend, ("c10d::" + name + "() -> ()").c_str(), 0, &op));
  }
  std::string title;
  OpType type;
  graft_op *op = nullptr;
};

#define VERB(name, type)                                    \
  []() -> const Verb & {                                    \
    static const auto *verb = new Verb(name, OpType::type); \
    return *verb;                                           \
  }()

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

// Until they are closed, so that none is destroyed by one of its own threads.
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
    batch_ = begin(VERB("coalesced", COALESCED));
    batching_thread_ = std::this_thread::get_id();
  }

  WorkPtr endCoalescing() override {
    TORCH_CHECK(is_batching(), "coalescing has not been started");
    batching_thread_ = std::thread::id();
    batch_->seal();
    return std::move(batch_);
  }

  WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override {
    const at::Tensor &tensor = only(tensors);
    return one(VERB("all_reduce", ALLREDUCE), reducing(GRAFT_ALL_REDUCE, options), tensor, tensor);
  }

  WorkPtr allreduce_coalesced(Tensors &tensors,
                              const c10d::AllreduceCoalescedOptions &options) override {
    return one(VERB("all_reduce", ALLREDUCE_COALESCED), reducing(GRAFT_ALL_REDUCE, options),
               tensors, tensors);
  }

  WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override {
    graft_collective collective = rooted(GRAFT_ALL_REDUCE, options);
    set_reduction(collective, options.reduceOp);
    return one(VERB("reduce", REDUCE), collective, only(tensors),
               options.rootRank == rank_ ? at::TensorList(tensors) : at::TensorList(), tensors);
  }

  WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override {
    const at::TensorList tensor(only(tensors)), none;
    const bool is_root = options.rootRank == rank_;
    return one(VERB("broadcast", BROADCAST), rooted(GRAFT_BROADCAST, options),
               is_root ? tensor : none, is_root ? none : tensor, tensor);
  }

  WorkPtr allgather(TensorLists &outputs, Tensors &inputs,
                    const c10d::AllgatherOptions &options) override {
    const Verb &verb = VERB("all_gather", ALLGATHER);
    const Tensors &parts = by_rank(only(outputs));
    if (are_even(parts, parts[0]))
      return one(verb, moving(GRAFT_ALL_GATHER, options), only(inputs), parts);
    return one(verb, moving(GRAFT_ALL_TO_ALL, options), Tensors(size_, only(inputs)), parts);
  }

  WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                          const c10d::AllgatherOptions &options) override {
    return one(VERB("all_gather", _ALLGATHER_BASE), moving(GRAFT_ALL_GATHER, options), input,
               output);
  }

  // The outputs are by rank, and then by tensor.
  WorkPtr allgather_coalesced(TensorLists &outputs, Tensors &inputs,
                              const c10d::AllgatherOptions &options) override {
    TensorLists by_tensor(inputs.size());
    for (const Tensors &of_rank : by_rank(outputs)) {
      TORCH_CHECK(of_rank.size() == inputs.size(), "each rank needs an output for each input");
      for (size_t i = 0; i < inputs.size(); i++) by_tensor[i].push_back(of_rank[i]);
    }
    for (size_t i = 0; i < inputs.size(); i++) like(by_tensor[i], inputs[i]);
    return each(VERB("all_gather", ALLGATHER_COALESCED), moving(GRAFT_ALL_GATHER, options), inputs,
                by_tensor);
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::AllgatherOptions &options) override {
    return each(VERB("all_gather", COALESCED), moving(GRAFT_ALL_GATHER, options), inputs, outputs);
  }

  WorkPtr gather(TensorLists &outputs, Tensors &inputs,
                 const c10d::GatherOptions &options) override {
    const at::Tensor &input = only(inputs);
    return gather_parts(options.rootRank == rank_ ? like(only(outputs), input) : Tensors(), input,
                        options);
  }

  // Older PyTorch does not declare it.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  virtual WorkPtr gather_into_tensor(at::Tensor &output, at::Tensor &input,
                                     const c10d::GatherOptions &options) {
    return gather_parts(options.rootRank == rank_ ? Tensors{output} : Tensors(), input, options);
  }

  WorkPtr scatter(Tensors &outputs, TensorLists &inputs,
                  const c10d::ScatterOptions &options) override {
    const at::Tensor &output = only(outputs);
    return one(VERB("scatter", SCATTER), rooted(GRAFT_ALL_TO_ALL, options),
               options.rootRank == rank_ ? like(only(inputs), output) : Tensors(size_),
               for_root(output, options.rootRank), outputs);
  }

  WorkPtr reduce_scatter(Tensors &outputs, TensorLists &inputs,
                         const c10d::ReduceScatterOptions &options) override {
    return one(VERB("reduce_scatter", REDUCE_SCATTER), reducing(GRAFT_REDUCE_SCATTER, options),
               by_rank(only(inputs)), only(outputs));
  }

  WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                               const c10d::ReduceScatterOptions &options) override {
    return one(VERB("reduce_scatter", _REDUCE_SCATTER_BASE),
               reducing(GRAFT_REDUCE_SCATTER, options), input, output);
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::ReduceScatterOptions &options) override {
    return each(VERB("reduce_scatter", COALESCED), reducing(GRAFT_REDUCE_SCATTER, options), inputs,
                outputs);
  }

  WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_rows,
                        std::vector<int64_t> &input_rows,
                        const c10d::AllToAllOptions &options) override {
    return one(VERB("all_to_all", ALLTOALL_BASE), moving(GRAFT_ALL_TO_ALL, options),
               divide(input, input_rows), divide(output, output_rows), output);
  }

  WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                   const c10d::AllToAllOptions &options) override {
    return one(VERB("all_to_all", ALLTOALL), moving(GRAFT_ALL_TO_ALL, options), by_rank(inputs),
               by_rank(outputs));
  }

  WorkPtr send(Tensors &tensors, int peer, int tag) override {
    return one(VERB("send", SEND), message(GRAFT_SEND, peer, tag), only(tensors), {}, tensors);
  }

  WorkPtr recv(Tensors &tensors, int peer, int tag) override {
    TORCH_CHECK(peer != GRAFT_ANY_PEER, "there is no rank ", peer);
    return one(VERB("recv", RECV), message(GRAFT_RECEIVE, peer, tag), {}, only(tensors));
  }

  WorkPtr recvAnysource(Tensors &tensors, int tag) override {
    return one(VERB("recv", RECVANYSOURCE), message(GRAFT_RECEIVE, GRAFT_ANY_PEER, tag), {},
               only(tensors));
  }

  WorkPtr barrier(const c10d::BarrierOptions &options) override {
    graft_collective collective = moving(GRAFT_BARRIER, options);
    const int64_t index = options.device_ids.empty() ? resolve_index(-1) : options.device_ids[0];
    if (graft_device_is_open(backend, index))
      collective.stream = current_stream(static_cast<c10::DeviceIndex>(index));
    return one(VERB("barrier", BARRIER), collective, {}, {});
  }

  // All missing ranks are named, whether or not that is asked for.
  void monitoredBarrier(const c10d::BarrierOptions &options, bool) override {
    const graft_collective collective = moving(GRAFT_BARRIER, options);
    check_request(graft_group_check_arrivals(group_, collective.timeout_ms));
    one(VERB("barrier", BARRIER), collective, {}, {})->wait();
  }

 private:
  graft_collective message(graft_pattern pattern, int peer, int tag) const {
    graft_collective collective{};
    collective.pattern = pattern;
    collective.factor = 1;
    collective.peer = peer;
    collective.tag = tag;
    collective.timeout_ms = options_->timeout.count();
    return collective;
  }

  template <typename Given>
  graft_collective moving(graft_pattern pattern, const Given &options) const {
    graft_collective collective = message(pattern, 0, 0);
    if (options.timeout.count() > 0) collective.timeout_ms = options.timeout.count();
    collective.is_awaited = !options.asyncOp;
    return collective;
  }

  template <typename Given>
  graft_collective rooted(graft_pattern pattern, const Given &options) const {
    graft_collective collective = moving(pattern, options);
    collective.peer = c10::checked_convert<int32_t>(options.rootRank, "a rank");
    return collective;
  }

  template <typename Given>
  graft_collective reducing(graft_pattern pattern, const Given &options) const {
    graft_collective collective = moving(pattern, options);
    set_reduction(collective, options.reduceOp);
    return collective;
  }

  template <typename List>
  const List &by_rank(const List &list) const {
    TORCH_CHECK(list.size() == static_cast<size_t>(size_), "expected a list of ", size_,
                ", one for each rank, but got ", list.size());
    return list;
  }

  static bool are_even(const Tensors &parts, const at::Tensor &model) {
    return std::all_of(parts.begin(), parts.end(),
                       [&](const at::Tensor &part) { return part.numel() == model.numel(); });
  }

  const Tensors &like(const Tensors &parts, const at::Tensor &model) const {
    TORCH_CHECK(are_even(parts, model), "each tensor of the list must have ", model.numel(),
                " elements");
    return by_rank(parts);
  }

  Tensors for_root(const at::Tensor &tensor, int64_t root) const {
    TORCH_CHECK(root >= 0 && root < size_, "there is no rank ", root, " in a group of ", size_);
    Tensors parts(size_);
    parts[root] = tensor;
    return parts;
  }

  Tensors divide(const at::Tensor &whole, const std::vector<int64_t> &rows) const {
    const PlainOps plain(c10::python_ks);
    if (!rows.empty()) return whole.split_with_sizes(by_rank(rows));
    TORCH_CHECK(whole.dim() && whole.size(0) % size_ == 0, "a tensor of sizes ", whole.sizes(),
                " cannot be divided along its first dimension among ", size_, " ranks");
    return {whole};
  }

  WorkPtr gather_parts(const Tensors &outputs, const at::Tensor &input,
                       const c10d::GatherOptions &options) {
    return one(VERB("gather", GATHER), rooted(GRAFT_ALL_TO_ALL, options),
               for_root(input, options.rootRank), outputs.empty() ? Tensors(size_) : outputs,
               outputs);
  }

  bool is_batching() const { return batching_thread_.load() == std::this_thread::get_id(); }

  c10::intrusive_ptr<GroupWork> begin(const Verb &verb) {
    if (is_batching()) return batch_;
    return c10::make_intrusive<GroupWork>(rank_, verb.type, verb.title.c_str(), ++calls_);
  }

  WorkPtr one(const Verb &verb, graft_collective collective, at::TensorList inputs,
              at::TensorList outputs, std::optional<at::TensorList> results = {}) {
    auto work = begin(verb);
    collective.op = verb.op;
    work->submit(group_, collective, inputs, outputs, results.value_or(outputs));
    if (!is_batching()) work->seal();
    return work;
  }

  template <typename Outputs>
  WorkPtr each(const Verb &verb, graft_collective collective, const Tensors &inputs,
               const Outputs &outputs) {
    TORCH_CHECK(inputs.size() == outputs.size(), "there are ", inputs.size(), " inputs and ",
                outputs.size(), " outputs");
    auto work = begin(verb);
    collective.op = verb.op;
    for (size_t i = 0; i < inputs.size(); i++)
      work->submit(group_, collective, inputs[i], outputs[i], outputs[i]);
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
