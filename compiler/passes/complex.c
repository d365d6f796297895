/* Splits each complex value into its real and imaginary parts, so that no later stage and no plugin
 * needs a complex type.
 *
 * A part of an input is an input with doubled strides. A value that goes through memory becomes two
 * temporaries, unless a high-level op reads or writes it: such an op stays complex, and views
 * reinterpret the interleaved memory on either side of it. An instruction has no memory, so
 * `complex` comes before it, and `real` and `imag` after. */
#include "compiler/ops/expansion.h"
#include "compiler/passes/pass.h"

typedef struct pair {
  graft_expr parts[2];
} pair;

typedef struct splitter {
  graft_rewrite *rewrite;
  graft_program *to;
  pair *pairs;             /* By node id, for a complex node. */
  graft_expr *interleaved; /* Likewise, with the parts in a last dimension, once that is needed. */
} splitter;

static bool is_complex(const graft_node *node) { return graft_dtype_is_complex(node->dtype); }

/* Whether it is the result of an op that writes to memory. */
static bool is_from_op(const graft_node *node) {
  if (node->primitive == GRAFT_PRIMITIVE_result) node = node->operands[0];
  return graft_primitive_is_high_level(node->primitive) &&
         node->implementation != GRAFT_IMPLEMENTATION_INSTRUCTION;
}

static bool touches_complex(const graft_node *node) {
  for (int32_t i = 0; i < node->operand_count; i++)
    if (is_complex(node->operands[i])) return true;
  return is_complex(node);
}

static bool only_moves(const graft_node *node) {
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_input:
    case GRAFT_PRIMITIVE_view:
    case GRAFT_PRIMITIVE_constant:
    case GRAFT_PRIMITIVE_concatenate:
    case GRAFT_PRIMITIVE_gather:
    case GRAFT_PRIMITIVE_output:
    case GRAFT_PRIMITIVE_materialize:
    case GRAFT_PRIMITIVE_select:
    case GRAFT_PRIMITIVE_check: return true;
    case GRAFT_PRIMITIVE_scatter: return node->combiner == GRAFT_PRIMITIVE_select;
    default: return false;
  }
}

/* A kernel can move a complex number whole, as an integer of its size, if there is one. */
static bool has_work(const graft_rewrite *rewrite) {
  for (const graft_node *node = rewrite->from->first; node; node = node->next)
    if (rewrite->is_used[node->id] && touches_complex(node) &&
        (!only_moves(node) || node->dtype == GRAFT_DTYPE_COMPLEX128 ||
         rewrite->from->capabilities.translates))
      return true;
  return false;
}

/* ------------------------------------------------------------------------ High-level ops */

static graft_expr add_view(graft_program *to, graft_node view, graft_expr whole) {
  view.primitive = GRAFT_PRIMITIVE_view;
  view.operand_count = 1;
  view.operands = &whole;
  return graft_program_add(to, &view);
}

/* The parts of what a view with that shape and layout sees of an op's result. */
static pair view_parts(splitter *state, const graft_node *result, const graft_shape *shape,
                       const graft_layout *layout) {
  pair made;
  for (int32_t part = 0; part < 2; part++) {
    const graft_node view = {.dtype = graft_dtype_real(result->dtype),
                             .shape = *shape,
                             .layout = graft_layout_of_part(layout, part)};
    made.parts[part] = add_view(state->to, view, state->rewrite->values[result->id]);
  }
  return made;
}

static graft_expr interleaved(splitter *state, const graft_node *node) {
  const graft_expr *parts = state->pairs[node->id].parts;
  if (!state->interleaved[node->id])
    state->interleaved[node->id] = graft_build_interleave(state->to, parts[0], parts[1]);
  return state->interleaved[node->id];
}

/* `operand` is in memory. */
static graft_expr interleaved_operand(splitter *state, const graft_node *operand) {
  if (operand->primitive == GRAFT_PRIMITIVE_input) return state->rewrite->values[operand->id];
  const graft_node *whole = operand->operands[0];
  if (is_from_op(whole)) return add_view(state->to, *operand, state->rewrite->values[whole->id]);
  return add_view(state->to, *operand, interleaved(state, whole));
}

