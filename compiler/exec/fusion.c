#include "compiler/exec/fusion.h"

#include "compiler/exec/compiler.h"
#include "compiler/exec/eager.h"
#include "compiler/ops/lowering.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/op_record.h"

enum { MOST_NODES_RECOMPUTED = 3, MOST_NODES_OF_NO_MEMORY = 16, MOST_PLAIN_STAGES = 2 };

typedef struct cell_state {
  int32_t read_count; /* In all of the graph. */

  int32_t build; /* If it is another, the rest is stale. */
  int32_t reads_here, slot;
  bool is_spread;   /* Some reader here needs each element more than once. */
  bool is_copied;   /* Over another cell, which its value may still have to read. */
  graft_expr value; /* In row-major order of its sizes, but in any shape. */
  graft_expr last_input;
} cell_state;

struct graft_fuser {
  const graft_graph *graph;
  graft_arena *arena;
  cell_state *cells;
  int32_t build_count;
  bool is_deterministic;
};

typedef struct builder {
  graft_fuser *fuser;
  graft_arena arena;
  graft_program program;
  const graft_graph_op *op;
  struct graft_fusion_slot *slots;
  int32_t slot_count;
  int32_t *node_ends; /* By op: how many nodes there were once it was lowered. */
  bool is_in_place;   /* The op's lowering. */
  bool writes_all;    /* Even what nothing reads. */
} builder;

graft_fuser *graft_fuser_create(const graft_graph *graph, bool is_deterministic,
                                graft_arena *arena) {
  graft_fuser *fuser = GRAFT_ARENA_NEW(arena, graft_fuser, 1);
  cell_state *cells = GRAFT_ARENA_NEW(arena, cell_state, graph->cell_count);
  if (!fuser || !cells) return NULL;
  memset(cells, 0, graph->cell_count * sizeof *cells);
  for (const graft_graph_op *op = graph->ops; op < graph->ops + graph->op_count; op++)
    for (size_t i = 0; i < op->read_count; i++) cells[op->reads[i].cell].read_count++;
  *fuser = (graft_fuser){graph, arena, cells, 0, is_deterministic};
  return fuser;
}

static cell_state *state_of(const builder *state, int32_t cell) {
  cell_state *found = &state->fuser->cells[cell];
  if (found->build != state->fuser->build_count)
    *found = (cell_state){found->read_count, state->fuser->build_count, .slot = -1};
  return found;
}

static int32_t slot_of(builder *state, int32_t cell, bool is_new) {
  cell_state *found = state_of(state, cell);
  if (found->slot < 0) {
    state->slots[state->slot_count] = (struct graft_fusion_slot){cell, is_new, is_new};
    found->slot = state->slot_count++;
  }
  return found->slot;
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

static graft_expr read_window(void *context, const graft_tensor *tensor) {
  builder *state = context;
  graft_program *program = &state->program;
  const graft_window *window = (const graft_window *)tensor;
  cell_state *cell = state_of(state, window->cell);
  graft_node seen = graft_node_like(program, GRAFT_PRIMITIVE_input, 0, tensor);
  seen.layout.offset = window->offset;
  if (!tensor->element_count) return graft_program_add(program, &seen);
  if (!cell->value) {
    seen.slot = slot_of(state, window->cell, false);
    if (!cell->last_input || !graft_node_same_geometry(cell->last_input, &seen))
      cell->last_input = graft_program_add(program, &seen);
    return cell->last_input;
  }
  const graft_node whole = graft_node_like(program, GRAFT_PRIMITIVE_input, 0,
                                           &state->fuser->graph->cells[window->cell].geometry);
  graft_expr value = cell->value;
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
      graft_node_is_always_stored(node)) {
    total->loads++;
    return;
  }
  bool is_cheap =
      graft_primitive_is_elementwise(node->primitive) && node->primitive < GRAFT_PRIMITIVE_sqrt;
  total->nodes += !node->operand_count ? 0 : is_cheap ? 1 : MOST_NODES_OF_NO_MEMORY + 1;
  for (int32_t i = 0; i < node->operand_count && total->nodes <= MOST_NODES_OF_NO_MEMORY; i++)
    add_cost(node->operands[i], total);
}

static bool is_worth_keeping(graft_expr value, const cell_state *cell, bool leaves) {
  if (cell->is_copied) return !graft_node_is_always_stored(value);
  if (!cell->reads_here || !(leaves || cell->reads_here > 1 || cell->is_spread) ||
      graft_node_is_always_stored(value))
    return false;
  cost total = {0};
  add_cost(value, &total);
  if (!total.loads) return total.nodes > MOST_NODES_OF_NO_MEMORY;
  return leaves || total.loads > 1 || total.nodes > MOST_NODES_RECOMPUTED;
}

