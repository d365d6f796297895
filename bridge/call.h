// One call of an op on a device, on its way to a kernel or to the host.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <vector>

#include "generators.h"
#include "tensors.h"

namespace graft {

inline bool is_aten(const c10::OperatorName &name) { return name.getNamespace() == "aten"; }

// What is worked out once for each op.
struct Operator {
  struct Argument {
    graft_kind enum_kind;  // For an enumeration, which PyTorch boxes as an int. Else NONE.
    graft_access access;
    bool may_write;
    bool takes_from_host;
    bool is_read_as_number;
  };

  explicit Operator(const c10::OperatorHandle &op);

  c10::OperatorHandle handle;
  graft_op *record = nullptr;
  int64_t serial;  // Tells an op from an earlier one that had its name.
  bool is_pytorchs_own;
  bool is_elementwise;
  bool is_data_dependent;
  bool has_kernels;
  bool is_out_form;
  std::vector<Argument> args;
  std::vector<std::optional<size_t>> returned_args;  // By result: the mutable argument that it is.
  std::optional<size_t> generator_index;
  bool is_random;

  // Where no kernel takes the call: one of these on the device, else the host.
  const c10::KernelFunction *parts = nullptr;
  std::optional<c10::DispatchKey> composite_key;
};

using Arguments = c10::ArrayRef<c10::IValue>;

// A result that is one of the arguments is left None.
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

// Checks the devices, and sends the call to the first route that takes it.
void route(const Operator &op, Arguments args, Results &results);

// Returns false if no kernel takes the call.
bool run_on_plugin(const Call &call);

void run_on_host(const Call &call);

// For a call whose CPU kernel lacks its dtype. Returns false if no wider dtype would do.
bool run_in_wider_dtype(const Call &call);

// For the stream checker, before and after a call.
void note_arguments(const Call &call);
void note_results(const Call &call);

// Whether the call is only the tail of a shape rule that is running, and must do nothing.
bool ends_shape_rule(const Operator &op);

// Whether the op's CPU kernel is the one to fall back on.
bool computes_on_host(const c10::OperatorHandle &op);

// Why no plugin may have a kernel for the op, or null.
const char *kernel_refusal(const c10::OperatorHandle &op);

// An op that has no CPU kernel, written in other ops; or null.
const c10::KernelFunction *find_parts(const c10::OperatorName &name);

}  // namespace graft
