// Offers a call to the plugin's kernels, as C values.
#pragma once

#include <c10/util/FunctionRef.h>

#include "bridge/dispatch/call.h"

namespace graft {

// Each returns false if no kernel takes the call.
bool run_on_plugin(const Call &call, bool is_for_rules_only = false);
bool run_on_rule_entries(const Operator &op, Arguments args, Results &results);

// Gives a tensor's form in C, or null for a number.
using TensorFinder = c10::function_ref<const graft_tensor *(const at::Tensor &)>;

// The arguments of `op` in C, or without one, results. Null if some value has no faithful form.
const graft_value *describe_values(const Operator *op, Arguments values, graft_stream *stream,
                                   graft_arena *arena, TensorFinder find);

// The indices of the entries that would be offered the call.
std::vector<int64_t> dry_run_entries(const Operator &op, Arguments args, bool is_for_rules_only);

}  // namespace graft