/* The kept value that an elementwise one reads in another shape, and that was made last. */
static graft_expr reshaped_source(graft_expr node, const graft_shape *shape, int32_t *budget) {
  if (node->primitive == GRAFT_PRIMITIVE_view) {
    graft_expr whole = node->operands[0];
    return whole->primitive == GRAFT_PRIMITIVE_keep && graft_shape_equal(&node->shape, shape) &&
                   graft_shape_count(&whole->shape) == graft_shape_count(shape) &&
                   graft_layout_is_row_major(&node->layout, shape)
               ? whole
               : NULL;
  }
  if (graft_node_is_always_stored(node)) return node;
  if (node->primitive == GRAFT_PRIMITIVE_reduce) *budget = 0;
  graft_expr newest = NULL;
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count && --*budget > 0; i++) {
    graft_expr found = reshaped_source(node->operands[i], shape, budget);
    if (found && (!newest || found->id > newest->id)) newest = found;
  }
  return *budget > 0 ? newest : NULL;
}

/* Only values of one shape share a kernel, and PyTorch reshapes around each product. */
static graft_expr in_shape_of_source(graft_program *program, graft_expr value) {
  int32_t budget = 64;
  graft_expr source = reshaped_source(value, &value->shape, &budget);
  if (!source || source->primitive != GRAFT_PRIMITIVE_keep ||
      graft_shape_count(&source->shape) != graft_shape_count(&value->shape))
    return value;
  graft_expr reshaped = graft_build_reshape(program, value, &source->shape);
  return reshaped && reshaped->primitive == GRAFT_PRIMITIVE_view ? value : reshaped;
}

static void overwrite(builder *state, const graft_window *window, graft_expr value) {
  int32_t slot = slot_of(state, window->cell, false);
  graft_node output =
      graft_node_like(&state->program, GRAFT_PRIMITIVE_output, slot, &window->view.tensor);
  output.layout.offset = window->offset;
  output.overwrites = state->slots[slot].is_written = true;
  graft_build_output(&state->program, output, value);
}

static void write_window(void *context, const graft_tensor *tensor, graft_expr value) {
  builder *state = context;
  graft_program *program = &state->program;
  /* What an in-place lowering writes to its argument is the result of the functional op. */
  const graft_window *window = (const graft_window *)tensor;
  if (state->op->has_effects) {
    overwrite(state, window, value);
    return;
  }
  if (state->is_in_place) window = state->op->makes;
  if (window < state->op->makes) graft_program_fail(program, "it writes to an argument");
  tensor = &window->view.tensor;

  cell_state *cell = state_of(state, window->cell);
  graft_node whole = graft_node_like(program, GRAFT_PRIMITIVE_output, 0, tensor);
  if (graft_shape_count(&value->shape) != tensor->element_count)
    value = graft_build_expand(program, value, &whole.shape);
  value = graft_build_convert(program, value, tensor->dtype);
  if (!value) return;
  bool leaves = state->writes_all || cell->reads_here < cell->read_count ||
                state->fuser->graph->cells[window->cell].is_output;
  bool is_kept = is_worth_keeping(value, cell, leaves);
  if ((is_kept || leaves) && graft_layout_is_row_major(&whole.layout, &whole.shape))
    value = in_shape_of_source(program, value);
  cell->value = is_kept ? graft_build_keep(program, value) : value;
  if (!leaves) return;
  whole.slot = slot_of(state, window->cell, true);
  graft_build_output(program, whole, cell->value);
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
              &(graft_lowered_call){&schema, op->args, op->results, common_dtype, read_window,
                                    write_window, state, NULL});
  for (const graft_window *made = op->makes; made < op->makes + op->make_count; made++) {
    if (!graft_view_is_dense(&made->view) ||
        (made->view.tensor.element_count && !state_of(state, made->cell)->value))
      graft_program_fail(&state->program, "a result has gaps or no value");
    if (!made->view.tensor.element_count) slot_of(state, made->cell, true);
  }
}

static void note_reads(const builder *state, const graft_graph_op *op) {
  for (const graft_window *read = op->reads; read < op->reads + op->read_count; read++) {
    cell_state *cell = state_of(state, read->cell);
    int64_t count = state->fuser->graph->cells[read->cell].geometry.element_count;
    cell->reads_here++;
    cell->is_copied |= op->has_effects;
    cell->is_spread |= op->make_count != 1 || op->makes->view.tensor.element_count > count ||
                       read->view.tensor.element_count > count;
  }
}

