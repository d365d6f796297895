/* The runtime's objects, as its callers see them. */
#ifndef GRAFT_TYPES_H
#define GRAFT_TYPES_H

#include "runtime/base/status.h"

typedef struct graft_backend graft_backend; /* A probed plugin, and all the state kept for it. */
typedef struct graft_device graft_device;
typedef struct graft_stream graft_stream;
typedef struct graft_event graft_event;
typedef struct graft_buffer graft_buffer; /* The device memory of one storage. */
typedef struct graft_op graft_op;
typedef struct graft_view graft_view;
typedef struct graft_invocation graft_invocation;

enum {
  GRAFT_MAX_DEVICES = 127, /* PyTorch's device index is an int8_t. */
  /* Stream ids: the default stream, a pool for each of two priorities, and then the streams that
   * communicators reserve. */
  GRAFT_STREAMS_PER_PRIORITY = 32,
  GRAFT_POOLED_STREAMS = 1 + 2 * GRAFT_STREAMS_PER_PRIORITY,
  GRAFT_RESERVABLE_STREAMS = 62,
  GRAFT_MAX_STREAMS = GRAFT_POOLED_STREAMS + GRAFT_RESERVABLE_STREAMS,
};

#endif
