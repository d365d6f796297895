/* Streams and events. Each stream is a queue with a thread of its own. There is no default stream.
 */
#ifndef STANDIN_STREAM_H
#define STANDIN_STREAM_H

#include "context.h"

/* As context_enter, and the stream has to be one of the current context. */
CUresult stream_enter(CUstream stream, CUcontext *out_context);

/* Queues a call of `run`, which is left out in a dry run or after a sticky error.
 * Ownership: takes `work`, and passes it to free(). */
void stream_queue(CUstream stream, void (*run)(CUcontext context, void *work), void *work);

void stream_drain(CUstream stream);
void streams_drain(CUcontext context);

#endif
