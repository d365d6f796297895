/* One call of torch.distributed, which may be several requests (group.h). */
#ifndef GRAFT_BATCH_H
#define GRAFT_BATCH_H

#include "runtime/collectives/group.h"
#include "runtime/copy/pointers.h"

/* The operations of torch.distributed. Each is lowered to a pattern. A list has one view for each
 * rank. A FLAT verb takes a single view instead, which is divided among the ranks. */
typedef enum graft_verb {
  /* These three work in place on their outputs, and have no inputs. */
  GRAFT_VERB_ALL_REDUCE,
  GRAFT_VERB_REDUCE,
  GRAFT_VERB_BROADCAST,

  GRAFT_VERB_ALL_GATHER,      /* To a list, of any sizes. */
  GRAFT_VERB_ALL_GATHER_EVEN, /* To a list of the input's size. */
  GRAFT_VERB_ALL_GATHER_FLAT,
  GRAFT_VERB_GATHER, /* Only `peer` has outputs. */
  GRAFT_VERB_GATHER_FLAT,
  GRAFT_VERB_SCATTER, /* Only `peer` has inputs. */
  GRAFT_VERB_REDUCE_SCATTER,
  GRAFT_VERB_REDUCE_SCATTER_FLAT,
  GRAFT_VERB_ALL_TO_ALL,
  GRAFT_VERB_ALL_TO_ALL_FLAT, /* Each side is a list, or is divided along its first dimension. */
  GRAFT_VERB_SEND,
  GRAFT_VERB_RECEIVE,
  GRAFT_VERB_RECEIVE_FROM_ANY,
  GRAFT_VERB_BARRIER,
} graft_verb;

/* As torch.distributed calls it, such as "all_gather". */
GRAFT_API const char *graft_verb_name(graft_verb verb);

/* It starts zeroed. Threads: any, but no other call may overlap graft_batch_submit. */
typedef struct graft_batch {
  graft_request **requests;
  size_t count;
  graft_device *device; /* Of the last request that had device tensors. */
  bool holds_host;      /* A wait blocks the caller until the device is done, as a barrier does. */
} graft_batch;

/* graft_group_submit. It sets the pattern, the op unless that is given, and the stream unless there
 * are no views. Each view is on the host, or on the current stream of its device. */
GRAFT_API graft_status graft_batch_submit(graft_batch *batch, graft_group *group, graft_verb verb,
                                          graft_collective collective);

/* Call this only after `on_issued` has been called for each request. */
GRAFT_API void graft_batch_release(graft_batch *batch);

/* graft_request_await for each request, and then orders the current stream of its device after it.
 * With a timeout other than 0, it fails after that time. */
GRAFT_API graft_status graft_batch_wait(const graft_batch *batch, int64_t timeout_ms,
                                        graft_stream_finder find_stream);

/* Awaits all requests, and gives a stream whose later work comes after them all, or NULL. */
GRAFT_API graft_status graft_batch_join(const graft_batch *batch, graft_stream **out_stream);

/* Awaits a batch of one receive, and gives the sender's rank. */
GRAFT_API graft_status graft_batch_find_sender(const graft_batch *batch, int32_t *out_sender);

/* These three do not wait. */
GRAFT_API bool graft_batch_is_issued(const graft_batch *batch);
GRAFT_API graft_status graft_batch_query(const graft_batch *batch, bool *out_is_complete);
GRAFT_API graft_status graft_batch_failure(const graft_batch *batch);

#endif
