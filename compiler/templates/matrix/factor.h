/* The templates of ir/matrices.h. Each takes one launch, with a team for each matrix, and works in
 * its result. Matrices of more than graft_matrix_op_block columns get the expansions, which leave
 * panels of that many columns to these. */
#ifndef GRAFT_TEMPLATES_MATRIX_FACTOR_H
#define GRAFT_TEMPLATES_MATRIX_FACTOR_H

#include "compiler/templates/matrix/team.h"

bool graft_template_accepts_matrix(const graft_target *target, const graft_node *op);

graft_status graft_template_triangular_solve(graft_template *state);
graft_status graft_template_cholesky(graft_template *state);
graft_status graft_template_lu(graft_template *state);
graft_status graft_template_geqrf(graft_template *state);
graft_status graft_template_ldl(graft_template *state);
graft_status graft_template_permutation(graft_template *state);

/* ------------------------------------------------------------------------ What they share */

/* Updates of the rest of the matrix are gathered for so many columns. */
enum { GRAFT_FACTOR_STRIP = 8 };

/* A factorization's kernel. */
typedef struct graft_factoring {
  graft_team team;
  graft_dense a; /* The first result. */
  graft_kir_value rows, columns;
  const graft_kir_variable *info;
} graft_factoring;

typedef struct graft_range {
  graft_kir_value first, end;
} graft_range;

/* Starts the kernel, and copies the operand to `a`. */
graft_factoring graft_factoring_begin(graft_template *state, const char *name);

/* Sets `info` to step + 1, unless an earlier step has failed. All lanes call it. */
void graft_factoring_note_failure(graft_factoring *work, graft_kir_value fails,
                                  graft_kir_value step);

/* Stores `info` as the last result, and ends the kernel. */
graft_status graft_factoring_end(graft_factoring *work);

/* Opens a loop over strips of the columns up to `end`. */
graft_range graft_factoring_open_strips(graft_factoring *work, graft_kir_value end);

/* Divides those rows of a column of `a`. */
void graft_factoring_divide(graft_factoring *work, graft_range rows, graft_kir_value column,
                            graft_element divisor);

/* Sets a column of `a` to 0 above its diagonal. */
void graft_factoring_clear_above(graft_factoring *work, graft_kir_value column);

/* a[i, j] -= a[i, k] * right[k, j], for each k of the depth in turn. It ends with a sync. */
typedef struct graft_update {
  graft_range rows, columns, depth;
  graft_dense right;
  bool conjugates; /* Takes the conjugate of `right`. */
  bool is_lower; /* The rows start where the columns do, and what is above the diagonal is junk. */
} graft_update;

void graft_factoring_update(graft_factoring *work, const graft_update *update);

/* How many real numbers of that dtype a vector holds. */
static inline int32_t graft_factoring_width(const graft_target *target, graft_dtype dtype) {
  const uint32_t size_bytes = graft_dtype_size_bytes(graft_dtype_real(dtype));
  return target->vector_bytes ? (int32_t)(target->vector_bytes / size_bytes) : 1;
}

#endif
