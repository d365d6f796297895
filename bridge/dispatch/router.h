// The way from PyTorch's dispatcher to a route.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// Checks the devices, and sends the call to the first route that takes it.
[[gnu::noinline]] void route(const Operator &op, Arguments args, Results &results);

// Its two halves. `results` has its size already.
void route_through_rules(const Operator &op, Arguments args, Results &results);
void route_past_rules(const Operator &op, Arguments args, Results &results, bool has_kernels);

// `route` as a kernel for one of PyTorch's own ops, and for any op.
c10::KernelFunction kernel_for(const c10::OperatorHandle &op);
void route_any(const c10::OperatorHandle &op, torch::jit::Stack *stack);

// The current stream of one of the devices among the arguments, which are not checked.
graft_stream *stream_for(Arguments args);

// Follows CUDA: all tensors are on one device, but a number or an index may come from the CPU.
c10::Device check_devices(const Operator &op, Arguments args);

}  // namespace graft
