// The routes of a call that no kernel takes.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

void run_on_host(const Call &call, graft_route route = GRAFT_ROUTE_FALLBACK);

// For a call whose CPU kernel lacks its dtype. Returns false if no wider dtype would do.
bool run_in_wider_dtype(const Call &call);

// An op that has no CPU kernel, written in other ops; or null.
const c10::KernelFunction *find_parts(const c10::OperatorName &name);

}  // namespace graft
