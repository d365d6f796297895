/* Works out what a frontend's graph may fuse and what it writes, and runs it as one piece of work.
 */
#include "compiler/graph.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "runtime/copy/shared_uses.h"
#include "runtime/device/capture.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/op_record.h"

/* A run keeps its replay, which another thread may find outdated meanwhile. */
typedef struct shared_replay {
  atomic_size_t references;
  graft_replay *replay;
} shared_replay;

typedef struct buffer_facts {
  bool is_input, is_written;
  bool has_no_alias;   /* An input. Whether inputs share memory is seen only in a run. */
  bool is_overwritten; /* An input that a program may write. */
} buffer_facts;

struct graft_compiled_graph {
  graft_backend *backend;
  graft_traced_graph traced;
  graft_graph graph;
  buffer_facts *facts;

  graft_device *device; /* Of its first buffer on a device, or NULL. */
  bool writes_inputs, overwrites_inputs;
  graft_products products; /* One precision serves all ops. */

  const graft_op **nondeterministic_ops; /* That a program may stand in for. */
  size_t nondeterministic_count;

  pthread_mutex_t mutex;
  shared_replay *replays[2]; /* By whether it is deterministic. */
  graft_arena arena;
};

/* ------------------------------------------------------------------------ Analysis */

static bool has_effects(const graft_op *op) {
  return !op->is_pytorchs_own || op->facts.may_change_args || !op->schema.result_count;
}

bool graft_op_is_open(const graft_op *op) {
  return !has_effects(op) && !op->facts.is_random && !graft_op_is_claimed(op) &&
         !graft_op_is_fusible(op);
}

static bool may_return_alias(const graft_op *op) {
  for (size_t i = 0; i < op->schema.result_count; i++)
    if (op->schema.results[i].is_aliased || op->schema.results[i].is_mutable) return true;
  return op->facts.hides_views || !op->is_pytorchs_own;
}

static void find_aliased_inputs(graft_compiled_graph *graph, const graft_traced_call *call) {
  if (!call->make_count || !may_return_alias(call->op)) return;
  for (size_t i = 0; i < call->read_count; i++)
    graph->facts[call->views[i].buffer].has_no_alias = false;
}

/* The later calls come first, since a write to a view is a write to what it was made from. */
static void find_written_buffers(graft_compiled_graph *graph, const graft_traced_call *call) {
  const graft_schema *schema = &call->op->schema;
  bool passes_on_a_write = false;
  for (size_t i = 0; graft_schema_is_view(schema) && i < call->make_count; i++)
    passes_on_a_write |= graph->facts[call->views[call->read_count + i].buffer].is_written;
  for (size_t i = 0; i < call->read_count; i++) {
    const graft_parameter *arg = &schema->args[call->views[i].arg_index];
    if (arg->is_mutable || (arg->is_aliased && passes_on_a_write))
      graph->facts[call->views[i].buffer].is_written = true;
  }
}

/* NULL unless all of the call's tensors, and any device that it names, are on one of ours. */
static graft_device *sole_device(const graft_compiled_graph *graph, const graft_traced_call *call) {
  const graft_graph_buffer *buffers = graph->traced.buffers;
  graft_device *device = buffers[call->views[0].buffer].device;
  for (size_t i = 1; i < call->read_count + call->make_count; i++)
    if (buffers[call->views[i].buffer].device != device) return NULL;
  return device && !graft_op_names_other_device(call->op, call->args, device) ? device : NULL;
}

static graft_graph_op describe(graft_compiled_graph *graph, const graft_traced_call *call) {
  graft_graph_op op = {.reads = call->views,
                       .makes = call->views + call->read_count,
                       .read_count = call->read_count,
                       .make_count = call->make_count,
                       .has_effects = has_effects(call->op)};
  if (!call->args) return op;
  const bool overwrites = !strcmp(graft_op_name(call->op), "aten::copy_") &&
                          call->read_count == 2 && graph->facts[op.reads->buffer].has_no_alias;
  /* Calls keep their order, so a random op draws what it would without a graph. */
  if (!overwrites && (!op.make_count || op.has_effects || graft_op_draws(call->op, call->args)))
    return op;
  graft_op *fused = overwrites ? graft_op_copy(graph->backend) : call->op;
  op.device = graft_op_is_fusible(fused) ? sole_device(graph, call) : NULL;
  if (!op.device) return op;

  op.op = fused;
  op.args = call->args;
  op.results = call->results;
  if (overwrites) graph->facts[op.reads->buffer].is_overwritten = graph->overwrites_inputs = true;
  if (graft_op_is_nondeterministic(fused, call->args))
    graph->nondeterministic_ops[graph->nondeterministic_count++] = fused;
  return op;
}

