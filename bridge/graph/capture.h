// Records the ops of some streams as a Graph, for torch.accelerator.Graph.
#pragma once

#include <atomic>

#include "bridge/dispatch/call.h"

namespace graft {

extern std::atomic<bool> is_any_stream_capturing;

bool is_capturing(const c10::Stream &stream);

// Whether a call on the device's current stream is to be recorded. One inside another is not.
bool is_recorded(c10::Device device);

// Runs the call by `run`, and records it.
void record_call(const Operator &op, Arguments args, Results &results,
                 c10::function_ref<void()> run);

[[noreturn]] void refuse_in_capture(const char *op);

// A stream that waits for one that is being captured joins the capture.
void capture_note_event(void *event, const c10::Stream &stream);
void capture_note_wait(const c10::Stream &waiter, void *event);

}  // namespace graft
