// Runs the CPU's kernel for a call on a device.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

void run_on_host(const Call &call, graft_route route);

// For a call whose CPU kernel lacks its dtype. Returns false if no wider dtype would do.
bool run_in_wider_dtype(const Call &call);

}  // namespace graft
