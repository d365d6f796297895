// Brings to the router, for good, an op that got its first rule or row after the device started.
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "capture.h"

namespace graft {
namespace {

using c10::DispatchKey;

struct Foreign {
  explicit Foreign(const c10::OperatorHandle &op)
      : kernel(op.getComputedKernelForDispatchKey(DispatchKey::PrivateUse1)) {}

  const c10::SafeKernelFunction kernel;
  std::atomic<bool> is_gone{false};
};

using ForeignKernel = std::shared_ptr<Foreign>;

// Held while Graft registers a kernel or asks for one. No running op waits for it.
std::mutex registration_mutex;

std::mutex covered_mutex;
auto &covered = *new std::unordered_map<c10::OperatorName, ForeignKernel>;

ForeignKernel newest_covered(const c10::OperatorHandle &op) {
  const std::lock_guard lock(covered_mutex);
  const auto found = covered.find(op.operator_name());
  return found == covered.end() ? nullptr : found->second;
}

ForeignKernel find_foreign(const c10::OperatorHandle &op) {
  if (!op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) return nullptr;
  auto found = std::make_shared<Foreign>(op);
  return found->kernel.debug().find(kBridgeName) == std::string::npos ? found : nullptr;
}

// Returns false if its library has taken the kernel back, which PyTorch tells in no other way.
bool run_foreign(Foreign &foreign, const Operator &op, Arguments args, Results &results) {
  if (foreign.is_gone) return false;
  torch::jit::Stack stack(args.begin(), args.end());
  try {
    foreign.kernel.callBoxed(op.handle, c10::DispatchKeySet(DispatchKey::PrivateUse1), &stack);
  } catch (const c10::Error &error) {
    if (error.msg() != "SafeKernelFunction has been invalidated " + foreign.kernel.debug()) throw;
    foreign.is_gone = true;
    return false;
  }
  std::move(stack.begin(), stack.end(), results.begin());
  return true;
}

// From the catch-all, by a composite kernel: one that it has, or that its library has yet to add.
bool may_be_hidden(const c10::OperatorHandle &op) {
  return composite_key_of(op) || (!is_aten(op.operator_name()) && !computes_on_host(op));
}

// Lies over another library's kernel for the device, so that rules come ahead of that.
class Cover final : public c10::OperatorKernel {
 public:
  explicit Cover(ForeignKernel beneath) : beneath_(std::move(beneath)) {}

  void operator()(const c10::OperatorHandle &handle, c10::DispatchKeySet,
                  torch::jit::Stack *stack) {
    const auto op = operator_of(handle);
    run_boxed(*op, *stack, [&](Arguments args, Results &results) {
      results.resize(op->returned_args.size());
      if (op->is_out_form && ends_shape_rule(*op)) return;
      if (is_any_stream_capturing && is_recorded(torch_stream(stream_for(args)).device()))
        return record_call(*op, args, results, [&] { run(*op, args, results); });
      run(*op, args, results);
    });
  }

 private:
  void run(const Operator &op, Arguments args, Results &results) const {
    if (beneath_ == newest_covered(op.handle)) return route_through_rules(op, args, results);
    // A later kernel has called this one, so the rules have had their turn.
    if (!run_foreign(*beneath_, op, args, results))
      route_past_rules(op, args, results, graft_op_has_kernels(op.record));
  }

  ForeignKernel beneath_;
};

}  // namespace

void intercept(const c10::OperatorHandle &op, bool is_for_rule) {
  const std::lock_guard lock(registration_mutex);
  if (const ForeignKernel foreign = is_for_rule ? find_foreign(op) : nullptr) {
    {
      const std::lock_guard covered_lock(covered_mutex);
      covered.insert_or_assign(op.operator_name(), foreign);
    }
    graft_op_set_state(operator_of(op)->record, kCoversForeignKernel, kCoversForeignKernel);
    const QuietOverride quiet;
    register_for_good(op.operator_name(),
                      c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Cover>(foreign)));
  } else if (!op.hasKernelForDispatchKey(DispatchKey::PrivateUse1) && may_be_hidden(op)) {
    // Like a composite kernel it has no state, so a racing call may see any mix of the two entries.
    register_for_good(op.operator_name(), c10::KernelFunction::makeFromBoxedFunction<route_any>());
  }
}

bool run_covered_kernel(const Operator &op, Arguments args, Results &results) {
  const ForeignKernel foreign = newest_covered(op.handle);
  return foreign && run_foreign(*foreign, op, args, results);
}

std::optional<std::string> foreign_kernel_on_top(const c10::OperatorHandle &op) {
  const std::lock_guard lock(registration_mutex);
  const ForeignKernel foreign = find_foreign(op);
  return foreign ? std::optional(foreign->kernel.debug()) : std::nullopt;
}

std::optional<std::string> covered_kernel(const c10::OperatorHandle &op) {
  const ForeignKernel foreign = newest_covered(op);
  if (!foreign) return std::nullopt;
  const std::string &place = foreign->kernel.debug();
  const std::lock_guard lock(registration_mutex);
  const bool is_there =
      op.dumpState().find("PrivateUse1 (inactive): " + place) != std::string::npos;
  return is_there ? std::optional(place) : std::nullopt;
}

}  // namespace graft
