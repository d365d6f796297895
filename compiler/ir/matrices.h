/* The high-level ops of linear algebra: triangular_solve, cholesky, lu, geqrf, ldl and permutation.
 * graft/program.h says what the first five compute. Matrices are [batch, rows, columns], and those
 * that an op gives are column-major, as LAPACK's are. */
#ifndef GRAFT_IR_MATRICES_H
#define GRAFT_IR_MATRICES_H

#include "compiler/ir/build.h"

/* Fills in a value for each of the op's results, and returns how many those are. `attributes` is
 * the op's struct or NULL, and `b` is only for triangular_solve. */
int32_t graft_build_matrix_op(graft_program *program, graft_primitive primitive, graft_expr a,
                              graft_expr b, const void *attributes, graft_expr *out_results);

/* `pivots` is int32 [batch, count], and says with which row, from 1, each row is exchanged in turn.
 * The result is int64 [batch, rows]: the row that ends in each place. A pivot that is out of range
 * exchanges nothing. */
graft_expr graft_build_permutation(graft_program *program, graft_expr pivots, int64_t rows);

const char *graft_matrix_op_verify(const graft_node *op);
const char *graft_permutation_verify(const graft_node *op);

/* How many columns the op's kernel takes. With more, most of the work is better left to `dot`. */
static inline int64_t graft_matrix_op_block(graft_primitive primitive, graft_dtype dtype,
                                            bool has_vectors) {
  if (primitive == GRAFT_PRIMITIVE_geqrf) return 32;
  return has_vectors && !graft_dtype_is_complex(dtype) ? 128 : 64;
}

#endif
