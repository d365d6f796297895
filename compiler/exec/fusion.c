#include "compiler/exec/fusion.h"

#include "compiler/exec/compiler.h"
#include "compiler/exec/eager.h"
#include "compiler/ops/lowering.h"
#include "compiler/passes/passes.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/op_record.h"

enum { MAX_NODES_RECOMPUTED = 3, MAX_NODES_OF_NO_MEMORY = 16, MAX_PLAIN_VIEWS = 2 };

typedef struct buffer_state {
  int32_t read_count; /* In all of the graph. */

  /* The build that last used it. For any other build, the fields below are stale. */
  int32_t build;
  int32_t reads_here, buffer_index;
  bool is_broadcast; /* Some reader here needs each element more than once. */
  bool is_copied;    /* It is copied over another buffer, which its value may still have to read. */
  graft_expr value;  /* In row-major order of its sizes, but in any shape. */
  graft_expr last_input;
} buffer_state;

struct graft_fuser {
  const graft_graph *graph;
  graft_arena *arena;
  buffer_state *buffers;
  int32_t build_count;
  bool is_deterministic;
};

typedef struct builder {
  graft_fuser *fuser;
  graft_arena arena;
  graft_program program;
  const graft_graph_op *op;
  struct graft_fusion_binding *bindings;
  int32_t binding_count;
  int32_t *node_ends; /* By op: how many nodes there were once it was lowered. */
  bool is_in_place;   /* Whether the current op is lowered as its in-place form. */
  bool writes_all;    /* Write every result, even one that nothing reads. */
} builder;

graft_fuser *graft_fuser_create(const graft_graph *graph, bool is_deterministic,
                                graft_arena *arena) {
  graft_fuser *fuser = GRAFT_ARENA_NEW(arena, graft_fuser, 1);
  buffer_state *buffers = GRAFT_ARENA_NEW(arena, buffer_state, graph->buffer_count);
  if (!fuser || !buffers) return NULL;
  memset(buffers, 0, graph->buffer_count * sizeof *buffers);
  for (const graft_graph_op *op = graph->ops; op < graph->ops + graph->op_count; op++)
    for (size_t i = 0; i < op->read_count; i++) buffers[op->reads[i].buffer].read_count++;
  *fuser = (graft_fuser){graph, arena, buffers, 0, is_deterministic};
  return fuser;
}

static buffer_state *state_of(const builder *state, int32_t buffer) {
  buffer_state *found = &state->fuser->buffers[buffer];
  if (found->build != state->fuser->build_count)
    *found = (buffer_state){found->read_count, state->fuser->build_count, .buffer_index = -1};
  return found;
}

static int32_t bind_buffer(builder *state, int32_t buffer, bool is_new) {
  buffer_state *found = state_of(state, buffer);
  if (found->buffer_index < 0) {
    state->bindings[state->binding_count] = (struct graft_fusion_binding){buffer, is_new, is_new};
    found->buffer_index = state->binding_count++;
  }
  return found->buffer_index;
}

/* ------------------------------------------------------------------------ Reading */

/* Its dimensions in the order of their strides, largest first. */
static graft_expr in_memory_order(graft_program *program, graft_expr value,
                                  const graft_layout *layout) {
  int32_t order[GRAFT_MAX_RANK];
  for (int32_t d = 0; value && d < value->shape.rank; d++) {
    int32_t at = d;
    for (; at && layout->strides[order[at - 1]] < layout->strides[d]; at--)
      order[at] = order[at - 1];
    order[at] = d;
  }
  return graft_build_permute(program, value, order);
}

