// Registers the router for every op at the start, and for those that get entries later.
#include <mutex>
#include <unordered_set>

#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/router.h"

namespace graft {
namespace {

using c10::DispatchKey;

// The ops that had a kernel of the bridge's before the router was installed.
auto &implemented_ops = *new std::unordered_set<c10::OperatorName>;

const char *entry_refusal(const graft_kernel_entry *entry) noexcept {
  const char *refusal = "PyTorch cannot read the name of its op";
  attempt([&] {
    const c10::OperatorName name = torch::jit::parseName(entry->schema.full_name);
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    refusal = op ? kernel_refusal(*op) : nullptr;
    if (!refusal && implemented_ops.count(name)) refusal = "Graft implements the op itself";
    if (name.name == "aten::convolution_overrideable" ||
        name.name == "aten::convolution_backward_overrideable")
      refusal = "it is never called; write aten::convolution and aten::convolution_backward";
  });
  return refusal;
}

// The names, without overloads, under which these entries may be called.
std::unordered_set<std::string> names_served(size_t first_index, size_t count) {
  std::unordered_set<std::string> names;
  for (size_t i = first_index; i < first_index + count; i++) {
    const graft_kernel_entry *entry = graft_kernel_table_entry(backend, i);
    const std::string name(entry->schema.full_name, entry->schema.name_length);
    if (!entry->refusal) names.insert({name, name + "_"});
  }
  names.erase("aten::copy_");  // The copy planner calls these entries.
  return names;
}

// Its library may not be loaded yet, and may bring a composite kernel that hides a fallback.
void reserve_foreign_op(const graft_kernel_entry *entry) {
  static std::mutex mutex;
  static auto &reserved = *new std::unordered_set<c10::OperatorName>;
  const c10::OperatorName name = torch::jit::parseName(entry->schema.full_name);
  const std::lock_guard lock(mutex);
  if (!is_aten(name) && reserved.insert(name).second)
    register_for_good(name, c10::KernelFunction::makeFromBoxedFunction<route_any>());
}

bool is_rule(const graft_kernel_entry *entry) {
  return !entry->refusal && entry->source.precedence == GRAFT_PRECEDENCE_RULE;
}

void intercept_entries(size_t first_index, size_t count) {
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  for (size_t i = first_index; i < first_index + count; i++) {
    const graft_kernel_entry *entry = graft_kernel_table_entry(backend, i);
    // An add-on's loader reports its refusals itself. A formula may be for a later PyTorch.
    if (entry->refusal && !entry->source.owner && entry->source.route != GRAFT_ROUTE_PROGRAM) {
      TORCH_WARN(graft_backend_name(backend), "'s kernel for ", entry->schema.full_name,
                 " is refused: ", entry->refusal);
    }
    if (entry->refusal || find_op(entry->schema.full_name)) continue;
    reserve_foreign_op(entry);
    const c10::OperatorName name = torch::jit::parseName(entry->schema.full_name);
    if (is_rule(entry))
      for (const char *form : {"", "_"}) watch_for_kernels({name.name + form, name.overload_name});
  }
  const auto names = names_served(first_index, count);
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    const auto op = names.count(name.name) ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || kernel_refusal(*op) || is_view(op->schema()) || implemented_ops.count(name))
      continue;
    // Entries share a name with overloads that they do not serve.
    const uint32_t state = graft_op_state(operator_of(*op)->record);
    if (state & GRAFT_OP_HAS_KERNELS) intercept(*op, state & GRAFT_OP_HAS_RULE_ENTRIES);
    if (state & GRAFT_OP_HAS_RULE_ENTRIES) watch_for_kernels(name);
  }
}

void on_entries_added(size_t first_index, size_t count) noexcept {
  attempt([&] {
    try {
      intercept_entries(first_index, count);
    } catch (const c10::Error &error) {
      TORCH_WARN("some added kernels will not be called: ", error.msg());
    }
  });
}

void run_autograd_kernel(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  op.callBoxedForDispatchKey(kAutogradKey, *stack);
}

constexpr graft_entry_watcher kEntryWatcher = {entry_refusal, on_entries_added};

}  // namespace

void register_for_good(const c10::OperatorName &name, c10::KernelFunction kernel, DispatchKey key) {
  const QuietOverride quiet;
  // The op's kernel takes away the decomposition through which autograd went.
  if (key == DispatchKey::PrivateUse1 && graft_op_is_recurrent_layer(c10::toString(name).c_str()))
    permanent_library("aten", DispatchKey::AutogradPrivateUse1)
        .impl(c10::toString(name).c_str(),
              torch::CppFunction::makeFromBoxedFunction<run_autograd_kernel>());
  new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerImpl(
      name, key, std::move(kernel), std::nullopt, nullptr, kBridgeName));
}

// Gives the op the kernel on kDecompositionKey as a step.
static void add_decomposition(const std::string &name, bool needs_programs) {
  const c10::OperatorHandle op = op_named(name);
  const uint32_t bit = needs_programs ? GRAFT_OP_DECOMPOSES_TO_PROGRAMS : GRAFT_OP_DECOMPOSES;
  graft_op_set_state(operator_of(op)->record, bit, bit);
  intercept(op, false);
}

void install_router() {
  define_request("add_decomposition(str op, bool needs_programs) -> ()",
                 TORCH_FN(add_decomposition));
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  permanent_library("_", DispatchKey::PrivateUse1)
      .fallback(torch::CppFunction::makeFromBoxedFunction<route_any>());

  std::vector<c10::OperatorHandle> left;
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    const auto op = is_aten(name) ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->hasKernelForDispatchKey(DispatchKey::PrivateUse1))
      implemented_ops.insert(name);
    else if (op && !kernel_refusal(*op))
      left.push_back(*op);
  }

  const size_t entry_count = graft_kernel_table_size(backend);
  for (size_t i = 0; i < entry_count; i++) {
    const graft_kernel_entry *entry = graft_kernel_table_entry(backend, i);
    if (const char *refusal = entry_refusal(entry)) graft_kernel_table_refuse(backend, i, refusal);
    if (!entry->refusal) reserve_foreign_op(entry);
  }
  graft_kernel_table_watch(backend, &kEntryWatcher);

  // A composite kernel would hide an op from that fallback, so each op is registered by name too.
  const auto entry_names = names_served(0, entry_count);
  for (const c10::OperatorHandle &op : left) {
    const c10::OperatorName &name = op.operator_name();
    if (computes_on_host(op) || (entry_names.count(name.name) && !is_view(op.schema())))
      register_for_good(name, kernel_for(op));
  }
  for (size_t i = 0; i < entry_count; i++)
    if (is_rule(graft_kernel_table_entry(backend, i))) intercept_entries(i, 1);
}

}  // namespace graft
