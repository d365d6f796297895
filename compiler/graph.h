/* A graph of ops on tensors of known geometry, and its replay. Runs of ops that lower become fused
 * programs. The frontend calls the others by their usual route. */
#ifndef GRAFT_GRAPH_H
#define GRAFT_GRAPH_H

#include "runtime/base/settings.h"
#include "runtime/dispatch/op.h"
#include "runtime/memory/view.h"

/* A tensor with memory of its own: an input, or a result of an op. */
typedef struct graft_graph_buffer {
  graft_tensor geometry;
  bool is_output;
  graft_device *device; /* NULL if it is on none of ours. */
} graft_graph_buffer;

/* A tensor in the graph: a strided view of one buffer. View ops, such as transpose, do not appear
 * in the graph. They only change these. */
typedef struct graft_graph_view {
  graft_view geometry; /* Without memory. */
  int64_t offset;      /* From the buffer's first element. */
  int32_t buffer;
  uint32_t arg_index; /* Of the argument that holds it, if it is read. */
} graft_graph_view;

typedef struct graft_graph_op {
  /* `makes` follows `reads` in one array. Each view that the op makes is the whole of a new
   * buffer. */
  const graft_graph_view *reads, *makes;
  size_t read_count, make_count;
  bool has_effects; /* Besides its results. No op is moved past it. */

  /* The rest is NULL unless the op can be fused, with all its tensors on `device`. The only op with
   * effects that can is an aten::copy_ into a buffer that shares no memory with another. */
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

/* The callbacks of one run. The frontend owns the buffers' tensors, and calls the unfused ops. */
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

  /* Only graft_compiled_graph_run needs these. The first describes a buffer's tensor as it is now,
   * or gives a view with no buffer. The second is graft_router_frontend.alert. */
  graft_view (*peek)(void *context, int32_t buffer);
  graft_status (*alert)(const graft_op *op);
} graft_frame;

typedef struct graft_replay graft_replay;

/* Plans and compiles, in time linear in the graph, which is borrowed for the replay's life. */
graft_status graft_replay_create(graft_backend *backend, const graft_graph *graph,
                                 bool is_deterministic, graft_replay **out_replay);
void graft_replay_release(graft_replay *replay);

/* False once the plan is stale: a fused op has got a rule or a kernel, or the fallback policy
 * changed. */
bool graft_replay_is_current(const graft_replay *replay);

/* Several threads may run it at once. A fusion that the plugin declines is split for good. */
graft_status graft_replay_run(graft_replay *replay, const graft_frame *frame);

/* How many of the graph's ops are in programs. */
size_t graft_replay_fused_count(const graft_replay *replay);

/* Whether a program of a graph could stand in for the op, given suitable arguments. */
bool graft_op_is_fusible(const graft_op *op);

/* Whether the op has no effects, no formula and no claim, so that a tracer may as well decompose
 * it.
 */
GRAFT_API bool graft_op_is_open(const graft_op *op);

/* ------------------------------------------------------------------------ The frontend's graphs */

typedef struct graft_traced_call {
  graft_op *op;
  const graft_graph_view *views; /* Those that it reads, and then those that it makes. */
  size_t read_count, make_count;

  /* Their tensors are those views. NULL if only the op's usual route can run the call. */
  const graft_value *args, *results;
} graft_traced_call;

typedef struct graft_traced_graph {
  const graft_graph_buffer *buffers;
  const graft_traced_call *calls;
  const int32_t *inputs; /* Buffers. */
  size_t buffer_count, call_count, input_count;
  graft_dtype default_dtype;
} graft_traced_graph;

/* A traced graph with its replays, which are planned anew when they are no longer current. */
typedef struct graft_compiled_graph graft_compiled_graph;

/* Plans and compiles for this mode. Ownership: the arrays of `traced` are borrowed for its life. */
GRAFT_API graft_status graft_compiled_graph_create(graft_backend *backend,
                                                   const graft_traced_graph *traced,
                                                   bool is_deterministic,
                                                   graft_compiled_graph **out_graph);
GRAFT_API void graft_compiled_graph_release(graft_compiled_graph *graph);

/* For the frame's settings. */
GRAFT_API graft_products graft_compiled_graph_products(const graft_compiled_graph *graph);

/* Runs it as one piece of work, on a frame that holds the inputs. It goes op by op in a capture,
 * and where a program would write to bytes that two inputs share. Threads: any, and several at
 * once. */
GRAFT_API graft_status graft_compiled_graph_run(graft_compiled_graph *graph,
                                                const graft_frame *frame);

/* The name of the op that makes the buffer, or NULL for an input. */
GRAFT_API const char *graft_compiled_graph_maker(const graft_compiled_graph *graph, int32_t buffer);

/* Writes a line for each call. */
GRAFT_API graft_status graft_compiled_graph_dump(const graft_compiled_graph *graph,
                                                 const char *path);

#endif
