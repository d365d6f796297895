// One call of an op on a device, on its way to a kernel or to the host.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <vector>

#include "generators.h"
#include "tensors.h"

namespace graft {

// What is worked out once for each op.
struct Operator {
  struct Argument {
    graft_kind enum_kind;  // For an enumeration, which PyTorch boxes as an int. Else NONE.
    graft_access access;
    bool may_write;
    bool takes_from_host;
  };

  explicit Operator(const c10::OperatorHandle &op);

  c10::OperatorHandle handle;
  graft_op *record = nullptr;
  int64_t serial;  // Tells an op from an earlier one that had its name.
  std::vector<Argument> args;
  std::optional<size_t> generator_index;
  bool is_random;

  // Where no kernel takes the call: these parts on the device, else the host.
  const c10::KernelFunction *parts = nullptr;
  std::optional<c10::DispatchKey> composite_key;
};

// A run of values on a stack.
struct Values {
  c10::IValue *first;
  size_t count;

  static Values on_top(torch::jit::Stack &stack, size_t count) {
    return {stack.data() + stack.size() - count, count};
  }

  c10::IValue *begin() const { return first; }
  c10::IValue *end() const { return first + count; }
  size_t size() const { return count; }
  c10::IValue &operator[](size_t index) const { return first[index]; }
};

struct Call {
  const Operator &op;
  torch::jit::Stack &stack;
  Values args;  // The top of the stack.
  graft_stream *stream;
  Draw draw;
};

// Calls `visit` on each defined tensor in the value, however deep in lists.
template <typename Visit>
void for_each_tensor(const c10::IValue &value, const Visit &visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue &item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// Replaces those tensors, in the same order. A list may be the caller's own, so it is copied.
template <typename Replace>
void replace_tensors(c10::IValue &value, const Replace &replace) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = replace(std::move(value).toTensor());
  } else if (value.isList() && !value.toListRef().empty() &&
             !value.toListRef().front().isScalar()) {
    c10::impl::GenericList list = std::move(value).toList();
    if (list.use_count() > 1) list = list.copy();
    for (size_t i = 0; i < list.size(); i++) {
      c10::IValue item = list.extract(i);
      replace_tensors(item, replace);
      list.set(i, std::move(item));
    }
    value = std::move(list);
  }
}

// Returns false, with the stack as it was, if no kernel takes the call.
bool run_on_plugin(const Call &call);

void run_on_host(const Call &call);

// True, with the results in place, if the call is only the tail of a shape rule that is running.
bool finish_shape_rule(const c10::OperatorHandle &op, torch::jit::Stack &stack);

// An op that has no CPU kernel, written in other ops; or null.
const c10::KernelFunction *find_parts(const c10::OperatorName &name);

}  // namespace graft
