/* Which streams' ops are being recorded, for torch.accelerator.Graph. A process has one capture at
 * a time. It starts on one stream, and a stream that the program makes wait for it joins it. */
#ifndef GRAFT_CAPTURE_H
#define GRAFT_CAPTURE_H

#include "runtime/base/types.h"

/* Fails if a capture is under way. */
GRAFT_API graft_status graft_capture_begin(graft_stream *stream);

/* Ends the capture even if it fails. With `waits`, it then synchronizes the capture's streams. */
GRAFT_API graft_status graft_capture_end(graft_backend *backend, bool waits);

GRAFT_API bool graft_capture_is_active(void);
GRAFT_API bool graft_stream_is_captured(const graft_stream *stream);

/* Whether this thread's next call on the stream is to be recorded. A nested call is not. */
GRAFT_API bool graft_capture_records(const graft_stream *stream);

/* For the calling thread, around a call that is recorded. Returns whether it was paused. */
GRAFT_API bool graft_capture_pause(bool pause);

/* The program has made `waiter` wait for a stream, or for an event. */
GRAFT_API void graft_capture_note_follow(graft_stream *waiter, const graft_stream *source);
GRAFT_API void graft_capture_note_block(graft_stream *waiter, const graft_event *event);

/* The error for an operation that returns a value to the host, which a replay could not do. */
GRAFT_API graft_status graft_capture_refusal(const char *what);

#endif
