#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/router.h"

namespace graft {
namespace {

using c10::DispatchKey;

struct Foreign {
  explicit Foreign(const c10::OperatorHandle &op)
      : kernel(op.getComputedKernelForDispatchKey(DispatchKey::PrivateUse1)) {}

  const c10::SafeKernelFunction kernel;
  std::atomic<bool> is_gone{false};
  std::shared_ptr<Foreign> older;  // The kernel that was overridden before this one.
};

using ForeignKernel = std::shared_ptr<Foreign>;

// Held while Graft registers a kernel or asks for one.
std::mutex registration_mutex;

std::mutex overridden_mutex;
auto &overridden = *new std::unordered_map<c10::OperatorName, ForeignKernel>;

ForeignKernel newest_overridden(const c10::OperatorHandle &op) {
  const std::lock_guard lock(overridden_mutex);
  const auto found = overridden.find(op.operator_name());
  return found == overridden.end() ? nullptr : found->second;
}

ForeignKernel find_foreign(const c10::OperatorHandle &op) {
  if (!op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) return nullptr;
  auto found = std::make_shared<Foreign>(op);
  return found->kernel.debug().find(kBridgeName) == std::string::npos ? found : nullptr;
}

// Returns false if the library has deregistered the kernel, which only a call can reveal.
bool try_foreign(Foreign &foreign, const Operator &op, Arguments args, Results &results) {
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

// Runs the newest foreign kernel that is still registered.
bool run_foreign(Foreign &newest, const Operator &op, Arguments args, Results &results) {
  for (Foreign *foreign = &newest; foreign; foreign = foreign->older.get())
    if (try_foreign(*foreign, op, args, results)) return true;
  return false;
}

// For a search of all ops. PyTorch keeps a note of each kernel that find_foreign asks it for.
bool has_foreign_kernel(const c10::OperatorHandle &op) {
  if (!op.hasKernelForDispatchKey(DispatchKey::PrivateUse1) || kernel_refusal(op)) return false;
  const std::lock_guard lock(registration_mutex);
  const std::string ours = c10::str("\nPrivateUse1: registered at ", kBridgeName);
  return op.dumpState().find(ours) == std::string::npos;
}

// Not a view, a collective, or one of PyTorch's names for a few other ops.
bool may_write_through_pointer(const c10::OperatorHandle &op) {
  const std::string_view space = op.operator_name().getNamespace().value_or("");
  return !is_view(op.schema()) && !op.hasTag(at::Tag::inplace_view) && space != "prims" &&
         space.find("c10d") == std::string_view::npos;
}

// Whether a composite kernel, present or yet to be registered, may hide our catch-all fallback.
bool may_be_hidden(const c10::OperatorHandle &op) {
  return composite_key_of(op) || (!is_aten(op.operator_name()) && !computes_on_host(op));
}

// Overrides another library's kernel for the device, so that rules run before that kernel.
class Override final : public c10::OperatorKernel {
 public:
  explicit Override(ForeignKernel beneath) : beneath_(std::move(beneath)) {}

  void operator()(const c10::OperatorHandle &handle, c10::DispatchKeySet,
                  torch::jit::Stack *stack) {
    const auto op = operator_of(handle);
    run_boxed(*op, *stack, [&](Arguments args, Results &results) {
      results.resize(op->returned_args.size());
      if (beneath_ == newest_overridden(handle))
        return route(*op, args, results, GRAFT_STEP_TRACE_RULES);
      // A later kernel has called this one, so the rules have had their turn.
      if (!run_foreign(*beneath_, *op, args, results)) route(*op, args, results);
    });
  }

 private:
  ForeignKernel beneath_;
};

// The registration mutex is held.
bool override_foreign(const c10::OperatorHandle &op) {
  const ForeignKernel foreign = find_foreign(op);
  if (!foreign) return false;
  {
    const std::lock_guard lock(overridden_mutex);
    foreign->older = std::exchange(overridden[op.operator_name()], foreign);
  }
  graft_op_set_state(operator_of(op)->record, GRAFT_OP_OVERRIDES, GRAFT_OP_OVERRIDES);
  register_for_good(op.operator_name(),
                    c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Override>(foreign)));
  return true;
}

// Each public way to ask allocates. The name is the first member of the op's entry.
const c10::KernelFunction &kernel_at(const c10::OperatorHandle &op, DispatchKey key) {
  const auto &entry = reinterpret_cast<const c10::impl::OperatorEntry &>(op.operator_name());
  TORCH_INTERNAL_ASSERT(&entry.operator_name() == &op.operator_name());
  return entry.lookup(c10::DispatchKeySet(key));
}

// PyTorch tells nobody of a new kernel. This looks for one at the last key before the device's.
struct Watch final : c10::OperatorKernel {
  void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                  torch::jit::Stack *stack) {
    if (keys.has(DispatchKey::PrivateUse1) || next) {
      const std::lock_guard lock(registration_mutex);
      const c10::KernelFunction &top = kernel_at(op, DispatchKey::PrivateUse1);
      if (!top._equalsBoxedAndUnboxed(ours)) {
        override_foreign(op);
        ours = top;  // It refers to the table, which now has the override.
      }
    }
    if (next) return next->callBoxed(op, keys, stack);
    op.redispatchBoxed(keys & c10::DispatchKeySet(keys.FULL_AFTER, DispatchKey::BackendSelect),
                       stack);
  }

