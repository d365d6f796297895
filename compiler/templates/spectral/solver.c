#include "compiler/templates/spectral/solver.h"

#include <float.h>

enum { MAX_SMALL_ROWS = 64 };

/* One lane of a GPU is too slow for a large matrix, whose expansion uses the whole device. That of
 * a tall SVD starts with a QR factorisation, which is blocked. */
bool graft_template_accepts_spectral(const graft_target *target, const graft_node *op) {
  const int64_t rows = op->operands[0]->shape.sizes[1], columns = op->operands[0]->shape.sizes[2];
  return rows <= MAX_SMALL_ROWS || (target->lanes == 1 && rows <= 2 * columns);
}

graft_solver graft_solver_begin(graft_template *state, const char *name) {
  const graft_node *matrix = state->op->operands[0];
  const int64_t count = matrix->shape.sizes[0];
  graft_solver solver = {.state = state,
                         .kir = state->kir,
                         .dtype = matrix->dtype,
                         .real_dtype = graft_dtype_real(matrix->dtype),
                         .row_count = matrix->shape.sizes[1],
                         .column_count = matrix->shape.sizes[2],
                         .has_vectors = state->op->result_count > GRAFT_SPECTRAL_VECTORS};
  solver.epsilon = solver.real_dtype == GRAFT_DTYPE_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
  const int64_t work = solver.row_count * solver.column_count * (solver.column_count + 32);
  solver.team = graft_team_begin_single(state, name, count, work);
  solver.rows = graft_template_size(state, "rows", solver.row_count);
  solver.columns = graft_template_size(state, "columns", solver.column_count);
  return solver;
}

graft_dense graft_solver_scratch(graft_solver *solver, graft_dtype dtype, int64_t rows,
                                 int64_t columns) {
  const int64_t count = solver->state->op->shape.sizes[0];
  const graft_place place = graft_template_scratch(solver->state, dtype, count * rows * columns);
  return graft_dense_of_scratch(solver->state, &place, dtype, rows, columns, solver->team.number);
}

graft_dense graft_solver_columns_from(graft_solver *solver, graft_dense matrix,
                                      graft_kir_value column) {
  graft_kir_builder *kir = solver->kir;
  matrix.start = LET("start", graft_dense_offset(kir, &matrix, NULL, column));
  return matrix;
}

void graft_solver_load_operand(graft_solver *solver, const graft_dense *to) {
  graft_kir_builder *kir = solver->kir;
  const graft_dense operand = graft_dense_of_operand(solver->state, 0, solver->team.number);
  graft_kir_value column = graft_kir_open_range(kir, "column", INDEX(0), solver->columns, 1);
  graft_kir_value row = graft_kir_open_range(kir, "row", INDEX(0), solver->rows, 1);
  graft_dense_store(kir, to, row, column, graft_dense_load(kir, &operand, row, column));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

void graft_solver_set_identity(graft_solver *solver, const graft_dense *square) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value column = graft_kir_open_range(kir, "column", INDEX(0), solver->columns, 1);
  graft_kir_value row = graft_kir_open_range(kir, "row", INDEX(0), solver->columns, 1);
  graft_kir_value one = graft_kir_convert(kir, APPLY(eq, row, column), solver->real_dtype);
  graft_dense_store(kir, square, row, column, graft_element_of_real(one));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

graft_kir_value graft_solver_real(graft_solver *solver, double number) {
  return graft_real_constant(solver->state, solver->real_dtype, number);
}

graft_kir_value graft_solver_get(graft_solver *solver, const graft_dense *column,
                                 graft_kir_value row) {
  return graft_dense_load(solver->kir, column, row, NULL).re;
}

void graft_solver_set(graft_solver *solver, const graft_dense *column, graft_kir_value row,
                      graft_kir_value value) {
  graft_dense_store(solver->kir, column, row, NULL, graft_element_of_real(value));
}

graft_kir_value graft_solver_rank(graft_solver *solver, const graft_dense *values,
                                  graft_kir_value index, bool is_descending) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value ours = graft_solver_get(solver, values, index);
  const graft_kir_variable *rank = graft_kir_mutable(kir, "rank", INDEX(0));
  graft_kir_value other = graft_kir_open_range(kir, "other", INDEX(0), solver->columns, 1);
  graft_kir_value theirs = graft_solver_get(solver, values, other);
  graft_kir_value is_before =
      graft_kir_select(kir, APPLY(eq, theirs, ours), APPLY(lt, other, index),
                       is_descending ? APPLY(lt, ours, theirs) : APPLY(lt, theirs, ours));
  graft_kir_value step = graft_kir_convert(kir, is_before, solver->state->index_dtype);
  graft_kir_assign(kir, rank, graft_kir_add(kir, READ(rank), step));
  graft_kir_close(kir);
  return READ(rank);
}
