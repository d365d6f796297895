// Diverts calls to rules written in Python. python/torch_graft/_rules/devices.py is the other half.
//
// PyTorch's dispatcher cannot safely be changed under a running op, so rules leave the op alone.
// Python's kernel is registered once, on a twin op, and bits in the op's record say when to call
// it. Python sends a call on through a dispatch key that nothing else uses.
#include <ATen/ops/empty_like.h>

#include <mutex>
#include <unordered_map>

#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/router.h"
#include "bridge/dispatch/shape_functions.h"

namespace graft {
namespace {

using c10::DispatchKey;

// After the router's steps, as in _rules/stages.py. These run nothing, and answer a question.
enum Question : int64_t { kDryRun = GRAFT_STEP_FALLBACK + 1, kLayouts };

struct Resumption {
  int64_t stage = GRAFT_STEP_RULE_ENTRIES;
  uint64_t numbers = 0;  // A bit for each tensor argument that stands for a Python number.
};

thread_local Resumption next_resumption;

std::mutex twins_mutex;
auto &twins = *new std::unordered_map<const graft_op *, c10::OperatorHandle>;

// A rule may return an argument, or one tensor twice. A write to a result must change nothing else.
void separate_results(const Operator &op, Arguments args, Results &results) {
  c10::SmallVector<const c10::StorageImpl *> taken;
  const auto is_first_on_storage = [&](const at::Tensor &tensor) {
    if (!tensor.has_storage()) return true;
    const c10::StorageImpl *storage = tensor.storage().unsafeGetStorageImpl();
    const bool is_first = std::find(taken.begin(), taken.end(), storage) == taken.end();
    if (is_first) taken.push_back(storage);
    return is_first;
  };
  for (const c10::IValue &arg : args) for_each_tensor(arg, is_first_on_storage);
  for (size_t i = 0; i < results.size(); i++)
    if (!op.returned_args[i])
      results[i] = map_tensors(results[i], [&](const at::Tensor &result) {
        return is_first_on_storage(result) ? result : at::empty_like(result).copy_(result);
      });
}

// Pairs of a step and a detail: the index of an entry, where another library registered its kernel,
// or whether the CPU has one.
c10::IValue dry_run(const Operator &op, Arguments args) {
  using Found = std::vector<std::pair<graft_step, size_t>>;
  const auto note = [](void *found, graft_step step, size_t index) noexcept {
    static_cast<Found *>(found)->emplace_back(step, index);
  };
  Found found;
  Results unused;
  Call call{op, args, unused};
  if (graft_op_state(op.record) & (GRAFT_OP_RULE_BITS | GRAFT_OP_HAS_RULE_ENTRIES))
    intercept(op.handle, true);
  std::optional<std::string> foreign = foreign_kernel_on_top(op.handle);
  if (foreign) {
    note(&found, GRAFT_STEP_OVERRIDDEN_KERNEL, 0);
  } else {
    foreign = overridden_kernel(op.handle);
    check(graft_router_dry_run(&kRouterFrontend, op.record, bool(foreign), &call, note, &found));
  }
  std::vector<c10::IValue> pairs;
  for (const auto &[step, index] : found) {
    c10::IValue detail = static_cast<int64_t>(index);
    if (step == GRAFT_STEP_OVERRIDDEN_KERNEL) detail = foreign;
    if (step == GRAFT_STEP_FALLBACK) detail = kRouterFrontend.has_cpu_kernel(&call);
    pairs.emplace_back(c10::ivalue::Tuple::create(int64_t{step}, std::move(detail)));
  }
  return c10::ivalue::Tuple::create(std::move(pairs));
}

void resume(const c10::OperatorHandle &handle, torch::jit::Stack *stack) {
  const Resumption resumption = std::exchange(next_resumption, {});
  const int64_t stage = resumption.stage;
  for (size_t i = 0; i < stack->size() && i < 64; i++)
    if (resumption.numbers >> i & 1)
      (*stack)[i].toTensor().unsafeGetTensorImpl()->set_wrapped_number(true);
  const auto op = operator_of(handle);
  if (stage == kDryRun || stage == kLayouts) {
    const auto answer = stage == kDryRun ? dry_run : predict_layouts;
    *stack = {answer(*op, torch::jit::last(*stack, op->enum_kinds.size()))};
    return;
  }
  run_boxed(*op, *stack, [&](Arguments args, Results &results) {
    route(*op, args, results, static_cast<graft_step>(stage));
  });
}

// ---------------------------------------------------------------------------- Python's requests

// The next call of this thread with the key PrivateUse3 starts at that stage.
void resume_at(int64_t stage, int64_t numbers) {
  static std::once_flag once;
  std::call_once(once, [] {
    permanent_library("_", DispatchKey::PrivateUse3)
        .fallback(torch::CppFunction::makeFromBoxedFunction<resume>());
  });
  next_resumption = {stage, static_cast<uint64_t>(numbers)};
}

// The twin takes a stage ahead of the op's arguments, and returns ahead of its results whether a
// rule took the call. Python's lock keeps these calls apart.
std::string make_twin(const std::string &name) {
  static size_t count = 0;
  const auto op = operator_of(op_named(name));
  std::vector<c10::Argument> args = op->handle.schema().arguments();
  std::vector<c10::Argument> returns = op->handle.schema().returns();
  args.insert(args.begin(), c10::Argument("graft_stage", c10::IntType::get()));
  returns.insert(returns.begin(), c10::Argument("", c10::BoolType::get()));
  const std::string &base = op->handle.operator_name().name;
  std::string twin = c10::str("graft_rules", base.substr(base.find("::")), "_rule", count++);
  c10::FunctionSchema schema(twin, "", std::move(args), std::move(returns));
  schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  permanent_fragment("graft_rules").def(std::move(schema));
  const c10::OperatorHandle made = op_named(twin);
  const std::lock_guard lock(twins_mutex);
  twins.insert_or_assign(op->record, made);
  return twin;
}

void intercept_named(const std::string &name) {
  intercept(op_named(name), true);
  watch_for_kernels(torch::jit::parseName(name));
}

// An empty name stands for all ops. An op's schema may be yet to come.
void expose_new_kernels(const std::string &name) {
  if (!graft_capture_is_active() && !graft_sharing_is_used()) return;
  if (name.empty()) return expose_kernels();
  if (const auto op = find_op(name)) expose_kernel(*op);
}

void divert(const std::string &name, int64_t stages) {
  graft_op_set_state(operator_of(op_named(name))->record, GRAFT_OP_RULE_BITS,
                     static_cast<uint32_t>(stages) * GRAFT_OP_FIRST_RULE_BIT & GRAFT_OP_RULE_BITS);
}

}  // namespace

// The rules go on to the next stage by themselves.
bool run_rules(const Call &call, graft_step stage, bool *out_was_taken) {
  const c10::OperatorHandle twin = [&] {
    const std::lock_guard lock(twins_mutex);
    return twins.at(call.op.record);
  }();
  if (!twin.hasKernelForDispatchKey(DispatchKey::CPU)) return false;
  torch::jit::Stack stack{int64_t{stage}};
  stack.insert(stack.end(), call.args.begin(), call.args.end());
  twin.callBoxedForDispatchKey(DispatchKey::CPU, stack);
  std::move(stack.begin() + 1, stack.end(), call.results.begin());
  *out_was_taken = stack[0].toBool();
  if (*out_was_taken) separate_results(call.op, call.args, call.results);
  return true;
}

void install_rules() {
  define_request("resume_at(int stage, int numbers) -> ()", TORCH_FN(resume_at));
  define_request("make_twin(str op) -> str", TORCH_FN(make_twin));
  define_request("intercept(str op) -> ()", TORCH_FN(intercept_named));
  define_request("expose_new_kernels(str op) -> ()", TORCH_FN(expose_new_kernels));
  define_request("divert(str op, int stages) -> ()", TORCH_FN(divert));
}

}  // namespace graft
