/* What the templates of spectral.h share. Their matrix is finite and its largest elements are near
 * 1, so no square overflows, and what is far below the rounding error can count as 0. */
#ifndef GRAFT_TEMPLATES_SPECTRAL_SOLVER_H
#define GRAFT_TEMPLATES_SPECTRAL_SOLVER_H

#include "compiler/ir/spectral.h"
#include "compiler/templates/matrix/team.h"
#include "compiler/templates/spectral/spectral.h"

/* These algorithms are mostly arithmetic. The macros need a `kir` in scope. */
#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)
#define ADD(a, b) APPLY(add, a, b)
#define SUB(a, b) APPLY(sub, a, b)
#define MUL(a, b) APPLY(mul, a, b)
#define ABS(a) APPLY(abs, a, NULL)
#define LET(name, value) graft_kir_let(kir, name, value)
#define READ(variable) graft_kir_read(kir, variable)
#define INDEX(integer) graft_kir_number(kir, integer)
#define NEXT(index) graft_kir_plus(kir, index, 1)
#define PREVIOUS(index) graft_kir_sub(kir, index, INDEX(1))

typedef struct graft_solver {
  graft_template *state;
  graft_kir_builder *kir;
  graft_team team; /* Of one lane, so nothing needs a sync. */

  graft_dtype dtype, real_dtype;
  double epsilon;
  int64_t row_count, column_count; /* There are no more columns than rows. */
  graft_kir_value rows, columns;
  bool has_vectors;
} graft_solver;

/* A tridiagonal or bidiagonal matrix, or the same two diagonals of a Hessenberg matrix. Each is a
 * column, and off[k] joins diagonal[k] and diagonal[k + 1]. */
typedef struct graft_band {
  graft_dense diagonal, off;
} graft_band;

/* ------------------------------------------------------------------------ solver.c */

/* Starts the op's kernel. */
graft_solver graft_solver_begin(graft_template *state, const char *name);

/* Takes one of the op's scratch buffers, for a column-major matrix of each task. */
graft_dense graft_solver_scratch(graft_solver *solver, graft_dtype dtype, int64_t rows,
                                 int64_t columns);

/* The matrix from that column on. */
graft_dense graft_solver_columns_from(graft_solver *solver, graft_dense matrix,
                                      graft_kir_value column);

/* These two fill the first `columns` columns. */
void graft_solver_load_operand(graft_solver *solver, const graft_dense *to);
void graft_solver_set_identity(graft_solver *solver, const graft_dense *square);

graft_kir_value graft_solver_real(graft_solver *solver, double number);

/* An element of a real column. */
graft_kir_value graft_solver_get(graft_solver *solver, const graft_dense *column,
                                 graft_kir_value row);
void graft_solver_set(graft_solver *solver, const graft_dense *column, graft_kir_value row,
                      graft_kir_value value);

/* How many of the `columns` values come before that one, in a stable sort. */
graft_kir_value graft_solver_rank(graft_solver *solver, const graft_dense *values,
                                  graft_kir_value index, bool is_descending);

/* ------------------------------------------------------------------------ reflectors.c */

/* H = I - tau v v^H, where v is a column's rows from `first` up to `end`, and starts with 1. */
typedef struct graft_reflection {
  const graft_dense *vectors;
  graft_kir_value column, first, end;
  graft_element tau;
  graft_kir_value beta; /* H^H takes the elements that it was made from to beta, 0, 0, ... */
} graft_reflection;

/* Sets tau and beta for a vector with that head, whose other elements have the norm `tail`. Returns
 * the factor that turns those into v. */
graft_element graft_reflection_choose(graft_solver *solver, graft_element head,
                                      graft_kir_value tail, graft_reflection *out_reflection);

/* Replaces those elements with v. */
graft_reflection graft_reflection_make(graft_solver *solver, const graft_dense *vectors,
                                       graft_kir_value column, graft_kir_value first,
                                       graft_kir_value end);

/* These two give v^H x, and x = H x, of a column x. */
graft_element graft_reflection_project(graft_solver *solver, const graft_reflection *reflection,
                                       const graft_dense *matrix, graft_kir_value column);
void graft_reflection_apply(graft_solver *solver, const graft_reflection *reflection,
                            const graft_dense *matrix, graft_kir_value column);

/* The first of these two does x = H^H x for the columns after the
 * reflection's own. The second does x = x H, or x = x conj(H), for the rows from `first_row` on,
 * and overwrites the column `work`. */
void graft_reflection_reduce_columns(graft_solver *solver, graft_reflection reflection,
                                     const graft_dense *matrix);
void graft_reflection_apply_to_rows(graft_solver *solver, const graft_reflection *reflection,
                                    bool is_conjugated, const graft_dense *matrix,
                                    graft_kir_value first_row, const graft_dense *work);

/* The reflections of a reduction: number k is in column k of `vectors`, from row k + `shift`. */
typedef struct graft_reflections {
  graft_dense vectors, taus;
  graft_kir_value rows;
  int64_t shift;
} graft_reflections;

/* Sets column `to` of `result` to the product of all reflections and a real vector.
 * That is column `from` of the square `rotated` times `sign`, or past its last column, the
 * identity's. */
void graft_reflections_transform(graft_solver *solver, const graft_reflections *reflections,
                                 const graft_dense *rotated, graft_kir_value from,
                                 graft_kir_value sign, const graft_dense *result,
                                 graft_kir_value to);

/* ------------------------------------------------------------------------ sweeps.c */

/* The loop of sweeps. In its body, rows `first` to `last`, with both, are the lowest block that has
 * not deflated. Both are 0 in a last turn, when there is none. */
typedef struct graft_sweeps {
  graft_kir_value first, last;
} graft_sweeps;

/* An element of `off` becomes 0 once it is at most `tolerance` epsilons of its neighbours on the
 * diagonal. Blocks of up to `settled_size` rows need no sweep. */
graft_sweeps graft_sweeps_open(graft_solver *solver, const graft_band *band, double tolerance,
                               int64_t settled_size);

/* Stores the op's info. */
void graft_sweeps_close(graft_solver *solver, const graft_sweeps *sweeps);

/* The Givens rotation that takes (x, y) to (length, 0). */
typedef struct graft_rotation {
  graft_kir_value cosine, sine, length;
} graft_rotation;

graft_rotation graft_rotation_make(graft_solver *solver, graft_kir_value x, graft_kir_value y);

/* A real square that accumulates rotations of adjacent columns. Those of a sweep are noted in the
 * two columns of `log`, and then applied in vector loops. */
typedef struct graft_rotated {
  graft_dense square, log;
} graft_rotated;

/* These two do nothing if the op has no vectors. */
void graft_rotated_note(graft_solver *solver, const graft_rotated *rotated, graft_kir_value column,
                        graft_rotation rotation);
void graft_rotated_apply(graft_solver *solver, const graft_rotated *rotated,
                         const graft_sweeps *sweeps);

/* Takes a scratch buffer for a band and `count` identities. */
graft_band graft_band_create(graft_solver *solver, int32_t count, graft_rotated *out_rotated);

/* For the symmetric [[a, off], [off, b]] and half_gap = (a - b) / 2: b minus its nearer eigenvalue,
 * which is Wilkinson's shift. */
graft_kir_value graft_sweeps_shift_below(graft_solver *solver, graft_kir_value half_gap,
                                         graft_kir_value off);

#endif
