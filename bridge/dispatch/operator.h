// What the bridge knows of each op.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bridge/bridge.h"

namespace graft {

inline bool is_aten(const c10::OperatorName &name) { return name.getNamespace() == "aten"; }

using Arguments = c10::ArrayRef<c10::IValue>;

// No tensor has these keys. The kernels on them are those of _decompositions.py.
constexpr auto kDecompositionKey = c10::DispatchKey::PrivateUse2;
constexpr auto kAutogradKey = c10::DispatchKey::AutogradPrivateUse2;

// What is worked out once for each op.
struct Operator {
  explicit Operator(const c10::OperatorHandle &op);

  c10::OperatorHandle handle;
  graft_op *record;
  int64_t serial;  // Tells an op from an earlier one that had its name.
  bool is_pytorchs_own;
  bool needs_contiguous_out;           // On the CPU. See fallback.cpp.
  std::vector<graft_kind> enum_kinds;  // By argument: NONE, or which enum an int stands for.
  std::vector<std::optional<size_t>> returned_args;  // By result: the mutable argument that it is.
  std::optional<size_t> generator_index;
  std::optional<c10::DispatchKey>
      composite_key;  // Of the kernel that it runs in place of the CPU's.
};

std::shared_ptr<const Operator> operator_of(const c10::OperatorHandle &op);

// The runtime's record of any op, even of one that has no Operator since it may have no kernel.
graft_op *record_of(const c10::OperatorHandle &op);

// By a name such as "aten::add.Tensor". The second raises if there is none.
std::optional<c10::OperatorHandle> find_op(const std::string &name);
c10::OperatorHandle op_named(const std::string &name);

bool is_view(const c10::FunctionSchema &schema);

// Whether its shape function is the C++ that the CPU's kernel runs too.
bool is_structured(const c10::OperatorHandle &op);

// Whether the op's CPU kernel is the one to fall back on.
bool computes_on_host(const c10::OperatorHandle &op);

// The key of the kernel that the op has for all devices, below autograd.
std::optional<c10::DispatchKey> composite_key_of(const c10::OperatorHandle &op);

// Why no plugin may have a kernel for the op, or null.
const char *kernel_refusal(const c10::OperatorHandle &op);

}  // namespace graft
