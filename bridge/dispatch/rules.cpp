// Diverts calls to rules written in Python. python/torch_graft/_rules/devices.py is the other half.
//
// PyTorch's dispatcher cannot safely be changed under a running op, so rules leave the op alone.
// Python's kernel is registered once, on a twin op, and bits in the op's record say when to call
// it. Python sends a call on through a dispatch key that nothing else uses.
#include <ATen/ops/empty_like.h>

#include <mutex>
#include <unordered_map>

#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/layouts.h"
#include "bridge/dispatch/plugin_call.h"
#include "bridge/dispatch/router.h"
#include "bridge/dispatch/work.h"
#include "bridge/registration.h"

namespace graft {
namespace {

using c10::DispatchKey;

// Numbered as in _rules/stages.py. Those before kUsualRoute each have a bit in an op's state.
enum Stage : int64_t { kTrace, kStreamCheck, kDevice, kUsualRoute, kDryRun, kLayouts };

constexpr uint32_t bit_of(int64_t stage) { return kFirstStageBit << stage; }
static_assert(kStageBits == (bit_of(kTrace) | bit_of(kStreamCheck) | bit_of(kDevice)));

struct Resumption {
  int64_t stage = kUsualRoute;
  uint64_t numbers = 0;  // A bit for each tensor argument that stands for a Python number.
};

thread_local Resumption next_resumption;

std::mutex twins_mutex;
auto &twins = *new std::unordered_map<const graft_op *, c10::OperatorHandle>;

torch::Library &requests() {
  static auto &library = permanent_fragment("graft_rules");
  return library;
}

bool has_rules_at(const Operator &op, int64_t stage) {
  if (!(graft_op_state(op.record) & bit_of(stage))) return false;
  if (stage == kTrace) return graft_meter_is_watching();
  return stage != kStreamCheck || graft_races_are_watched(backend);
}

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

// The rules go on to the next stage by themselves. Returns false if Python is no longer there.
bool run_rules(const Operator &op, int64_t stage, Arguments args, Results &results) {
  const c10::OperatorHandle twin = [&] {
    const std::lock_guard lock(twins_mutex);
    return twins.at(op.record);
  }();
  if (!twin.hasKernelForDispatchKey(DispatchKey::CPU)) return false;
  const graft_meter_reading start = stage == kDevice ? graft_meter_start() : graft_meter_reading{};
  torch::jit::Stack stack{stage};
  stack.insert(stack.end(), args.begin(), args.end());
  {
    // A rule for an op that changes a few elements may well write them all back.
    std::optional<Work> work;
    if (stage == kDevice && op.is_pytorchs_own && op.writes_operands)
      work.emplace(Call{op, args, results, stream_for(args), {}}, writes_of(op));
    twin.callBoxedForDispatchKey(DispatchKey::CPU, stack);
  }
  std::move(stack.begin() + 1, stack.end(), results.begin());
  if (!stack[0].toBool()) return true;
  separate_results(op, args, results);
  impose_layouts(op, args, results);
  if (stage != kDevice) return true;
  graft_op_count(op.record, GRAFT_ROUTE_RULE);
  if (start.is_taken)
    check(graft_op_stop_meter(op.record, &start, GRAFT_ROUTE_RULE, stream_for(args)));
  return true;
}

void route_from(int64_t stage, const Operator &op, Arguments args, Results &results) {
  for (; stage < kUsualRoute; stage++)
    if (has_rules_at(op, stage) && run_rules(op, stage, args, results)) return;
  const uint32_t state = graft_op_state(op.record);
  if (state & kCoversForeignKernel) {
    if ((state & GRAFT_OP_HAS_RULE_ENTRIES) && run_on_rule_entries(op, args, results)) return;
    if (run_overridden_kernel(op, args, results)) return;
  }
  route_past_rules(op, args, results, state & GRAFT_OP_HAS_KERNELS);
}

// Pairs of a kind and a detail, in the order of route_from.
c10::IValue dry_run(const Operator &op, Arguments args) {
  std::vector<c10::IValue> found;
  const auto note = [&](const char *kind, c10::IValue detail) {
    found.emplace_back(c10::ivalue::Tuple::create(kind, std::move(detail)));
  };
  std::optional<std::string> foreign = foreign_kernel_on_top(op.handle);
  if (!foreign) {
    for (int64_t stage = kTrace; stage < kUsualRoute; stage++)
      if (has_rules_at(op, stage)) note("stage", stage);
    foreign = overridden_kernel(op.handle);
    const uint32_t entries = foreign ? GRAFT_OP_HAS_RULE_ENTRIES : GRAFT_OP_HAS_KERNELS;
    if (graft_op_state(op.record) & entries)
      for (const int64_t index : dry_run_entries(op, args, foreign.has_value()))
        note("entry", index);
  }
  if (foreign)
    note("foreign", *foreign);
  else if (op.parts || op.composite_key)
    note("parts", op.parts ? "Graft" : "its composite kernel");
  else
    note("host", op.handle.hasComputedKernelForDispatchKey(DispatchKey::CPU));
  return c10::ivalue::Tuple::create(std::move(found));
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
    *stack = {answer(*op, torch::jit::last(*stack, op->args.size()))};
    return;
  }
  run_boxed(*op, *stack, [&](Arguments args, Results &results) {
    results.resize(op->returned_args.size());
    route_from(stage, *op, args, results);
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
  requests().def(std::move(schema));
  const c10::OperatorHandle made = op_named(twin);
  const std::lock_guard lock(twins_mutex);
  twins.insert_or_assign(op->record, made);
  return twin;
}

void intercept_named(const std::string &name) { intercept(op_named(name), true); }

// The op's schema may be yet to come.
void override_named(const std::string &name) {
  if (const auto op = find_op(name)) override_new_kernel(*op);
}

void divert(const std::string &name, int64_t stages) {
  graft_op_set_state(operator_of(op_named(name))->record, kStageBits,
                     static_cast<uint32_t>(stages) * kFirstStageBit & kStageBits);
}

}  // namespace

void route_through_rules(const Operator &op, Arguments args, Results &results) {
  route_from(kTrace, op, args, results);
}

void install_rules() {
  const auto offer = [](const char *schema, auto function) {
    requests().def(schema, torch::dispatch(DispatchKey::CPU, function));
  };
  offer("resume_at(int stage, int numbers) -> ()", TORCH_FN(resume_at));
  offer("make_twin(str op) -> str", TORCH_FN(make_twin));
  offer("intercept(str op) -> ()", TORCH_FN(intercept_named));
  offer("override_new_kernel(str op) -> ()", TORCH_FN(override_named));
  offer("override_new_kernels() -> ()", TORCH_FN(override_new_kernels));
  offer("divert(str op, int stages) -> ()", TORCH_FN(divert));
}

}  // namespace graft