static graft_expr read_view(void *context, const graft_tensor *tensor) {
  builder *state = context;
  graft_program *program = &state->program;
  const graft_graph_view *view = (const graft_graph_view *)tensor;
  buffer_state *buffer = state_of(state, view->buffer);
  graft_node seen = graft_node_like(program, GRAFT_PRIMITIVE_input, 0, tensor);
  seen.layout.offset = view->offset;
  if (!tensor->element_count) return graft_program_add(program, &seen);
  if (!buffer->value) {
    seen.buffer_index = bind_buffer(state, view->buffer, false);
    if (!buffer->last_input || !graft_node_same_geometry(buffer->last_input, &seen))
      buffer->last_input = graft_program_add(program, &seen);
    return buffer->last_input;
  }
  const graft_node whole = graft_node_like(program, GRAFT_PRIMITIVE_input, 0,
                                           &state->fuser->graph->buffers[view->buffer].geometry);
  graft_expr value = buffer->value;
  if (!graft_layout_is_row_major(&whole.layout, &whole.shape)) {
    value = graft_build_reshape(program, value, &whole.shape);
    if (graft_node_same_geometry(&whole, &seen)) return value;
    value = in_memory_order(program, value, &whole.layout);
  }
  return graft_build_restride(program, value, &seen.shape, &seen.layout);
}

/* ------------------------------------------------------------------------ Writing */

typedef struct cost {
  int32_t nodes, loads;
} cost;

static void add_cost(graft_expr node, cost *total) {
  if (node->primitive == GRAFT_PRIMITIVE_input || node->primitive == GRAFT_PRIMITIVE_view ||
      graft_node_is_always_materialized(node)) {
    total->loads++;
    return;
  }
  bool is_cheap =
      graft_primitive_is_elementwise(node->primitive) && node->primitive < GRAFT_PRIMITIVE_sqrt;
  total->nodes += !node->operand_count ? 0 : is_cheap ? 1 : MAX_NODES_OF_NO_MEMORY + 1;
  for (int32_t i = 0; i < node->operand_count && total->nodes <= MAX_NODES_OF_NO_MEMORY; i++)
    add_cost(node->operands[i], total);
}

/* A high-level op, or all of it in another order, as a channels-last convolution is. */
static bool is_whole_op(graft_expr value) {
  graft_expr whole = value->primitive == GRAFT_PRIMITIVE_view ? value->operands[0] : value;
  return (graft_primitive_is_high_level(whole->primitive) || whole->result_index) &&
         graft_shape_count(&whole->shape) == graft_shape_count(&value->shape);
}

/* A value that has several readers, or is read through a broadcast, is stored unless it is cheap to
 * recompute. `escapes` means that it is also needed outside this program. */
static bool should_materialize(graft_expr value, const buffer_state *buffer, bool escapes) {
  /* An op's expansion may read its operands as late as its result is needed. */
  if (buffer->is_copied) return is_whole_op(value) || !graft_node_is_always_materialized(value);
  if (!buffer->reads_here || !(escapes || buffer->reads_here > 1 || buffer->is_broadcast) ||
      graft_node_is_always_materialized(value) || is_whole_op(value))
    return false;
  cost total = {0};
  add_cost(value, &total);
  if (!total.loads) return total.nodes > MAX_NODES_OF_NO_MEMORY;
  return escapes || total.loads > 1 || total.nodes > MAX_NODES_RECOMPUTED;
}

/* The materialized value that an elementwise one reads in another shape, and that was made last. */
static graft_expr reshaped_source(graft_expr node, const graft_shape *shape, int32_t *budget) {
  if (node->primitive == GRAFT_PRIMITIVE_view) {
    graft_expr whole = node->operands[0];
    return whole->primitive == GRAFT_PRIMITIVE_materialize &&
                   graft_shape_equal(&node->shape, shape) &&
                   graft_shape_count(&whole->shape) == graft_shape_count(shape) &&
                   graft_layout_is_row_major(&node->layout, shape)
               ? whole
               : NULL;
  }
  if (graft_node_is_always_materialized(node)) return node;
  if (node->primitive == GRAFT_PRIMITIVE_reduce) *budget = 0;
  graft_expr newest = NULL;
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count && --*budget > 0; i++) {
    graft_expr found = reshaped_source(node->operands[i], shape, budget);
    if (found && (!newest || found->id > newest->id)) newest = found;
  }
  return *budget > 0 ? newest : NULL;
}