static graft_status analyse(graft_compiled_graph *graph) {
  const graft_traced_graph *traced = &graph->traced;
  graft_arena *arena = &graph->arena;
  graft_graph_buffer *buffers = GRAFT_ARENA_NEW(arena, graft_graph_buffer, traced->buffer_count);
  graft_graph_op *ops = GRAFT_ARENA_NEW(arena, graft_graph_op, traced->call_count);
  graph->facts = GRAFT_ARENA_NEW(arena, buffer_facts, traced->buffer_count);
  graph->nondeterministic_ops = GRAFT_ARENA_NEW(arena, const graft_op *, traced->call_count);
  if (!buffers || !ops || !graph->facts || !graph->nondeterministic_ops)
    return graft_status_no_memory();

  graph->products.are_possible = true;
  for (size_t i = 0; i < traced->buffer_count; i++) {
    buffers[i] = traced->buffers[i];
    graph->facts[i] = (buffer_facts){0};
    graph->products.of_float16 |= buffers[i].geometry.dtype == GRAFT_DTYPE_FLOAT16;
    if (!graph->device) graph->device = buffers[i].device;
  }
  for (size_t i = 0; i < traced->input_count; i++)
    graph->facts[traced->inputs[i]] = (buffer_facts){.is_input = true, .has_no_alias = true};
  for (size_t i = traced->call_count; i--;) {
    find_aliased_inputs(graph, &traced->calls[i]);
    find_written_buffers(graph, &traced->calls[i]);
    graph->products.in_convolution |= traced->calls[i].op->facts.convolves;
  }
  for (size_t i = 0; i < traced->input_count; i++) {
    if (!graph->facts[traced->inputs[i]].is_written) continue;
    graph->writes_inputs = true;
    buffers[traced->inputs[i]].is_output = true; /* So that the frame keeps it to the end. */
  }
  for (size_t i = 0; i < traced->call_count; i++) ops[i] = describe(graph, &traced->calls[i]);
  graph->graph = (graft_graph){.buffers = buffers,
                               .ops = ops,
                               .buffer_count = traced->buffer_count,
                               .op_count = traced->call_count,
                               .default_dtype = traced->default_dtype};
  return NULL;
}

/* ------------------------------------------------------------------------ Replays */

static void release_replay(shared_replay *shared) {
  if (!shared || --shared->references) return;
  graft_replay_release(shared->replay);
  free(shared);
}

static graft_status renew_replay(graft_compiled_graph *graph, bool is_deterministic) {
  shared_replay **kept = &graph->replays[is_deterministic];
  if (*kept && graft_replay_is_current((*kept)->replay)) return NULL;
  shared_replay *made = graft_heap_zeroed(sizeof *made);
  if (!made) return graft_status_no_memory();
  made->references = 1;
  graft_status status =
      graft_replay_create(graph->backend, &graph->graph, is_deterministic, &made->replay);
  release_replay(status ? made : *kept);
  if (!status) *kept = made;
  return status;
}

static graft_status retain_replay(graft_compiled_graph *graph, bool is_deterministic,
                                  shared_replay **out_shared) {
  pthread_mutex_lock(&graph->mutex);
  graft_status status = renew_replay(graph, is_deterministic);
  *out_shared = status ? NULL : graph->replays[is_deterministic];
  if (*out_shared) (*out_shared)->references++;
  pthread_mutex_unlock(&graph->mutex);
  return status;
}

graft_status graft_compiled_graph_create(graft_backend *backend, const graft_traced_graph *traced,
                                         bool is_deterministic, graft_compiled_graph **out_graph) {
  *out_graph = NULL;
  graft_compiled_graph *graph = graft_heap_zeroed(sizeof *graph);
  if (!graph) return graft_status_no_memory();
  graph->backend = backend;
  graph->traced = *traced;
  pthread_mutex_init(&graph->mutex, NULL);
  graft_arena_init(&graph->arena);
  graft_status status = analyse(graph);
  if (!status) status = renew_replay(graph, is_deterministic);
  if (status)
    graft_compiled_graph_release(graph);
  else
    *out_graph = graph;
  return status;
}

void graft_compiled_graph_release(graft_compiled_graph *graph) {
  if (!graph) return;
  for (size_t i = 0; i < GRAFT_COUNT_OF(graph->replays); i++) release_replay(graph->replays[i]);
  graft_arena_release(&graph->arena);
  pthread_mutex_destroy(&graph->mutex);
  free(graph);
}

graft_products graft_compiled_graph_products(const graft_compiled_graph *graph) {
  return graph->products;
}

/* ------------------------------------------------------------------------ Inputs that overlap */

