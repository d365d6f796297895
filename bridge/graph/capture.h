// Records the ops of some streams as a Graph, for torch.accelerator.Graph.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// Whether a call on the device's current stream is to be recorded.
inline bool is_recorded(c10::Device device) {
  return graft_capture_is_active() && graft_capture_records(current_stream(device.index()));
}

inline void refuse_in_capture(c10::Device device, const char *what) {
  if (is_recorded(device)) raise(graft_capture_refusal(what));
}

// Runs the call by `run`, and records it.
void record_call(const Operator &op, Arguments args, Results &results,
                 c10::function_ref<void()> run);

}  // namespace graft
