/* The primitives that a library, a kernel template or an expansion computes. */
#include <math.h>
#include <stdlib.h>

#include "tests/compiler/interpreter/points.h"

static void matmul(const interpreter *state, const graft_node *node, scalar *out) {
  const graft_dtype factors = node->operands[0]->dtype, wide = accumulator_dtype(node->dtype);
  FOR_EACH_POINT (p, &node->shape) {
    accumulator sum = {.combiner = GRAFT_PRIMITIVE_add, .dtype = node->dtype};
    for (int64_t k = 0; k < node->operands[0]->shape.sizes[2]; k++) {
      const scalar a = operand_at(state, node, 0, &(point){{p.at[0], p.at[1], k}, 0});
      const scalar b = operand_at(state, node, 1, &(point){{p.at[0], k, p.at[2]}, 0});
      accumulator_add(&sum, wide,
                      scalar_apply(GRAFT_PRIMITIVE_mul, wide, scalar_convert(factors, wide, a),
                                   scalar_convert(factors, wide, b)));
    }
    out[p.position] = accumulator_result(&sum);
  }
}

typedef struct sort_key {
  const graft_node *sort;
  scalar value;
  int64_t index;
} sort_key;

static bool is_smaller(graft_dtype dtype, scalar a, scalar b) {
  if (isnan(scalar_to_real(dtype, b))) return !isnan(scalar_to_real(dtype, a));
  return scalar_apply(GRAFT_PRIMITIVE_lt, dtype, a, b);
}

static int compare_keys(const void *first, const void *second) {
  const sort_key *a = first, *b = second;
  const graft_dtype dtype = a->sort->operands[0]->dtype;
  const int order = is_smaller(dtype, b->value, a->value) - is_smaller(dtype, a->value, b->value);
  if (order == 0) return a->index < b->index ? -1 : 1;
  return a->sort->combiner == GRAFT_PRIMITIVE_min ? order : -order;
}

static void argsort(const interpreter *state, const graft_node *node, scalar *out) {
  const int32_t dim = __builtin_ctz(node->mask);
  const int64_t length = node->operands[0]->shape.sizes[dim];
  const graft_shape rows = graft_shape_reduced(&node->shape, node->mask);
  sort_key *keys = interpreter_allocate(length, sizeof *keys);
  FOR_EACH_POINT (row, &rows) {
    point p = row;
    for (p.at[dim] = 0; p.at[dim] < length; p.at[dim]++)
      keys[p.at[dim]] = (sort_key){node, operand_at(state, node, 0, &p), p.at[dim]};
    qsort(keys, (size_t)length, sizeof *keys, compare_keys);
    for (p.at[dim] = 0; p.at[dim] < node->shape.sizes[dim]; p.at[dim]++)
      out[point_position_in(&p, &node->shape)] = (scalar)keys[p.at[dim]].index;
  }
  free(keys);
}

bool interpret_high_level(const interpreter *state, const graft_node *node, scalar *out) {
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_dot: matmul(state, node, out); return true;
    case GRAFT_PRIMITIVE_argsort: argsort(state, node, out); return true;
    default: return false;
  }
}