static void keep_instruction(splitter *state, const graft_node *op) {
  graft_expr *operands = graft_rewrite_operands(state->rewrite, op);
  for (int32_t i = 0; operands && i < op->operand_count; i++) {
    const graft_expr *parts = state->pairs[op->operands[i]->id].parts;
    if (is_complex(op->operands[i]))
      operands[i] = graft_build_complex(state->to, parts[0], parts[1]);
  }
  graft_rewrite_add(state->rewrite, op, *op, operands);
  for (int32_t part = 0; is_complex(op) && part < 2; part++)
    state->pairs[op->id].parts[part] = graft_program_add(
        state->to, &(graft_node){.primitive = part ? GRAFT_PRIMITIVE_imag : GRAFT_PRIMITIVE_real,
                                 .dtype = graft_dtype_real(op->dtype),
                                 .shape = op->shape,
                                 .operand_count = 1,
                                 .operands = &state->rewrite->values[op->id]});
}

static void keep_op(splitter *state, const graft_node *op) {
  graft_expr *operands = graft_rewrite_operands(state->rewrite, op);
  for (int32_t i = 0; operands && i < op->operand_count; i++)
    if (is_complex(op->operands[i])) operands[i] = interleaved_operand(state, op->operands[i]);
  graft_rewrite_add(state->rewrite, op, *op, operands);
  for (int32_t i = 0; i < op->result_count; i++) {
    const graft_node *result = graft_node_result(op, i);
    const graft_layout layout = graft_layout_row_major(&result->shape);
    if (is_complex(result))
      state->pairs[result->id] = view_parts(state, result, &result->shape, &layout);
  }
}

/* ------------------------------------------------------------------------ Other nodes */

/* Of the updates that replace one element, the same has to win in both parts. */
static bool needs_order(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_scatter && node->combiner == GRAFT_PRIMITIVE_select;
}

/* The same primitive on each part. Operands that are not complex, such as indices, serve both. */
static pair split_partwise(splitter *state, const graft_node *node) {
  pair made = {{NULL, NULL}};
  for (int32_t part = 0; part < 2; part++) {
    graft_expr *operands = graft_rewrite_operands(state->rewrite, node);
    if (!operands) break;
    for (int32_t i = 0; i < node->operand_count; i++)
      if (is_complex(node->operands[i]))
        operands[i] = state->pairs[node->operands[i]->id].parts[part];
    graft_node copy = *node;
    copy.dtype = graft_dtype_real(node->dtype);
    copy.operands = operands;
    copy.is_ordered = needs_order(node);
    if (node->primitive == GRAFT_PRIMITIVE_output) {
      copy.layout = graft_layout_of_part(&node->layout, part);
      copy.is_first_of_pair = part == 0;
    }
    made.parts[part] = graft_program_add(state->to, &copy);
  }
  return made;
}

/* A graph compiler would copy the whole base to take its parts apart and to join them again. So it
 * gets one scatter, with one more index, for the part. */
static pair scatter_interleaved(splitter *state, const graft_node *node) {
  graft_program *to = state->to;
  const graft_expr *values = state->rewrite->values;
  const graft_node *base = node->operands[0], *updates = node->operands[1];
  graft_expr operands[3 + GRAFT_MAX_RANK];
  operands[0] = base->primitive == GRAFT_PRIMITIVE_input ? graft_build_as_real(to, values[base->id])
                                                         : interleaved(state, base);
  operands[1] = interleaved(state, updates);
  if (to->failure) return (pair){{NULL, NULL}};
  const int32_t last = updates->shape.rank;
  for (int32_t i = 2; i < node->operand_count; i++) {
    graft_shape shape = node->operands[i]->shape;
    shape.sizes[shape.rank++] = 1;
    operands[i] = graft_build_reshape(to, values[node->operands[i]->id], &shape);
  }
  const graft_shape parts = graft_shape_reduced(&operands[1]->shape, (1U << last) - 1);
  operands[node->operand_count] = graft_build_iota(to, &parts, last, 0, 1);

  graft_node copy = *node;
  copy.dtype = operands[0]->dtype;
  copy.shape = operands[0]->shape;
  copy.operand_count++;
  copy.operands = operands;
  copy.is_ordered = needs_order(node);
  graft_expr both = state->interleaved[node->id] = graft_program_add(to, &copy);
  pair made;
  for (int32_t part = 0; part < 2; part++)
    made.parts[part] = graft_build_reshape(
        to, graft_build_slice(to, both, node->shape.rank, part, 1, 1), &node->shape);
  return made;
}

