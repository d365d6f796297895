/* A process group: collectives and messages, ordered with streams, over the plugin's step 5 or else
 * the frontend's transport. Requests run on the group's threads, and on streams of their own. */
#ifndef GRAFT_GROUP_H
#define GRAFT_GROUP_H

#include "runtime/memory/view.h"

typedef struct graft_group graft_group;
typedef struct graft_request graft_request;

/* A request's inputs are treated as one flat array, each view in row-major order, and so are its
 * outputs. "By rank" means one view for each rank, or a single view that is divided evenly. */
typedef enum graft_pattern {
  GRAFT_ALL_REDUCE,     /* The outputs are the inputs, or none on a rank that wants no result. */
  GRAFT_REDUCE_SCATTER, /* Inputs by rank. */
  GRAFT_ALL_GATHER,     /* Outputs by rank, all of one size. */
  GRAFT_BROADCAST,      /* `peer` has inputs, and the others have outputs. */
  GRAFT_ALL_TO_ALL,     /* Both by rank. */
  GRAFT_SEND,
  GRAFT_RECEIVE,
  GRAFT_BARRIER,
} graft_pattern;

enum { GRAFT_ANY_PEER = -1 };

typedef struct graft_collective {
  graft_pattern pattern;
  graft_op *op; /* For messages, and for counting its route. */
  const graft_view *inputs, *outputs;
  size_t input_count, output_count;
  /* The caller's stream, whose queued work runs first. NULL for tensors on the CPU. */
  graft_stream *stream;

  graft_reduction reduction;
  double factor;   /* A reduction's inputs are multiplied by this first. */
  bool is_average; /* The sum is divided by the number of ranks. */

  int32_t peer, tag;
  int64_t timeout_ms;
  bool is_awaited; /* The caller is about to wait, so its thread may as well do the work. */

  /* Called once, with no lock held, when graft_request_await no longer blocks. Until it returns,
   * the collectives with a later position wait: see "The program's order" below. */
  void (*on_issued)(void *context);
  void *context;
} graft_collective;

typedef struct graft_message {
  void *bytes;
  uint64_t size_bytes;
  int32_t peer;
} graft_message;

/* How the frontend moves data between ranks when the plugin cannot. The bridge uses Gloo. All of it
 * works on host memory, unless it says otherwise. */
typedef struct graft_transport {
  /* Finishes an ALL_REDUCE, ALL_GATHER, BROADCAST or ALL_TO_ALL. Reductions are on UINT8, INT8,
   * INT32, INT64, FLOAT16, BFLOAT16, FLOAT32 or FLOAT64. */
  graft_status (*run)(void *context, graft_pattern pattern, const graft_collective_call *call,
                      int64_t timeout_ms);

  /* Sends one message while it receives another. Either may be NULL. What arrives may be shorter
   * than `received`, whose peer may be GRAFT_ANY_PEER and becomes the sender. */
  graft_status (*exchange)(void *context, const graft_message *sent, graft_message *received,
                           int32_t tag, int64_t timeout_ms);

  /* Reduces `other`, which has the same dtype and size, into `total`. */
  graft_status (*combine)(const graft_tensor *total, void *other, graft_reduction reduction);

  /* Makes the messages that are under way fail. */
  void (*interrupt)(void *context);

  /* Multiplies, then divides, a view of one dimension on the host or on its stream. */
  graft_status (*scale)(const graft_view *view, double factor, int64_t divisor);
} graft_transport;

/* All ranks call it. `is_job` is for the group of all processes. The transport, its context and the
 * meeting's store are borrowed until graft_group_close has succeeded. */
GRAFT_API graft_status graft_group_create(graft_backend *backend, const graft_meeting *ranks,
                                          bool is_job, const graft_transport *transport,
                                          void *context, graft_group **out_group);

/* Ownership: the views are copied, and their memory is borrowed until `on_issued`. `*out_request`
 * is set before that, and goes to graft_request_release after it. Failure: nothing has changed, and
 * `on_issued` is not called. A request that fails later breaks the group, whose ranks are then out
 * of step: all that follow fail at once. */
graft_status graft_group_submit(graft_group *group, const graft_collective *collective,
                                graft_request **out_request);

/* Comes before a barrier that is monitored. Rank 0 waits until all ranks have called it, and the
 * others return at once. Failure: names the ranks that are missing, and breaks the group. */
GRAFT_API graft_status graft_group_check_arrivals(graft_group *group, int64_t timeout_ms);

/* Breaks the group, and consumes the reason. Does not wait. */
GRAFT_API void graft_group_abort(graft_group *group, graft_status reason);

/* Lets collectives and sends finish for up to `patience_ms`, aborts what is left, and ends the
 * threads. False if one is stuck in the transport: the group may then be closed again, but not
 * released. */
GRAFT_API bool graft_group_close(graft_group *group, int64_t patience_ms);
GRAFT_API void graft_group_release(graft_group *group);

/* Blocks until the request's last work is on its stream, or it has failed. With a timeout other
 * than 0, declines after that time. A request may outlive its group. */
graft_status graft_request_await(graft_request *request, int64_t timeout_ms);

/* Awaits all requests on a device. Inside a callback, it awaits only that group's collectives up to
 * the callback's position. Returns a failure that no other wait has reported. */
GRAFT_API graft_status graft_requests_await_all(graft_device *device);

bool graft_request_is_issued(graft_request *request);
void graft_request_release(graft_request *request);

/* ------------------------------------------------------------------------ The program's order */

/* Ranks pair their collectives by order, and a future's callback may start one. The callback runs
 * at once on a rank where the future is already complete, but later, on a group's thread, where it
 * is not. So that all ranks agree, a callback's collectives are ordered at the position where the
 * callback was attached. NCCL behaves so too, since its futures are complete from the start. A
 * position is a number from one counter for the whole process.
 *
 * Only the group whose collective completes the future can hold a position open. In any other group
 * the callback's collectives go last, and it is an error if the ranks then disagree on the
 * order. */
typedef struct graft_callback graft_callback;

/* Returns a new position. Within `on_issued`, returns the position that the thread has reached. */
GRAFT_API uint64_t graft_program_position(void);

/* Within `on_issued`, moves the thread to a position. Elsewhere it does nothing. */
GRAFT_API void graft_program_resume_at(uint64_t position);

/* Call just before attaching a callback. `origin` is not 0, and identifies the callback's code in
 * the same way on all ranks. Inside another callback, this waits for earlier collectives. */
GRAFT_API graft_status graft_callback_create(uint32_t origin, graft_callback **out_callback);

/* Call these around the callback, on the thread that runs it. It runs at most once. */
GRAFT_API void graft_callback_enter(graft_callback *callback);
GRAFT_API void graft_callback_leave(graft_callback *callback);

/* Call it whether or not the callback has run. */
GRAFT_API void graft_callback_release(graft_callback *callback);

#endif
