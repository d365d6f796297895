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

// Whether the op's CPU kernel is the one to fall back on.
bool computes_on_host(const c10::OperatorHandle &op);

// The key of the kernel that the op has for all devices, below autograd.
std::optional<c10::DispatchKey> composite_key_of(const c10::OperatorHandle &op);

// Why no plugin may have a kernel for the op, or null.
const char *kernel_refusal(const c10::OperatorHandle &op);

}  // namespace graft
