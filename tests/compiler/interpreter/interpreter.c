#include "runtime/base/testing.h"
#include "tests/compiler/interpreter/points.h"

void *interpreter_allocate(int64_t count, size_t size_bytes) {
  GRAFT_EXPECT(count <= INTERPRETER_MAX_ELEMENTS);
  void *memory = calloc((size_t)count + 1, size_bytes);
  GRAFT_EXPECT(memory);
  return memory;
}

/* ------------------------------------------------------------------------ Primitives */

/* The point that the operands from `first` on name, in the shape of operand 0. */
static point indexed_point(const interpreter *state, const graft_node *node, int32_t first,
                           const point *p) {
  point named = {.position = 0};
  for (int32_t i = first; i < node->operand_count; i++)
    named.at[i - first] = (int64_t)operand_at(state, node, i, p);
  return named;
}

static scalar gather(const interpreter *state, const graft_node *node, const point *p) {
  const point source = indexed_point(state, node, 1, p);
  if (!point_is_inside(&source, &node->operands[0]->shape)) return 0;
  return operand_at(state, node, 0, &source);
}

static scalar concatenate(const interpreter *state, const graft_node *node, point p) {
  const int32_t dim = __builtin_ctz(node->mask);
  int32_t part = 0;
  while (p.at[dim] >= node->operands[part]->shape.sizes[dim])
    p.at[dim] -= node->operands[part++]->shape.sizes[dim];
  return operand_at(state, node, part, &p);
}

static scalar reduce(const interpreter *state, const graft_node *node, point p) {
  const graft_shape row = graft_shape_reduced(&node->operands[0]->shape, ~node->mask);
  accumulator result = {.combiner = node->combiner, .dtype = node->dtype};
  FOR_EACH_POINT (along, &row) {
    for (int32_t d = 0; d < row.rank; d++)
      if (node->mask >> d & 1) p.at[d] = along.at[d];
    accumulator_add(&result, node->dtype, operand_at(state, node, 0, &p));
  }
  return accumulator_result(&result);
}

static scalar element(interpreter *state, const graft_node *node, const point *p) {
  const graft_node *const *in = node->operands;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_input:
      return scalar_load(node->dtype, state->buffers[node->buffer_index], point_index_in(p, node));
    case GRAFT_PRIMITIVE_iota: return (scalar)point_index_in(p, node);
    case GRAFT_PRIMITIVE_view: return state->values[in[0]->id][point_index_in(p, node)];
    case GRAFT_PRIMITIVE_constant:
    case GRAFT_PRIMITIVE_parameter: return scalar_of_bits(node->dtype, node->bits);
    case GRAFT_PRIMITIVE_draw:
      return scalar_of_bits(
          node->dtype,
          (node->bits < GRAFT_DRAW_OFFSET ? state->seed : state->offset) >> node->bits % 2 * 32);
    case GRAFT_PRIMITIVE_reduce: return reduce(state, node, *p);
    case GRAFT_PRIMITIVE_concatenate: return concatenate(state, node, *p);
    case GRAFT_PRIMITIVE_gather: return gather(state, node, p);
    case GRAFT_PRIMITIVE_output:
    case GRAFT_PRIMITIVE_materialize: return operand_at(state, node, 0, p);
    case GRAFT_PRIMITIVE_convert:
      return scalar_convert(in[0]->dtype, node->dtype, operand_at(state, node, 0, p));
    case GRAFT_PRIMITIVE_complex:
      return scalar_of_parts(node->dtype, operand_at(state, node, 0, p),
                             operand_at(state, node, 1, p));
    case GRAFT_PRIMITIVE_select:
      return operand_at(state, node, operand_at(state, node, 0, p) ? 1 : 2, p);
    case GRAFT_PRIMITIVE_check:
      if (!operand_at(state, node, 1, p)) state->has_failed_check = true;
      return operand_at(state, node, 0, p);
    case GRAFT_PRIMITIVE_random:
      return scalar_random(state->seed, state->offset, operand_at(state, node, 0, p));
    default:
      return scalar_apply(node->primitive, in[0]->dtype, operand_at(state, node, 0, p),
                          operand_at(state, node, node->operand_count - 1, p));
  }
}

/* In row-major order and rounding each time, as a deterministic program has to. */
static void scatter(const interpreter *state, const graft_node *node, scalar *out) {
  FOR_EACH_POINT (p, &node->shape) out[p.position] = operand_at(state, node, 0, &p);
  FOR_EACH_POINT (p, &node->operands[1]->shape) {
    const point target = indexed_point(state, node, 2, &p);
    if (!point_is_inside(&target, &node->shape)) continue;
    scalar *old = &out[point_position_in(&target, &node->shape)];
    const scalar update = operand_at(state, node, 1, &p);
    const bool replaces = node->combiner == GRAFT_PRIMITIVE_select;
    *old = replaces ? update : scalar_apply(node->combiner, node->dtype, *old, update);
  }
}

/* ------------------------------------------------------------------------ Programs */

scalar *interpreter_evaluate(interpreter *state, const graft_node *node) {
  if (graft_primitive_is_of_loop(node->primitive)) return interpret_loop(state, node);
  for (int32_t i = 0; i < node->operand_count; i++) interpreter_value(state, node->operands[i]);
  scalar *out = interpreter_allocate(graft_shape_count(&node->shape), sizeof *out);
  if (node->primitive == GRAFT_PRIMITIVE_scatter) {
    scatter(state, node, out);
  } else if (node->result_index || graft_primitive_is_high_level(node->primitive)) {
    interpret_high_level(state, node, out);
  } else {
    FOR_EACH_POINT (p, &node->shape) out[p.position] = element(state, node, &p);
  }
  return out;
}

const scalar *interpreter_value(interpreter *state, const graft_node *node) {
  if (node->id >= state->capacity) {
    const int32_t capacity = 2 * node->id + 1;
    scalar **values = interpreter_allocate(capacity, sizeof *values);
    for (int32_t id = 0; id < state->capacity; id++) values[id] = state->values[id];
    free(state->values);
    state->values = values;
    state->capacity = capacity;
  }
  if (!state->values[node->id]) {
    scalar *value = interpreter_evaluate(state, node);
    state->values[node->id] = value;
  }
  return state->values[node->id];
}

void interpreter_run(interpreter *state, const graft_node *first) {
  for (const graft_node *node = first; node; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_output) interpreter_value(state, node);
  for (const graft_node *node = first; node; node = node->next) {
    if (node->primitive != GRAFT_PRIMITIVE_output) continue;
    void *memory = state->buffers[node->buffer_index];
    const scalar *value = interpreter_value(state, node);
    FOR_EACH_POINT (p, &node->shape)
      scalar_store(node->dtype, memory, point_index_in(&p, node), value[p.position]);
  }
}

void interpreter_release(interpreter *state) {
  for (int32_t id = 0; id < state->capacity; id++) free(state->values[id]);
  free(state->values);
  state->values = NULL;
  state->capacity = 0;
}
