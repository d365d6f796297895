// The way from PyTorch's dispatcher to the runtime's router, which has the order of routes.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

extern const graft_router_frontend kRouterFrontend;  // Its `call` is a Call.

void route(const Operator &op, Arguments args, Results &results,
           graft_step first = GRAFT_STEP_DISPATCHED);

// `route` as a kernel for one of PyTorch's own ops, and for any op.
c10::KernelFunction kernel_for(const c10::OperatorHandle &op);
void route_any(const c10::OperatorHandle &op, torch::jit::Stack *stack);

// One stage of the rules in Python. Returns false if Python is no longer there.
bool run_rules(const Call &call, graft_step stage, bool *out_was_taken);

}  // namespace graft