/* Only values of the same shape can share a kernel, and PyTorch reshapes around each matmul. So
 * this gives a value the shape of the materialized value that it was computed from. */
static graft_expr in_shape_of_source(graft_program *program, graft_expr value) {
  int32_t budget = 64;
  graft_expr source = reshaped_source(value, &value->shape, &budget);
  if (!source || source->primitive != GRAFT_PRIMITIVE_materialize ||
      graft_shape_count(&source->shape) != graft_shape_count(&value->shape))
    return value;
  graft_expr reshaped = graft_build_reshape(program, value, &source->shape);
  return reshaped && reshaped->primitive == GRAFT_PRIMITIVE_view ? value : reshaped;
}

static void overwrite(builder *state, const graft_graph_view *view, graft_expr value) {
  int32_t buffer_index = bind_buffer(state, view->buffer, false);
  graft_node output = graft_node_like(&state->program, GRAFT_PRIMITIVE_output, buffer_index,
                                      &view->geometry.tensor);
  output.layout.offset = view->offset;
  output.overwrites = state->bindings[buffer_index].is_written = true;
  graft_build_output(&state->program, output, value);
}

static void write_view(void *context, const graft_tensor *tensor, graft_expr value) {
  builder *state = context;
  graft_program *program = &state->program;
  /* What an in-place lowering writes to its argument is the result of the functional op. */
  const graft_graph_view *view = (const graft_graph_view *)tensor;
  if (state->op->has_effects) {
    overwrite(state, view, value);
    return;
  }
  if (state->is_in_place) view = state->op->makes;
  if (view < state->op->makes) graft_program_fail(program, "it writes to an argument");
  tensor = &view->geometry.tensor;

  buffer_state *buffer = state_of(state, view->buffer);
  graft_node whole = graft_node_like(program, GRAFT_PRIMITIVE_output, 0, tensor);
  if (graft_shape_count(&value->shape) != tensor->element_count)
    value = graft_build_expand(program, value, &whole.shape);
  value = graft_build_convert(program, value, tensor->dtype);
  if (!value) return;
  bool escapes = state->writes_all || buffer->reads_here < buffer->read_count ||
                 state->fuser->graph->buffers[view->buffer].is_output;
  bool is_materialized = should_materialize(value, buffer, escapes);
  if ((is_materialized || escapes) && graft_layout_is_row_major(&whole.layout, &whole.shape))
    value = in_shape_of_source(program, value);
  buffer->value = is_materialized ? graft_build_materialize(program, value) : value;
  if (!escapes) return;
  whole.buffer_index = bind_buffer(state, view->buffer, true);
  graft_build_output(program, whole, buffer->value);
}

/* ------------------------------------------------------------------------ Building */

static void lower_op(builder *state, const graft_graph_op *op) {
  graft_schema schema = op->op->schema;
  const graft_lowering *lowering = graft_lowering_for_graph(&schema, &state->is_in_place);
  if (state->is_in_place) schema.result_count = 0;
  state->op = op;
  state->program.origin = schema.full_name;
  graft_dtype common_dtype =
      lowering->inputs == GRAFT_IN_COMMON
          ? graft_lowering_common_dtype(op->device->backend->frontend, &schema, op->args,
                                        schema.arg_count, state->fuser->graph->default_dtype)
          : GRAFT_DTYPE_UNKNOWN;
  graft_lower(&state->program, lowering,
              &(graft_lowered_call){&schema, op->args, op->results, common_dtype, read_view,
                                    write_view, state, NULL});
  for (const graft_graph_view *made = op->makes; made < op->makes + op->make_count; made++) {
    if (!graft_view_is_dense(&made->geometry) ||
        (made->geometry.tensor.element_count && !state_of(state, made->buffer)->value))
      graft_program_fail(&state->program, "a result has gaps or no value");
    if (!made->geometry.tensor.element_count) bind_buffer(state, made->buffer, true);
  }
}

