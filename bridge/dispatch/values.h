// A call's arguments and results, to and from the runtime's values.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// Gives a tensor's form in C, or null for a number, by the place of the value that holds it.
using TensorFinder = c10::function_ref<const graft_tensor *(const at::Tensor &, size_t index)>;

// The arguments of `op`, or without one, results. With `find`, it lists no tensors and no stream.
void describe_values(const Operator *op, Arguments values, graft_arena *arena, graft_described &out,
                     const TensorFinder *find = nullptr);

// graft_router_frontend.take_results. False leaves the call to the CPU's kernel.
bool take_results(const Call &call, const graft_value *made);

}  // namespace graft
