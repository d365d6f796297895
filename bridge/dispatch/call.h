// One call of an op on a device, on its way to a kernel or to the host.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bridge/device/generators.h"
#include "bridge/registration.h"
#include "bridge/tensors.h"

namespace graft {

inline bool is_aten(const c10::OperatorName &name) { return name.getNamespace() == "aten"; }

struct Call;
using Arguments = c10::ArrayRef<c10::IValue>;

// Whether deterministic mode objects to this call.
using Nondeterminism = bool (*)(const c10::FunctionSchema &schema, Arguments args);

// Serves a call by programs for other calls. Returns false if it has done nothing.
using Detour = bool (*)(const Call &call);

// What is worked out once for each op.
struct Operator {
  struct Argument {
    graft_kind enum_kind;  // For an enumeration, which PyTorch boxes as an int. Else NONE.
    graft_access access;
    bool may_write;
    bool takes_from_host;
    bool is_read_as_number;

    bool may_change() const { return may_write || access & GRAFT_ACCESS_WRITE; }
  };

  explicit Operator(const c10::OperatorHandle &op);

  c10::OperatorHandle handle;
  graft_op *record = nullptr;
  int64_t serial;  // Tells an op from an earlier one that had its name.
  bool is_pytorchs_own;
  bool is_elementwise;
  bool convolves;
  bool is_data_dependent;
  bool is_out_form;
  bool writes_operands = false;
  bool writes_partly;
  std::vector<Argument> args;
  std::vector<std::optional<size_t>> returned_args;  // By result: the mutable argument that it is.
  std::optional<size_t> generator_index;
  bool is_random;
  Nondeterminism is_nondeterministic;  // Null for most ops.

  // Only where single ops are programs. It comes after the kernels, unless it splits lists.
  Detour detour;
  bool splits_lists;

  // Where no kernel takes the call: one of these on the device, else the host.
  const c10::KernelFunction *parts = nullptr;
  std::optional<c10::DispatchKey> composite_key;
};

// The bridge's bits of graft_op_state.
constexpr uint32_t kCoversForeignKernel = GRAFT_OP_FIRST_FRONTEND_BIT;
constexpr uint32_t kFirstStageBit = 2 * kCoversForeignKernel;
constexpr uint32_t kStageBits = 7 * kFirstStageBit;  // At which stages it has rules in Python.

std::shared_ptr<const Operator> operator_of(const c10::OperatorHandle &op);

// By a name such as "aten::add.Tensor". The second raises if there is none.
std::optional<c10::OperatorHandle> find_op(const std::string &name);
c10::OperatorHandle op_named(const std::string &name);

bool is_view(const c10::FunctionSchema &schema);

// A result that is one of the arguments is ignored, and may be left None.
using Results = c10::SmallVector<c10::IValue, 3>;

// Since PyTorch 2.10, the second reference to a tensor that Python owns takes the GIL, as does its
// release. So the arguments are only ever borrowed.
struct Call {
  const Operator &op;
  Arguments args;
  Results &results;
  graft_stream *stream;
  Draw draw;
};

// Calls `visit` on each defined tensor in the value, however deep in containers.
template <typename Visit>
void for_each_tensor(const c10::IValue &value, const Visit &visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue &item : value.toListRef()) for_each_tensor(item, visit);
  } else if (value.isTuple()) {
    for (const c10::IValue &item : value.toTupleRef().elements()) for_each_tensor(item, visit);
  } else if (value.isGenericDict()) {
    for (const auto &entry : value.toGenericDict()) for_each_tensor(entry.value(), visit);
  }
}

