/* Step 2. A stream is an in-order queue, and an event is the cl_event of a marker. */
#ifndef GRAFT_DEVICES_OCL_STREAM_H
#define GRAFT_DEVICES_OCL_STREAM_H

#include "ocl/ocl.h"

typedef struct ocl_stream ocl_stream;

extern const graft_stream_ops ocl_stream_ops;

cl_command_queue ocl_stream_queue(const ocl_stream *stream);

/* Takes the result and the event of a call that queued a command. Returns that call's error, or
 * watches the command so that a wait reports its failure. `name` must last until `close`. */
graft_status ocl_stream_track(ocl_stream *stream, cl_int error, cl_event event, const char *name);

#endif
