/* The high-level ops that iterate: eigh, svd and schur. graft/program.h defines the first two.
 *
 * schur(matrix) gives (T, info, Z?), where matrix = Z T Z^H and Z is unitary. T is zero below its
 * subdiagonal, and no two adjacent elements of that are nonzero. As with the others, the matrix has
 * to be finite and scaled to about 1. */
#ifndef GRAFT_IR_SPECTRAL_H
#define GRAFT_IR_SPECTRAL_H

#include "compiler/ir/build.h"
#include "compiler/ir/high_level.h"

/* The results, of which the vectors are optional. */
enum {
  GRAFT_SPECTRAL_VALUES,
  GRAFT_SPECTRAL_INFO,
  GRAFT_SPECTRAL_VECTORS,
  GRAFT_SPECTRAL_RIGHT_VECTORS,
};

/* `vector_count` is how many columns the vectors have, or 0 for none. The matrix has elements.
 * Returns the number of results, which is 0 if the program has failed. */
int32_t graft_build_spectral(graft_program *program, graft_primitive primitive, graft_expr matrix,
                             int64_t vector_count, graft_expr *out_results);

const char *graft_spectral_verify(const graft_node *op);

#endif