static void note_reads(const builder *state, const graft_graph_op *op) {
  for (const graft_graph_view *read = op->reads; read < op->reads + op->read_count; read++) {
    buffer_state *buffer = state_of(state, read->buffer);
    int64_t count = state->fuser->graph->buffers[read->buffer].geometry.element_count;
    buffer->reads_here++;
    buffer->is_copied |= op->has_effects;
    /* Taking complex numbers apart doubles the elements, but needs each only once. */
    const bool is_split = op->make_count == 1 &&
                          graft_dtype_is_complex(read->geometry.tensor.dtype) &&
                          !graft_dtype_is_complex(op->makes->geometry.tensor.dtype);
    buffer->is_broadcast |= op->make_count != 1 ||
                            op->makes->geometry.tensor.element_count > (1 + is_split) * count ||
                            read->geometry.tensor.element_count > count;
  }
}

/* The builder's arena is the caller's to release. */
static graft_status build(builder *state, graft_fuser *fuser, const size_t *op_indices,
                          size_t count, bool writes_all) {
  const graft_graph_op *ops = fuser->graph->ops;
  graft_arena_init(&state->arena);
  state->fuser = fuser;
  state->program = (graft_program){
      &state->arena, graft_compiler_capabilities(ops[op_indices[0]].device->compiler),
      .is_deterministic = fuser->is_deterministic, .has_own_outputs = true};
  state->binding_count = 0;
  state->writes_all = writes_all;
  fuser->build_count++;
  size_t max_bindings = 0;
  for (size_t i = 0; i < count; i++) {
    note_reads(state, &ops[op_indices[i]]);
    max_bindings += ops[op_indices[i]].read_count + ops[op_indices[i]].make_count;
  }
  state->bindings = graft_program_take(&state->program, max_bindings, sizeof *state->bindings);
  state->node_ends = graft_program_take(&state->program, count, sizeof *state->node_ends);
  for (size_t i = 0; i < count && !state->program.failure; i++) {
    lower_op(state, &ops[op_indices[i]]);
    state->node_ends[i] = state->program.node_count;
  }
  return graft_program_status(&state->program);
}

/* A program computes only what its outputs need, so `embedding(ids)[0]` would check only one id.
 * This finds ops whose checks were dropped, and marks their results as read from outside, so that
 * the next build computes them in full. Returns whether it found any. */
static bool demand_dropped_checks(builder *state, const size_t *op_indices) {
  graft_program *program = &state->program;
  const bool *is_used = graft_program_find_used(program);
  bool *is_made = graft_program_take(program, (size_t)program->node_count, sizeof *is_made);
  if (program->failure) return false;
  for (const graft_node *node = program->first; node; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_check && is_used[node->id] && node->first_check >= 0)
      is_made[node->first_check] = true;

  bool has_dropped = false;
  size_t i = 0;
  for (const graft_node *node = program->first; node; node = node->next) {
    if (node->primitive != GRAFT_PRIMITIVE_check || node->first_check != node->id ||
        is_made[node->id])
      continue;
    while (state->node_ends[i] <= node->id) i++;
    const graft_graph_op *op = &state->fuser->graph->ops[op_indices[i]];
    for (size_t k = 0; k < op->make_count; k++)
      state->fuser->buffers[op->makes[k].buffer].read_count++;
    has_dropped = true;
  }
  return has_dropped;
}

/* Whether the program is simple enough to beat the CPU's kernel: it has no scatter or loop, and if
 * it gathers, it has no reduction and few passes through memory. */
