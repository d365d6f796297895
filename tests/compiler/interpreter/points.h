/* What the parts of the interpreter share: going through a shape, and combining terms. */
#ifndef GRAFT_TESTS_POINTS_H
#define GRAFT_TESTS_POINTS_H

#include "tests/compiler/interpreter/interpreter.h"

/* An element's coordinates, and its position in row-major order. */
typedef struct point {
  int64_t at[GRAFT_MAX_RANK];
  int64_t position;
} point;

static inline void point_advance(point *p, const graft_shape *shape) {
  p->position++;
  for (int32_t d = shape->rank - 1; d >= 0 && ++p->at[d] == shape->sizes[d]; d--) p->at[d] = 0;
}

#define FOR_EACH_POINT(p, shape)                                             \
  for (point p = {{0}, 0}, p##_end = {.position = graft_shape_count(shape)}; \
       p.position < p##_end.position; point_advance(&p, shape))

/* Its position in a shape of the same rank, in which a size of 1 stands for any. */
static inline int64_t point_position_in(const point *p, const graft_shape *shape) {
  int64_t position = 0;
  for (int32_t d = 0; d < shape->rank; d++)
    position = position * shape->sizes[d] + (shape->sizes[d] == 1 ? 0 : p->at[d]);
  return position;
}

static inline int64_t point_index_in(const point *p, const graft_node *strided) {
  int64_t index = strided->layout.offset;
  for (int32_t d = 0; d < strided->shape.rank; d++) index += p->at[d] * strided->layout.strides[d];
  return index;
}

static inline bool point_is_inside(const point *p, const graft_shape *shape) {
  for (int32_t d = 0; d < shape->rank; d++)
    if (p->at[d] < 0 || p->at[d] >= shape->sizes[d]) return false;
  return true;
}

/* An operand's element, with broadcasting. The operand has been computed. */
static inline scalar operand_at(const interpreter *state, const graft_node *node, int32_t operand,
                                const point *p) {
  const graft_node *from = node->operands[operand];
  return state->values[from->id][point_position_in(p, &from->shape)];
}

/* Combines terms of a dtype: floats in double precision. It starts with no terms. */
typedef struct accumulator {
  graft_primitive combiner;
  graft_dtype dtype;
  bool has_terms;
  scalar value;
} accumulator;

static inline graft_dtype accumulator_dtype(graft_dtype dtype) {
  return graft_dtype_is_floating(dtype) ? GRAFT_DTYPE_FLOAT64 : dtype;
}

/* `dtype` is the term's. */
static inline void accumulator_add(accumulator *into, graft_dtype dtype, scalar term) {
  const graft_dtype wide = accumulator_dtype(into->dtype);
  term = scalar_convert(dtype, wide, term);
  /* A sum starts from 0, so that of -0 is 0. */
  const bool is_first = !into->has_terms && into->combiner != GRAFT_PRIMITIVE_add;
  into->value = is_first ? term : scalar_apply(into->combiner, wide, into->value, term);
  into->has_terms = true;
}

static inline scalar accumulator_result(const accumulator *of) {
  return scalar_convert(accumulator_dtype(of->dtype), of->dtype, of->value);
}

/* `result` is a high-level op, or a `result` of one. */
void interpret_high_level(const interpreter *state, const graft_node *result, scalar *out);

void interpret_attention(const interpreter *state, const graft_node *op, const graft_node *result,
                         scalar *out);

void interpret_matrix_op(const interpreter *state, const graft_node *op, const graft_node *result,
                         scalar *out);
void interpret_permutation(const interpreter *state, const graft_node *op, scalar *out);

/* For the four primitives of loops. The result goes to free(). */
scalar *interpret_loop(interpreter *state, const graft_node *node);

void interpret_fft(const interpreter *state, const graft_node *op, scalar *out);

void interpret_spectral(const interpreter *state, const graft_node *op, const graft_node *result,
                        scalar *out);

/* Zeroed. */
void *interpreter_allocate(int64_t count, size_t size_bytes);

#endif