/* The usual case, which needs no sorting. */
static graft_status have_own_buffers(const graft_uses *inputs, graft_arena *arena, bool *out_have) {
  size_t slot_count = 4;
  while (slot_count < 2 * inputs->count) slot_count *= 2;
  const graft_buffer **slots = GRAFT_ARENA_NEW(arena, const graft_buffer *, slot_count);
  if (!slots) return graft_status_no_memory();
  memset((void *)slots, 0, slot_count * sizeof(graft_buffer *));
  *out_have = false;
  GRAFT_EACH_USE(use, inputs) {
    size_t slot = (uintptr_t)use->view.buffer * UINT64_C(0x9E3779B97F4A7C15) >> 32;
    for (; slots[slot & (slot_count - 1)]; slot++)
      if (slots[slot & (slot_count - 1)] == use->view.buffer) return NULL;
    slots[slot & (slot_count - 1)] = use->view.buffer;
  }
  *out_have = true;
  return NULL;
}

static int by_position(const void *left, const void *right) {
  const graft_view *a = &(*(const graft_tensor_use *const *)left)->view;
  const graft_view *b = &(*(const graft_tensor_use *const *)right)->view;
  if (a->buffer != b->buffer) return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
  return (a->tensor.offset_bytes > b->tensor.offset_bytes) -
         (a->tensor.offset_bytes < b->tensor.offset_bytes);
}

/* Whether an input that a program may write shares bytes with another input. */
static graft_status overwrites_other_input(const graft_compiled_graph *graph,
                                           const graft_uses *inputs, graft_arena *arena,
                                           bool *out_overwrites) {
  *out_overwrites = false;
  bool are_apart = true;
  if (graph->overwrites_inputs) GRAFT_TRY(have_own_buffers(inputs, arena, &are_apart));
  if (are_apart) return NULL;

  const graft_tensor_use **sorted = GRAFT_ARENA_NEW(arena, const graft_tensor_use *, inputs->count);
  if (!sorted) return graft_status_no_memory();
  size_t count = 0;
  GRAFT_EACH_USE(use, inputs) sorted[count++] = use;
  qsort((void *)sorted, count, sizeof(graft_tensor_use *), by_position);

  uint64_t any_end = 0, overwritten_end = 0;
  for (size_t i = 0; i < count && !*out_overwrites; i++) {
    const graft_view *view = &sorted[i]->view;
    if (i && view->buffer != sorted[i - 1]->view.buffer) any_end = overwritten_end = 0;
    const bool is_overwritten = graph->facts[sorted[i]->index].is_overwritten;
    *out_overwrites = view->tensor.offset_bytes < (is_overwritten ? any_end : overwritten_end);
    const uint64_t end = view->tensor.offset_bytes + graft_view_span_bytes(view);
    if (end > any_end) any_end = end;
    if (is_overwritten && end > overwritten_end) overwritten_end = end;
  }
  return NULL;
}

/* ------------------------------------------------------------------------ Running */

/* Adds the buffer's tensor, if it has device memory. Its `index` is the buffer. */
static graft_status add_use(const graft_frame *frame, int32_t buffer, graft_access access,
                            graft_arena *arena, graft_uses *uses) {
  return graft_uses_add_view(uses, frame->peek(frame->context, buffer), (size_t)buffer, access,
                             arena);
}

static graft_status list_inputs(const graft_compiled_graph *graph, const graft_frame *frame,
                                bool only_written, graft_arena *arena, graft_uses *out_inputs) {
  for (size_t i = 0; i < graph->traced.input_count; i++) {
    const int32_t buffer = graph->traced.inputs[i];
    if (graph->facts[buffer].is_written)
      GRAFT_TRY(add_use(frame, buffer, GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE, arena, out_inputs));
    else if (!only_written)
      GRAFT_TRY(add_use(frame, buffer, GRAFT_ACCESS_READ, arena, out_inputs));
  }
  return NULL;
}

static graft_status list_results(const graft_compiled_graph *graph, const graft_frame *frame,
                                 graft_arena *arena, graft_uses *out_results) {
  for (int32_t buffer = 0; (size_t)buffer < graph->traced.buffer_count; buffer++)
    if (graph->traced.buffers[buffer].is_output && !graph->facts[buffer].is_input)
      GRAFT_TRY(add_use(frame, buffer, GRAFT_ACCESS_WRITE, arena, out_results));
  return NULL;
}

static graft_status is_being_recorded(const graft_compiled_graph *graph, const graft_frame *frame,
                                      bool *out_is_recorded) {
  for (size_t i = 0; i < graph->traced.buffer_count && !*out_is_recorded; i++) {
    graft_device *device = graph->traced.buffers[i].device;
    graft_stream *stream = NULL;
    if (device) GRAFT_TRY(frame->find_stream(frame->context, device, &stream));
    *out_is_recorded = stream && graft_capture_records(stream);
  }
  return NULL;
}