static bool is_plain(graft_program *program) {
  const bool *is_used = graft_program_find_used(program);
  int32_t counts[GRAFT_PRIMITIVE_COUNT] = {0};
  bool has_template = false;
  for (const graft_node *node = program->first; is_used && node; node = node->next) {
    counts[node->primitive] += is_used[node->id];
    has_template |= is_used[node->id] && node->implementation == GRAFT_IMPLEMENTATION_TEMPLATE;
  }
  return !counts[GRAFT_PRIMITIVE_scatter] && !counts[GRAFT_PRIMITIVE_loop] && !has_template &&
         !(counts[GRAFT_PRIMITIVE_gather] &&
           (counts[GRAFT_PRIMITIVE_reduce] || counts[GRAFT_PRIMITIVE_view] > MAX_PLAIN_VIEWS));
}

/* Unbinds the buffers that the program never uses. A formula may ignore an argument, whose tensor
 * then need not match the trace. */
static void forget_unread_bindings(builder *state) {
  const bool *is_used = graft_program_find_used(&state->program);
  bool *is_read =
      graft_program_take(&state->program, (size_t)state->binding_count, sizeof *is_read);
  for (const graft_node *node = state->program.first; is_read && node; node = node->next)
    if (is_used[node->id] && node->primitive == GRAFT_PRIMITIVE_input &&
        graft_shape_count(&node->shape))
      is_read[node->buffer_index] = true;
  for (int32_t buffer_index = 0; is_read && buffer_index < state->binding_count; buffer_index++)
    if (!is_read[buffer_index] && !state->bindings[buffer_index].is_written)
      state->bindings[buffer_index].buffer = -1;
}

static FILE *log_of(const graft_graph_op *op) {
  return op->device->backend->programs->prints ? stderr : NULL;
}

graft_status graft_fusion_measure(graft_fuser *fuser, size_t op_index, bool must_be_plain,
                                  int32_t *out_node_count) {
  const graft_graph_op *op = &fuser->graph->ops[op_index];
  builder state;
  graft_status status = build(&state, fuser, &op_index, 1, true);
  const int32_t built_count = state.program.node_count;
  if (!status) status = graft_executable_run_passes(op->device, &state.program, NULL);
  if (!status && must_be_plain && !is_plain(&state.program)) {
    graft_program_fail(&state.program, "the CPU's kernel is likely to be faster");
    status = graft_program_status(&state.program);
  }
  *out_node_count = built_count > state.program.node_count ? built_count : state.program.node_count;
  /* An op that the plugin does not list would otherwise have its whole fusion halved. */
  if (!status) status = graft_passes_prepare_translation(&state.program, NULL);
  if (status == GRAFT_DECLINED && log_of(op))
    fprintf(log_of(op), "/* %s */\ndeclined: %s\n", graft_op_name(op->op), state.program.failure);
  graft_arena_release(&state.arena);
  return status;
}

graft_status graft_fusion_create(graft_fuser *fuser, const size_t *op_indices, size_t count,
                                 graft_fusion *out_fusion) {
  const graft_graph_op *first = &fuser->graph->ops[op_indices[0]];
  FILE *log = log_of(first);
  builder state;
  graft_status status = build(&state, fuser, op_indices, count, false);
  if (!status && demand_dropped_checks(&state, op_indices)) {
    graft_arena_release(&state.arena);
    status = build(&state, fuser, op_indices, count, false);
  }
  if (!status) status = graft_program_status(&state.program);
  *out_fusion = (graft_fusion){
      NULL, state.binding_count,
      GRAFT_ARENA_NEW(fuser->arena, struct graft_fusion_binding, state.binding_count)};
  if (!status && !out_fusion->bindings) status = graft_status_no_memory();
  if (!status) {
    forget_unread_bindings(&state);
    memcpy(out_fusion->bindings, state.bindings,
           (size_t)state.binding_count * sizeof *state.bindings);
    state.program.buffer_count = state.binding_count;
    if (log) fprintf(log, "/* %zu ops of a graph */\n", count);
    if (log) graft_program_print(&state.program, log);
    status =
        graft_executable_create(first->device, &state.program, true, log, &out_fusion->executable);
  }
  if (status == GRAFT_DECLINED && log && state.program.failure)
    fprintf(log, "declined: %s\n", state.program.failure);
  graft_arena_release(&state.arena);
  return status;
}