// A copy of the value with those tensors replaced, in the same order.
template <typename Replace>
c10::IValue map_tensors(const c10::IValue &value, const Replace &replace) {
  if (value.isTensor() && value.toTensor().defined()) return replace(value.toTensor());
  if (value.isTuple()) {
    std::vector<c10::IValue> items;
    for (const c10::IValue &item : value.toTupleRef().elements())
      items.push_back(map_tensors(item, replace));
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (value.isGenericDict()) {
    c10::impl::GenericDict dict = value.toGenericDict().copy();
    for (const auto &entry : value.toGenericDict())
      dict.insert_or_assign(entry.key(), map_tensors(entry.value(), replace));
    return dict;
  }
  if (!value.isList() || value.toListRef().empty() || value.toListRef().front().isScalar())
    return value;
  c10::impl::GenericList list(value.toList().elementType());
  list.reserve(value.toListRef().size());
  for (const c10::IValue &item : value.toListRef()) list.push_back(map_tensors(item, replace));
  return list;
}

// For the ops that stand in for a kernel, whose dtypes autocast has already had its say on.
[[nodiscard]] inline c10::impl::ExcludeDispatchKeyGuard without_autocast() {
  return {c10::autocast_dispatch_keyset};
}

// Checks the devices, and sends the call to the first route that takes it.
[[gnu::noinline]] void route(const Operator &op, Arguments args, Results &results);

// Its two halves. `results` has its size already.
void route_through_rules(const Operator &op, Arguments args, Results &results);
void route_past_rules(const Operator &op, Arguments args, Results &results, bool has_kernels);

// Replaces the arguments on the stack with the results of `body(args, results)`.
template <typename Body>
void run_boxed(const Operator &op, torch::jit::Stack &stack, const Body &body) {
  const Arguments args = torch::jit::last(stack, op.args.size());
  Results results;
  body(args, results);
  for (size_t i = 0; i < results.size(); i++)
    if (op.returned_args[i]) results[i] = args[*op.returned_args[i]];
  torch::jit::drop(stack, args.size());
  std::move(results.begin(), results.end(), std::back_inserter(stack));
}

// `route` as a kernel for one of PyTorch's own ops, and for any op.
c10::KernelFunction kernel_for(const c10::OperatorHandle &op);
void route_any(const c10::OperatorHandle &op, torch::jit::Stack *stack);

void register_for_good(const c10::OperatorName &name, c10::KernelFunction kernel);

// While it lives, PyTorch does not warn that a kernel lies over another.
class QuietOverride final : c10::WarningHandler {
  void process(const c10::Warning &) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// Has the op's calls come to the router. Only a rule gets ahead of another library's kernel.
void intercept(const c10::OperatorHandle &op, bool is_for_rule);

// Intercepts other libraries' kernels, so that a capture records them and not just their ops.
void expose_kernel_to_capture(const c10::OperatorHandle &op);
void expose_kernels_to_capture();

// After a library has registered a kernel, or any number: gets the rules ahead of it again.
void cover_new_kernel(const c10::OperatorHandle &op);
void cover_new_kernels();

// Runs the kernel that `intercept` got ahead of. Returns false if there is none.
bool run_covered_kernel(const Operator &op, Arguments args, Results &results);

// Where another library registered its kernel for the device, if one hides the router or lies
// beneath it.
std::optional<std::string> foreign_kernel_on_top(const c10::OperatorHandle &op);
std::optional<std::string> covered_kernel(const c10::OperatorHandle &op);

// Each returns false if no kernel takes the call.
bool run_on_plugin(const Call &call, bool is_for_rules_only = false);
bool run_on_rule_rows(const Operator &op, Arguments args, Results &results);

// Gives a tensor's form in C, or null for a number.
using TensorFinder = c10::function_ref<const graft_tensor *(const at::Tensor &)>;

// The arguments of `op` in C, or without one, results. Null if some value has no faithful form.
const graft_value *describe_values(const Operator *op, Arguments values, graft_stream *stream,
                                   graft_arena *arena, TensorFinder find);

// The indices of the rows that would be offered the call.
std::vector<int64_t> rehearse_rows(const Operator &op, Arguments args, bool is_for_rules_only);

// The current stream of one of the devices among the arguments, which are not checked.
graft_stream *stream_for(Arguments args);

// Follows CUDA: all tensors are on one device, but a number or an index may come from the CPU.
c10::Device check_devices(const Operator &op, Arguments args);

void run_on_host(const Call &call, graft_route route = GRAFT_ROUTE_FALLBACK);

// For a call whose CPU kernel lacks its dtype. Returns false if no wider dtype would do.
bool run_in_wider_dtype(const Call &call);

// No device can give the program a number, or a size that depends on data, without waiting.
bool waits_on_any_device(const Operator &op, Arguments args, const Results &results);

// For the stream checker, before and after a call.
void note_arguments(const Call &call);
void note_results(const Call &call);

// Whether the op's CPU kernel is the one to fall back on.
bool computes_on_host(const c10::OperatorHandle &op);

// The key of the kernel that the op has for all devices, below autograd.
std::optional<c10::DispatchKey> composite_key_of(const c10::OperatorHandle &op);

// Why no plugin may have a kernel for the op, or null.
const char *kernel_refusal(const c10::OperatorHandle &op);

// What a call may multiply, which decides how far its float32 factors may be rounded.
struct Products {
  bool are_possible = false;  // Reading the precision takes time, so otherwise it is the highest.
  bool in_convolution = false, of_float16 = false;
};

bool is_convolution(const c10::OperatorName &name);

const graft_settings *current_settings(Products products = {});

Nondeterminism find_nondeterminism(const c10::OperatorName &name);

// In deterministic mode, raises or warns that the op has no deterministic form.
void alert_if_deterministic(const c10::OperatorHandle &op);

// Null for most ops.
Detour find_detour(const c10::OperatorName &name);

// Whether Python has listed the op for decomposition, and the detour of those that it has.
bool is_decomposed(const c10::OperatorName &name);
bool run_decomposed(const Call &call);

// An op that has no CPU kernel, written in other ops; or null.
const c10::KernelFunction *find_parts(const c10::OperatorName &name);

}  // namespace graft