/* The builder's arena is the caller's to release. */
static graft_status build(builder *state, graft_fuser *fuser, const size_t *op_indices,
                          size_t count, bool writes_all) {
  const graft_graph_op *ops = fuser->graph->ops;
  graft_arena_init(&state->arena);
  state->fuser = fuser;
  state->program =
      (graft_program){&state->arena, graft_compiler_abilities(ops[op_indices[0]].device->compiler),
                      .is_deterministic = fuser->is_deterministic, .has_own_outputs = true};
  state->slot_count = 0;
  state->writes_all = writes_all;
  fuser->build_count++;
  size_t most_slots = 0;
  for (size_t i = 0; i < count; i++) {
    note_reads(state, &ops[op_indices[i]]);
    most_slots += ops[op_indices[i]].read_count + ops[op_indices[i]].make_count;
  }
  state->slots = graft_program_take(&state->program, most_slots, sizeof *state->slots);
  state->node_ends = graft_program_take(&state->program, count, sizeof *state->node_ends);
  for (size_t i = 0; i < count && !state->program.failure; i++) {
    lower_op(state, &ops[op_indices[i]]);
    state->node_ends[i] = state->program.node_count;
  }
  return graft_program_status(&state->program);
}

/* A program computes only what its outputs need, so `embedding(ids)[0]` would check one id. Gives
 * the results of such an op a reader outside, so that the next build computes all of them. Returns
 * whether there was such an op. */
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
    for (size_t k = 0; k < op->make_count; k++) state->fuser->cells[op->makes[k].cell].read_count++;
    has_dropped = true;
  }
  return has_dropped;
}

/* It neither scatters, nor reduces what it gathers, nor goes through memory again and again. */
static bool is_plain(graft_program *program) {
  const bool *is_used = graft_program_find_used(program);
  int32_t counts[GRAFT_PRIMITIVE_COUNT] = {0};
  for (const graft_node *node = program->first; is_used && node; node = node->next)
    counts[node->primitive] += is_used[node->id];
  return !counts[GRAFT_PRIMITIVE_scatter] &&
         !(counts[GRAFT_PRIMITIVE_gather] &&
           (counts[GRAFT_PRIMITIVE_reduce] || counts[GRAFT_PRIMITIVE_view] > MOST_PLAIN_STAGES));
}

/* A lowering may ignore an argument, whose tensor then need not be as it was traced. */
static void forget_unread_slots(builder *state) {
  const bool *is_used = graft_program_find_used(&state->program);
  bool *is_read = graft_program_take(&state->program, (size_t)state->slot_count, sizeof *is_read);
  for (const graft_node *node = state->program.first; is_read && node; node = node->next)
    if (is_used[node->id] && node->primitive == GRAFT_PRIMITIVE_input &&
        graft_shape_count(&node->shape))
      is_read[node->slot] = true;
  for (int32_t slot = 0; is_read && slot < state->slot_count; slot++)
    if (!is_read[slot] && !state->slots[slot].is_written) state->slots[slot].cell = -1;
}

static FILE *log_of(const graft_graph_op *op) {
  return op->device->backend->programs->prints ? stderr : NULL;
}

graft_status graft_fusion_measure(graft_fuser *fuser, size_t op_index, bool must_be_plain,
                                  int32_t *out_node_count) {
  const graft_graph_op *op = &fuser->graph->ops[op_index];
  builder state;
  graft_status status = build(&state, fuser, &op_index, 1, true);
  if (!status && must_be_plain && !is_plain(&state.program)) {
    graft_program_fail(&state.program, "the CPU's kernel is likely to be faster");
    status = graft_program_status(&state.program);
  }
  if (status == GRAFT_DECLINED && log_of(op))
    fprintf(log_of(op), "/* %s */\ndeclined: %s\n", graft_op_name(op->op), state.program.failure);
  *out_node_count = state.program.node_count;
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
  *out_fusion =
      (graft_fusion){NULL, state.slot_count,
                     GRAFT_ARENA_NEW(fuser->arena, struct graft_fusion_slot, state.slot_count)};
  if (!status && !out_fusion->slots) status = graft_status_no_memory();
  if (!status) {
    forget_unread_slots(&state);
    memcpy(out_fusion->slots, state.slots, (size_t)state.slot_count * sizeof *state.slots);
    state.program.slot_count = state.slot_count;
    if (log) fprintf(log, "/* %zu ops of a graph */\n", count);
    if (log) graft_program_print(&state.program, log);
    status =
        graft_executable_create(first->device, &state.program, true, log, &out_fusion->executable);
  }
  graft_arena_release(&state.arena);
  return status;
}
