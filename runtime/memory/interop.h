/* Hands streams and memory to other libraries, whose work the runtime does not see. */
#ifndef GRAFT_INTEROP_H
#define GRAFT_INTEROP_H

#include "runtime/base/types.h"

/* The driver's handle of the stream, or NULL if it has none. From then on the stream is never taken
 * for idle without asking the plugin. See graft_stream_ticket. */
GRAFT_API void *graft_stream_lend(graft_stream *stream);

/* Orders another library's stream, whose native handle is `consumer`, after the work queued on
 * `stream`. If `consumer` is not one of the device's own streams, this waits on the CPU instead. A
 * handle of -1 orders nothing. `buffer` is what the library will use, and may be NULL. From now on,
 * no copy writes back bytes of the buffer that it has not changed. */
GRAFT_API graft_status graft_buffer_lend(graft_buffer *buffer, graft_stream *stream,
                                         const void *consumer);

#endif