static graft_status run_ops(graft_compiled_graph *graph, const graft_frame *frame,
                            const graft_uses *inputs, graft_arena *arena) {
  bool goes_op_by_op;
  GRAFT_TRY(overwrites_other_input(graph, inputs, arena, &goes_op_by_op));
  /* A capture has to see each call. */
  if (graft_capture_is_active()) GRAFT_TRY(is_being_recorded(graph, frame, &goes_op_by_op));
  if (goes_op_by_op) {
    for (size_t i = 0; i < graph->graph.op_count; i++) GRAFT_TRY(frame->call(frame->context, i));
    return NULL;
  }
  for (size_t i = 0; i < graph->nondeterministic_count; i++)
    GRAFT_TRY(frame->alert(graph->nondeterministic_ops[i]));
  shared_replay *shared;
  GRAFT_TRY(retain_replay(graph, frame->settings->is_deterministic, &shared));
  graft_status status = graft_replay_run(shared->replay, frame);
  release_replay(shared);
  return status;
}

static graft_status run_as_work(graft_compiled_graph *graph, const graft_frame *frame,
                                const graft_uses *inputs, graft_arena *arena) {
  const bool is_queued = graft_work_is_queued(graph->backend);
  if (!graph->device || (!is_queued && !graph->writes_inputs))
    return run_ops(graph, frame, inputs, arena);

  /* The trace turns a write to a few elements into a read of them all and a write of them all. */
  graft_stream *stream;
  graft_work work;
  GRAFT_TRY(frame->find_stream(frame->context, graph->device, &stream));
  GRAFT_TRY(graft_uses_begin_work(inputs, GRAFT_WRITES_PARTLY, stream, arena, &work));
  graft_status status = run_ops(graph, frame, inputs, arena);
  graft_uses written = {0};
  if (is_queued && graph->writes_inputs)
    status = graft_status_first(status, list_inputs(graph, frame, true, arena, &written));
  if (is_queued && !status) status = list_results(graph, frame, arena, &written);
  graft_uses_end_work(&work, &written, NULL, arena);
  return status;
}

static graft_status run(graft_compiled_graph *graph, const graft_frame *frame, graft_arena *arena) {
  const bool is_shared = graft_sharing_is_used();
  const bool lists_all =
      is_shared || graph->overwrites_inputs || graft_work_is_queued(graph->backend);
  graft_uses inputs = {0}, written = {0};
  if (lists_all || graph->writes_inputs)
    GRAFT_TRY(list_inputs(graph, frame, !lists_all, arena, &inputs));

  graft_shared_uses shared = {0};
  graft_status status = is_shared ? graft_shared_uses_enter(&shared, &inputs, arena) : NULL;
  if (!status) status = run_as_work(graph, frame, &inputs, arena);
  if (!status && graft_sharing_is_used()) status = list_inputs(graph, frame, true, arena, &written);
  return graft_shared_uses_leave(&shared, &written, status);
}

graft_status graft_compiled_graph_run(graft_compiled_graph *graph, const graft_frame *frame) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_status status = run(graph, frame, &arena);
  graft_arena_release(&arena);
  return status;
}

/* ------------------------------------------------------------------------ For people */

const char *graft_compiled_graph_maker(const graft_compiled_graph *graph, int32_t buffer) {
  for (size_t i = 0; i < graph->graph.op_count; i++)
    for (size_t k = 0; k < graph->graph.ops[i].make_count; k++)
      if (graph->graph.ops[i].makes[k].buffer == buffer)
        return graft_op_name(graph->traced.calls[i].op);
  return NULL;
}

static void print_views(const graft_graph_view *views, size_t count, FILE *file) {
  for (const graft_graph_view *view = views; view < views + count; view++) {
    const graft_tensor *tensor = &view->geometry.tensor;
    fprintf(file, " %%%" PRId32 "[", view->buffer);
    for (int32_t d = 0; d < tensor->rank; d++)
      fprintf(file, "%s%" PRId64, d ? ", " : "", tensor->sizes[d]);
    fputc(']', file);
  }
}

graft_status graft_compiled_graph_dump(const graft_compiled_graph *graph, const char *path) {
  FILE *file = fopen(path, "we");
  for (size_t i = 0; file && i < graph->graph.op_count; i++) {
    const graft_graph_op *op = &graph->graph.ops[i];
    fputs(graft_op_name(graph->traced.calls[i].op), file);
    print_views(op->reads, op->read_count, file);
    fputs(" ->", file);
    print_views(op->makes, op->make_count, file);
    fputc('\n', file);
  }
  if (file && !fclose(file)) return NULL;
  return graft_status_make(GRAFT_CODE_FAILED, "cannot write %s: %s", path, strerror(errno));
}
