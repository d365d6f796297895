/* The ops of ir/matrices.h. */
#include <stdlib.h>

#include "tests/compiler/interpreter/points.h"

#include "tests/compiler/interpreter/lapack.h"

static graft_library_op library_op_of(const graft_node *op) {
  switch (op->primitive) {
    case GRAFT_PRIMITIVE_triangular_solve: return GRAFT_LIBRARY_TRIANGULAR_SOLVE;
    case GRAFT_PRIMITIVE_cholesky: return GRAFT_LIBRARY_CHOLESKY;
    case GRAFT_PRIMITIVE_lu: return GRAFT_LIBRARY_LU;
    case GRAFT_PRIMITIVE_geqrf: return GRAFT_LIBRARY_GEQRF;
    default: return GRAFT_LIBRARY_LDL;
  }
}

static lapack_number number_of(graft_dtype dtype, scalar value) {
  if (!graft_dtype_is_complex(dtype)) return scalar_to_real(dtype, value);
  const graft_dtype part = graft_dtype_real(dtype);
  return scalar_to_real(part, scalar_part(dtype, value, 0)) +
         scalar_to_real(part, scalar_part(dtype, value, 1)) * (lapack_number)I;
}

static scalar scalar_of(graft_dtype dtype, lapack_number number) {
  const graft_dtype part = graft_dtype_real(dtype);
  const scalar real = scalar_of_real(part, creal(number));
  return part == dtype ? real : scalar_of_parts(dtype, real, scalar_of_real(part, cimag(number)));
}

static lapack_number *read_matrix(const interpreter *state, const graft_node *batch,
                                  int64_t number) {
  const int64_t count = batch->shape.sizes[1] * batch->shape.sizes[2];
  lapack_number *matrix = interpreter_allocate(count, sizeof *matrix);
  for (int64_t i = 0; i < count; i++)
    matrix[i] = number_of(batch->dtype, state->values[batch->id][number * count + i]);
  return matrix;
}

/* The ranks tell the results apart: a column-major matrix, a value for each step, and info. */
void interpret_matrix_op(const interpreter *state, const graft_node *op, const graft_node *result,
                         scalar *out) {
  const graft_node *like = op->operands[op->operand_count - 1];
  const int64_t *sizes = like->shape.sizes, count = graft_shape_count(&result->shape) / sizes[0];
  for (int64_t number = 0; number < sizes[0]; number++) {
    lapack_number *triangle = read_matrix(state, op->operands[0], number);
    lapack_problem p = {.rows = sizes[1],
                        .columns = sizes[2],
                        .x = read_matrix(state, like, number),
                        .steps = interpreter_allocate(sizes[1], sizeof *p.steps),
                        .triangle = triangle};
    lapack_run(&p, library_op_of(op), op->attributes);
    for (int64_t i = 0; i < count; i++) {
      const lapack_number value = result->shape.rank == 3 ? p.x[i % p.rows * p.columns + i / p.rows]
                                  : result->shape.rank == 2 ? p.steps[i]
                                                            : p.info;
      out[number * count + i] = scalar_of(result->dtype, value);
    }
    free(triangle);
    free(p.x);
    free(p.steps);
  }
}

void interpret_permutation(const interpreter *state, const graft_node *op, scalar *out) {
  const int64_t rows = op->shape.sizes[1];
  FOR_EACH_POINT (p, &op->shape) out[p.position] = (scalar)p.at[1];
  FOR_EACH_POINT (p, &op->operands[0]->shape) {
    const int64_t pivot = (int64_t)operand_at(state, op, 0, &p);
    if (pivot < 1 || pivot > rows) continue;
    scalar *order = out + p.at[0] * rows;
    const scalar old = order[p.at[1]];
    order[p.at[1]] = order[pivot - 1];
    order[pivot - 1] = old;
  }
}