/* A graph compiler writes a whole storage best, so it gets one output for both parts. */
static void store_interleaved(splitter *state, const graft_node *output) {
  graft_expr both = interleaved(state, output->operands[0]);
  if (!both) return;
  graft_node copy = *output;
  copy.dtype = both->dtype;
  copy.shape = both->shape;
  copy.layout = graft_layout_of_part(&output->layout, 0);
  copy.layout.strides[output->shape.rank] = 1;
  copy.operands = &both;
  graft_program_add(state->to, &copy);
}

static void split_arithmetic(splitter *state, const graft_node *node) {
  graft_expr operands[4], results[2] = {NULL, NULL};
  for (int32_t i = 0; i < 2 * node->operand_count; i++)
    operands[i] = state->pairs[node->operands[i / 2]->id].parts[i % 2];
  graft_expand_complex(state->to, node, operands, results);
  if (is_complex(node))
    state->pairs[node->id] = (pair){{results[0], results[1]}};
  else
    state->rewrite->values[node->id] = results[0];
}

static void split_node(splitter *state, const graft_node *node) {
  graft_program *to = state->to;
  graft_expr *values = state->rewrite->values;
  pair *own = &state->pairs[node->id];
  const graft_node *const *in = node->operands;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_input:
      graft_rewrite_copy(state->rewrite, node);
      own->parts[0] = graft_build_real(to, values[node->id]);
      own->parts[1] = graft_build_imag(to, values[node->id]);
      break;
    case GRAFT_PRIMITIVE_constant: /* Only zero is one. */
      own->parts[0] = graft_build_zeros(to, graft_dtype_real(node->dtype), &node->shape);
      own->parts[1] = own->parts[0];
      break;
    case GRAFT_PRIMITIVE_complex:
      for (int32_t part = 0; part < 2; part++)
        own->parts[part] = graft_build_expand(to, values[in[part]->id], &node->shape);
      break;
    case GRAFT_PRIMITIVE_real: values[node->id] = state->pairs[in[0]->id].parts[0]; break;
    case GRAFT_PRIMITIVE_imag: values[node->id] = state->pairs[in[0]->id].parts[1]; break;
    case GRAFT_PRIMITIVE_convert:
      for (int32_t part = 0; part < 2; part++)
        own->parts[part] = graft_build_convert(to, state->pairs[in[0]->id].parts[part],
                                               graft_dtype_real(node->dtype));
      break;
    case GRAFT_PRIMITIVE_view:
      *own = is_from_op(in[0]) ? view_parts(state, in[0], &node->shape, &node->layout)
                               : split_partwise(state, node);
      break;
    case GRAFT_PRIMITIVE_output:
      if (to->capabilities.translates)
        store_interleaved(state, node);
      else
        split_partwise(state, node);
      break;
    case GRAFT_PRIMITIVE_scatter:
      *own = to->capabilities.translates ? scatter_interleaved(state, node)
                                         : split_partwise(state, node);
      break;
    case GRAFT_PRIMITIVE_add:
    case GRAFT_PRIMITIVE_sub:
    case GRAFT_PRIMITIVE_neg:
    case GRAFT_PRIMITIVE_reduce: *own = split_partwise(state, node); break;
    default:
      if (only_moves(node))
        *own = split_partwise(state, node);
      else
        split_arithmetic(state, node);
  }
}

graft_status graft_pass_complex(graft_rewrite *rewrite) {
  if (!has_work(rewrite)) return NULL;
  graft_program *to = rewrite->to;
  const size_t count = (size_t)rewrite->from->node_count;
  splitter state = {.rewrite = rewrite,
                    .to = to,
                    .pairs = graft_program_take(to, count, sizeof(pair)),
                    .interleaved = graft_program_take(to, count, sizeof(graft_expr))};
  for (const graft_node *node = rewrite->from->first; node && !to->failure; node = node->next) {
    if (!rewrite->is_used[node->id] || node->primitive == GRAFT_PRIMITIVE_result) continue;
    to->origin = node->origin;
    if (node->implementation == GRAFT_IMPLEMENTATION_INSTRUCTION)
      keep_instruction(&state, node);
    else if (graft_primitive_is_high_level(node->primitive))
      keep_op(&state, node);
    else if (touches_complex(node))
      split_node(&state, node);
    else
      graft_rewrite_copy(rewrite, node);
  }
  return NULL;
}