  c10::KernelFunction ours;
  std::optional<c10::KernelFunction> next;  // A factory has a kernel of its own at that key.
};

}  // namespace

void watch_for_kernels(const c10::OperatorName &name) {
  static auto &watched = *new std::unordered_set<c10::OperatorName>;
  const std::lock_guard lock(registration_mutex);
  if (!watched.insert(name).second) return;
  auto watch = std::make_unique<Watch>();
  const auto op = c10::Dispatcher::singleton().findOp(name);
  if (op && op->hasKernelForDispatchKey(DispatchKey::BackendSelect))
    watch->next = kernel_at(*op, DispatchKey::BackendSelect);
  register_for_good(name, c10::KernelFunction::makeFromBoxedFunctor(std::move(watch)),
                    DispatchKey::BackendSelect);
}

void intercept(const c10::OperatorHandle &op, bool overrides) {
  const std::lock_guard lock(registration_mutex);
  if (overrides && override_foreign(op)) return;
  // Like a composite kernel it has no state, so a racing call may see any mix of the two entries.
  if (!op.hasKernelForDispatchKey(DispatchKey::PrivateUse1) && may_be_hidden(op))
    register_for_good(op.operator_name(), c10::KernelFunction::makeFromBoxedFunction<route_any>());
}

void expose_kernel(const c10::OperatorHandle &op) {
  if (kernel_refusal(op) || !may_write_through_pointer(op)) return;
  const std::string schema = c10::toString(op.schema());
  const bool takes_tensors = schema.find("Tensor", schema.find('(')) < schema.rfind("->");
  if (takes_tensors && graft_sharing_is_used()) watch_for_kernels(op.operator_name());
  if (has_foreign_kernel(op))
    intercept(op, true);
  else if (!is_aten(op.operator_name()) && composite_key_of(op))
    intercept(op, false);
}

void expose_kernels() {
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName &name : dispatcher.getAllOpNames())
    if (const auto op = dispatcher.findSchema(name)) expose_kernel(*op);
}

bool run_overridden_kernel(const Operator &op, Arguments args, Results &results) {
  const ForeignKernel foreign = newest_overridden(op.handle);
  return foreign && run_foreign(*foreign, op, args, results);
}

std::optional<std::string> foreign_kernel_on_top(const c10::OperatorHandle &op) {
  const std::lock_guard lock(registration_mutex);
  const ForeignKernel foreign = find_foreign(op);
  return foreign ? std::optional(foreign->kernel.debug()) : std::nullopt;
}

std::optional<std::string> overridden_kernel(const c10::OperatorHandle &op) {
  const ForeignKernel foreign = newest_overridden(op);
  if (!foreign) return std::nullopt;
  const std::string &place = foreign->kernel.debug();
  const std::lock_guard lock(registration_mutex);
  const bool is_there =
      op.dumpState().find("PrivateUse1 (inactive): " + place) != std::string::npos;
  return is_there ? std::optional(place) : std::nullopt;
}

}  // namespace graft
