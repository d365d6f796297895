/* Householder reflections, with LAPACK's conventions. */
#include "compiler/templates/spectral/solver.h"

graft_element graft_reflection_choose(graft_solver *solver, graft_element head,
                                      graft_kir_value tail, graft_reflection *out_reflection) {
  graft_kir_builder *kir = solver->kir;
  graft_template *state = solver->state;
  /* Near the subnormals, tau would be too coarse for H to be unitary. */
  graft_kir_value tiny =
      graft_solver_real(solver, solver->real_dtype == GRAFT_DTYPE_FLOAT64 ? 0x1p-900 : 0x1p-100);
  graft_kir_value rest =
      head.im ? graft_rotation_make(solver, head.im, tail).length : LET("rest", tail);
  graft_kir_value is_identity = LET("is_identity", APPLY(le, rest, tiny));
  graft_kir_value norm = graft_rotation_make(solver, head.re, rest).length;
  graft_kir_value beta = LET("beta", APPLY(copysign, norm, APPLY(neg, head.re, NULL)));

  const graft_element zero = graft_element_constant(kir, solver->dtype, 0);
  const graft_element gap =
      graft_element_let(kir, "gap", graft_element_sub(kir, head, graft_element_of_real(beta)));
  const graft_element tau =
      graft_element_divide(state, graft_element_neg(kir, gap), graft_element_of_real(beta));
  const graft_element factor =
      graft_element_divide(state, graft_element_constant(kir, solver->dtype, 1), gap);
  out_reflection->tau =
      graft_element_let(kir, "tau", graft_element_select(kir, is_identity, zero, tau));
  out_reflection->beta = LET("beta", graft_kir_select(kir, is_identity, head.re, beta));
  return graft_element_let(kir, "factor", graft_element_select(kir, is_identity, zero, factor));
}

graft_reflection graft_reflection_make(graft_solver *solver, const graft_dense *vectors,
                                       graft_kir_value column, graft_kir_value first,
                                       graft_kir_value end) {
  graft_kir_builder *kir = solver->kir;
  graft_reflection reflection = {vectors, column, .first = LET("first", first), .end = end};
  const graft_element head = graft_dense_load(kir, vectors, reflection.first, column);
  graft_kir_value tail = graft_team_norm(&solver->team, vectors, column, NEXT(first), end);
  const graft_element factor = graft_reflection_choose(solver, head, tail, &reflection);

  graft_kir_value row = graft_team_open_each(&solver->team, "row", NEXT(first), end);
  const graft_element x = graft_dense_load(kir, vectors, row, column);
  graft_dense_store(kir, vectors, row, column, graft_element_mul(kir, x, factor));
  graft_kir_close(kir);
  graft_dense_store(kir, vectors, first, column, graft_element_constant(kir, solver->dtype, 1));
  return reflection;
}

static graft_element vector_at(graft_kir_builder *kir, const graft_reflection *reflection,
                               graft_kir_value row) {
  return graft_dense_load(kir, reflection->vectors, row, reflection->column);
}

/* matrix[row, column] += a * b */
static void add_product(graft_kir_builder *kir, const graft_dense *matrix, graft_kir_value row,
                        graft_kir_value column, graft_element a, graft_element b) {
  const graft_element x = graft_dense_load(kir, matrix, row, column);
  graft_dense_store(kir, matrix, row, column, graft_element_multiply_add(kir, a, b, x));
}

graft_element graft_reflection_project(graft_solver *solver, const graft_reflection *reflection,
                                       const graft_dense *matrix, graft_kir_value column) {
  return graft_team_project(&solver->team, reflection->vectors, reflection->column, matrix, column,
                            reflection->first, reflection->end);
}

