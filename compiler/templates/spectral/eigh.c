/* A Hermitian matrix is reduced to a real tridiagonal one, and QR sweeps with Wilkinson's shift
 * make that diagonal. So the rotations are real, and only the reflections are complex. */
#include "compiler/templates/spectral/solver.h"

/* A = H^H A H = A - w v^H - v w^H, where p = tau A v and w = p - conj(tau) (v^H p) v / 2. */
static void reflect_both_sides(graft_solver *solver, const graft_reflection *reflection,
                               const graft_dense *w) {
  graft_kir_builder *kir = solver->kir;
  graft_team *team = &solver->team;
  const graft_dense *a = reflection->vectors;
  graft_kir_value first = reflection->first, end = reflection->end;

  graft_kir_value j = graft_kir_open_range(kir, "column", first, end, 1);
  const graft_element product =
      graft_element_conj(kir, graft_reflection_project(solver, reflection, a, j));
  graft_dense_store(kir, w, j, NULL, graft_element_mul(kir, reflection->tau, product));
  graft_kir_close(kir);

  const graft_element projected = graft_reflection_project(solver, reflection, w, NULL);
  graft_kir_value twice =
      graft_element_mul(kir, graft_element_conj(kir, reflection->tau), projected).re;
  const graft_element weight =
      graft_element_of_real(LET("weight", MUL(twice, graft_solver_real(solver, -0.5))));
  graft_kir_value i = graft_team_open_each(team, "row", first, end);
  const graft_element v = graft_dense_load(kir, a, i, reflection->column);
  const graft_element p = graft_dense_load(kir, w, i, NULL);
  graft_dense_store(kir, w, i, NULL, graft_element_multiply_add(kir, v, weight, p));
  graft_kir_close(kir);

  /* With no fused multiply-add, the matrix stays exactly Hermitian. */
  j = graft_kir_open_range(kir, "column", first, end, 1);
  const graft_element v_j =
      graft_element_conj(kir, graft_dense_load(kir, a, j, reflection->column));
  const graft_element w_j = graft_element_conj(kir, graft_dense_load(kir, w, j, NULL));
  i = graft_team_open_each(team, "row", first, end);
  const graft_element v_i = graft_dense_load(kir, a, i, reflection->column);
  const graft_element w_i = graft_dense_load(kir, w, i, NULL);
  const graft_element change =
      graft_element_add(kir, graft_element_mul(kir, w_i, v_j), graft_element_mul(kir, v_i, w_j));
  graft_dense_store(kir, a, i, j, graft_element_sub(kir, graft_dense_load(kir, a, i, j), change));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static graft_reflections tridiagonalize(graft_solver *solver, const graft_band *band) {
  graft_kir_builder *kir = solver->kir;
  const graft_dense a =
      graft_solver_scratch(solver, solver->dtype, solver->row_count, solver->column_count + 2);
  const graft_dense taus = graft_solver_columns_from(solver, a, solver->columns);
  const graft_dense work = graft_solver_columns_from(solver, taus, INDEX(1));
  graft_solver_load_operand(solver, &a);

  graft_kir_value k = graft_kir_open_range(kir, "k", INDEX(0), PREVIOUS(solver->columns), 1);
  const graft_reflection reflection = graft_reflection_make(solver, &a, k, NEXT(k), solver->rows);
  graft_dense_store(kir, &taus, k, NULL, reflection.tau);
  graft_solver_set(solver, &band->off, k, reflection.beta);
  reflect_both_sides(solver, &reflection, &work);
  graft_kir_close(kir);

  k = graft_kir_open_range(kir, "k", INDEX(0), solver->columns, 1);
  graft_solver_set(solver, &band->diagonal, k, graft_dense_load(kir, &a, k, k).re);
  graft_kir_close(kir);
  return (graft_reflections){a, taus, solver->rows, .shift = 1};
}

/* Each rotation takes out the bulge `y` that the one before left below `x`. */
static void sweep(graft_solver *solver, const graft_band *band, const graft_sweeps *sweeps,
                  const graft_rotated *rotated) {
  graft_kir_builder *kir = solver->kir;
  const graft_dense *d = &band->diagonal, *e = &band->off;
  graft_kir_value corner = graft_solver_get(solver, d, sweeps->last);
  graft_kir_value gap = SUB(graft_solver_get(solver, d, PREVIOUS(sweeps->last)), corner);
  graft_kir_value coupling = graft_solver_get(solver, e, PREVIOUS(sweeps->last));
  graft_kir_value below =
      graft_sweeps_shift_below(solver, MUL(gap, graft_solver_real(solver, 0.5)), coupling);
  graft_kir_value top = graft_solver_get(solver, d, sweeps->first);
  const graft_kir_variable *x = graft_kir_mutable(kir, "x", ADD(SUB(top, corner), below));
  const graft_kir_variable *y =
      graft_kir_mutable(kir, "y", graft_solver_get(solver, e, sweeps->first));

  graft_kir_value k = graft_kir_open_range(kir, "k", sweeps->first, sweeps->last, 1);
  const graft_rotation r = graft_rotation_make(solver, READ(x), READ(y));
  graft_rotated_note(solver, rotated, k, r);
  graft_kir_open_if(kir, APPLY(lt, sweeps->first, k));
  graft_solver_set(solver, e, PREVIOUS(k), r.length);
  graft_kir_close(kir);
  graft_kir_value upper = graft_solver_get(solver, d, k),
                  lower = graft_solver_get(solver, d, NEXT(k));
  graft_kir_value off = graft_solver_get(solver, e, k), next = graft_solver_get(solver, e, NEXT(k));
  graft_kir_value q = LET("q", ADD(MUL(r.sine, SUB(lower, upper)), MUL(r.cosine, ADD(off, off))));
  graft_solver_set(solver, d, k, ADD(upper, MUL(r.sine, q)));
  graft_solver_set(solver, d, NEXT(k), SUB(lower, MUL(r.sine, q)));
  graft_solver_set(solver, e, NEXT(k), MUL(r.cosine, next));
  graft_kir_assign(kir, x, SUB(MUL(r.cosine, q), off));
  graft_kir_assign(kir, y, MUL(r.sine, next));
  graft_kir_close(kir);
  graft_solver_set(solver, e, PREVIOUS(sweeps->last), READ(x));
}

static void store_sorted(graft_solver *solver, const graft_band *band,
                         const graft_reflections *reflections, const graft_rotated *rotated) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value number = solver->team.number;
  const graft_dense values = graft_dense_of_result(solver->state, GRAFT_SPECTRAL_VALUES, number);
  graft_kir_value k = graft_kir_open_range(kir, "k", INDEX(0), solver->columns, 1);
  graft_kir_value rank = graft_solver_rank(solver, &band->diagonal, k, false);
  graft_solver_set(solver, &values, rank, graft_solver_get(solver, &band->diagonal, k));
  if (solver->has_vectors) {
    const graft_dense vectors =
        graft_dense_of_result(solver->state, GRAFT_SPECTRAL_VECTORS, number);
    graft_reflections_transform(solver, reflections, &rotated->square, k, NULL, &vectors, rank);
  }
  graft_kir_close(kir);
}

graft_status graft_template_eigh(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  graft_solver solver = graft_solver_begin(state, "eigh");
  graft_rotated rotated = {0};
  const graft_band band = graft_band_create(&solver, 1, &rotated);
  const graft_reflections reflections = tridiagonalize(&solver, &band);

  const graft_sweeps sweeps = graft_sweeps_open(&solver, &band, 0.5, 1);
  graft_kir_open_if(kir, APPLY(lt, sweeps.first, sweeps.last));
  sweep(&solver, &band, &sweeps, &rotated);
  graft_kir_close(kir);
  graft_rotated_apply(&solver, &rotated, &sweeps);
  graft_sweeps_close(&solver, &sweeps);

  store_sorted(&solver, &band, &reflections, &rotated);
  return graft_template_launch(state);
}
