// One call of an op on a device, on its way to a kernel or to the host.
#pragma once

#include <c10/util/FunctionRef.h>

#include <vector>

#include "bridge/device/generators.h"
#include "bridge/dispatch/operator.h"
#include "bridge/registration.h"
#include "bridge/tensors.h"

namespace graft {

// A result that is one of the arguments is ignored, and may be left None.
using Results = c10::SmallVector<c10::IValue, 3>;

// Since PyTorch 2.10, the second reference to a tensor that Python owns takes the GIL, as does its
// release. So the arguments are only ever borrowed.
struct Call {
  const Operator &op;
  Arguments args;
  Results &results;
  graft_stream *stream = nullptr;  // Set when the arguments are described.
  Draw draw{};
};

inline std::optional<at::Generator> given_generator(const Operator &op, Arguments args) {
  if (!op.generator_index) return std::nullopt;
  const auto given = args[*op.generator_index].toOptional<at::Generator>();
  return given && given->defined() ? given : std::nullopt;
}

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

// For ops that run in place of a kernel. Autocast has already chosen the call's dtypes.
[[nodiscard]] inline c10::impl::ExcludeDispatchKeyGuard without_autocast() {
  return {c10::autocast_dispatch_keyset};
}

// Replaces the arguments on the stack with the results of `body(args, results)`.
template <typename Body>
void run_boxed(const Operator &op, torch::jit::Stack &stack, const Body &body) {
  const Arguments args = torch::jit::last(stack, op.enum_kinds.size());
  Results results;
  body(args, results);
  for (size_t i = 0; i < results.size(); i++)
    if (op.returned_args[i]) results[i] = args[*op.returned_args[i]];
  torch::jit::drop(stack, args.size());
  std::move(results.begin(), results.end(), std::back_inserter(stack));
}

}  // namespace graft
