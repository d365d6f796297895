// What the stream checker hears of a call.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// No device can give the program a number, or a size that depends on data, without waiting.
bool waits_on_any_device(const Operator &op, Arguments args, const Results &results);

// For the stream checker, before and after a call.
void note_arguments(const Call &call);
void note_results(const Call &call);

}  // namespace graft
