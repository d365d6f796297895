// Serves a call by programs for other calls.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// Null for most ops.
Detour find_detour(const c10::OperatorName &name);

// Whether Python has listed the op for decomposition, and the detour of those that it has.
bool is_decomposed(const c10::OperatorName &name);
bool run_decomposed(const Call &call);

}  // namespace graft