void graft_reflection_apply(graft_solver *solver, const graft_reflection *reflection,
                            const graft_dense *matrix, graft_kir_value column) {
  graft_kir_builder *kir = solver->kir;
  const graft_element projected = graft_reflection_project(solver, reflection, matrix, column);
  const graft_element weight = graft_element_let(
      kir, "weight", graft_element_neg(kir, graft_element_mul(kir, reflection->tau, projected)));
  graft_kir_value row =
      graft_team_open_each(&solver->team, "row", reflection->first, reflection->end);
  add_product(kir, matrix, row, column, vector_at(kir, reflection, row), weight);
  graft_kir_close(kir);
}

void graft_reflection_reduce_columns(graft_solver *solver, graft_reflection reflection,
                                     const graft_dense *matrix) {
  graft_kir_builder *kir = solver->kir;
  reflection.tau = graft_element_conj(kir, reflection.tau);
  graft_kir_value column =
      graft_kir_open_range(kir, "column", NEXT(reflection.column), solver->columns, 1);
  graft_reflection_apply(solver, &reflection, matrix, column);
  graft_kir_close(kir);
}

void graft_reflection_apply_to_rows(graft_solver *solver, const graft_reflection *reflection,
                                    bool is_conjugated, const graft_dense *matrix,
                                    graft_kir_value first_row, const graft_dense *work) {
  graft_kir_builder *kir = solver->kir;
  graft_team *team = &solver->team;
  graft_kir_value row = graft_team_open_each(team, "row", first_row, solver->rows);
  graft_dense_store(kir, work, row, NULL, graft_element_constant(kir, solver->dtype, 0));
  graft_kir_close(kir);

  graft_kir_value k = graft_kir_open_range(kir, "column", reflection->first, reflection->end, 1);
  graft_element weight = vector_at(kir, reflection, k);
  if (is_conjugated) weight = graft_element_conj(kir, weight);
  row = graft_team_open_each(team, "row", first_row, solver->rows);
  add_product(kir, work, row, NULL, graft_dense_load(kir, matrix, row, k), weight);
  graft_kir_close(kir);
  graft_kir_close(kir);

  k = graft_kir_open_range(kir, "column", reflection->first, reflection->end, 1);
  weight = graft_element_conj(kir, vector_at(kir, reflection, k));
  weight = graft_element_neg(kir, graft_element_mul(kir, reflection->tau, weight));
  weight =
      graft_element_let(kir, "weight", is_conjugated ? graft_element_conj(kir, weight) : weight);
  row = graft_team_open_each(team, "row", first_row, solver->rows);
  add_product(kir, matrix, row, k, graft_dense_load(kir, work, row, NULL), weight);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

void graft_reflections_transform(graft_solver *solver, const graft_reflections *reflections,
                                 const graft_dense *rotated, graft_kir_value from,
                                 graft_kir_value sign, const graft_dense *result,
                                 graft_kir_value to) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value row = graft_kir_open_range(kir, "row", INDEX(0), reflections->rows, 1);
  graft_kir_value is_inside = APPLY(lt, APPLY(max, row, from), solver->columns);
  graft_kir_value x =
      graft_kir_load(kir, rotated->memory, graft_dense_offset(kir, rotated, row, from));
  graft_kir_value unit = graft_kir_convert(kir, APPLY(eq, row, from), solver->real_dtype);
  x = graft_kir_select(kir, is_inside, sign ? MUL(x, sign) : x, unit);
  graft_dense_store(kir, result, row, to, graft_element_of_real(x));
  graft_kir_close(kir);

  graft_kir_value count = LET("count", graft_kir_plus(kir, solver->columns, -reflections->shift));
  graft_kir_value turn = graft_kir_open_range(kir, "turn", INDEX(0), count, 1);
  graft_kir_value k = LET("k", graft_kir_sub(kir, PREVIOUS(count), turn));
  const graft_reflection reflection = {
      &reflections->vectors, k, .first = LET("first", graft_kir_plus(kir, k, reflections->shift)),
      .end = reflections->rows, .tau = graft_dense_load(kir, &reflections->taus, k, NULL)};
  graft_reflection_apply(solver, &reflection, result, to);
  graft_kir_close(kir);
}
