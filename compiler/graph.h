/* A graph of ops on tensors of known geometry, and its replay. Runs of ops that lower become fused
 * programs. The frontend calls the others by their usual route. */
#ifndef GRAFT_GRAPH_H
#define GRAFT_GRAPH_H

#include "runtime/dispatch/op.h"
#include "runtime/memory/view.h"

/* A tensor with memory of its own: an input, or a result of an op. */
typedef struct graft_graph_buffer {
  graft_tensor geometry;
  bool is_output;
} graft_graph_buffer;

/* What the graph's values point to where they are tensors. Views are no ops, but only these. */
typedef struct graft_graph_view {
  graft_view geometry; /* Without memory. */
  int32_t buffer;
  int64_t offset; /* From the buffer's first element. */
} graft_graph_view;

typedef struct graft_graph_op {
  const graft_graph_view *reads, *makes; /* One array. Each that it makes is all of a new buffer. */
  size_t read_count, make_count;
  bool has_effects; /* Besides its results. No op is moved past it. */

  /* The rest is NULL unless a program may stand in for it, with all its tensors on `device`.
   * Among ops with effects, that is only an aten::copy_ to a buffer whose memory no other has. */
  graft_device *device;
  graft_op *op;
  const graft_value *args, *results;
} graft_graph_op;

typedef struct graft_graph {
  const graft_graph_buffer *buffers;
  const graft_graph_op *ops; /* In an order in which they can run. */
  size_t buffer_count, op_count;
  graft_dtype default_dtype;
} graft_graph;

/* The frontend holds the buffers' tensors during a run. */
typedef struct graft_frame {
  void *context;
  graft_status (*call)(void *context, size_t op_index);
  graft_status (*find_stream)(void *context, graft_device *device, graft_stream **out_stream);

  /* Describes a buffer's tensor. With `is_new`, it first allocates it. */
  graft_status (*find_buffer)(void *context, int32_t buffer, bool is_new, graft_stream *stream,
                              graft_view *out_view);

  /* After the last use of a buffer that is no output. */
  void (*drop)(void *context, int32_t buffer);

  const graft_settings *settings; /* As deterministic as the replay was planned. */
} graft_frame;

typedef struct graft_replay graft_replay;

/* Plans and compiles, in time linear in the graph, which is borrowed for the replay's life. */
GRAFT_API graft_status graft_replay_create(graft_backend *backend, const graft_graph *graph,
                                           bool is_deterministic, graft_replay **out_replay);
GRAFT_API void graft_replay_release(graft_replay *replay);

/* False once an op that it fused has been given a rule or a kernel, or the fallback policy changed.
 */
GRAFT_API bool graft_replay_is_current(const graft_replay *replay);

/* Several threads may run it at once. */
GRAFT_API graft_status graft_replay_run(const graft_replay *replay, const graft_frame *frame);

/* How many of the graph's ops are in programs. */
GRAFT_API size_t graft_replay_fused_count(const graft_replay *replay);

/* Whether the plugin, an add-on or a rule has claimed the op, so that a graph has to call it. */
GRAFT_API bool graft_op_is_claimed(const graft_op *op);

/* Whether a program of a graph could stand in for the op, given suitable arguments. */
GRAFT_API bool graft_op_is_fusible(const graft_op *op);

#endif
