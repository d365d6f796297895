/* A matrix is reduced to Hessenberg form, and Francis's sweeps with two shifts leave blocks of one
 * or two rows on its diagonal. A real matrix stays real, so its eigenvalues come in exact conjugate
 * pairs. A complex one goes the same way. */
#include "compiler/templates/spectral/solver.h"

enum { BULGE = 3, STALLS_BEFORE_ODD_SHIFT = 10 };

#define PLUS(a, b) graft_element_add(kir, a, b)
#define MINUS(a, b) graft_element_sub(kir, a, b)
#define TIMES(a, b) graft_element_mul(kir, a, b)
#define AT(row, column) graft_dense_load(kir, t, row, column)

/* `z` is NULL if the op has no vectors. */
static void reduce_to_hessenberg(graft_solver *solver, const graft_dense *t, const graft_dense *z) {
  graft_kir_builder *kir = solver->kir;
  const graft_dense work = graft_solver_scratch(solver, solver->dtype, solver->row_count, 1);
  graft_kir_value k =
      graft_kir_open_range(kir, "k", INDEX(0), graft_kir_sub(kir, solver->columns, INDEX(2)), 1);
  const graft_reflection reflection = graft_reflection_make(solver, t, k, NEXT(k), solver->rows);
  graft_reflection_reduce_columns(solver, reflection, t);
  graft_reflection_apply_to_rows(solver, &reflection, false, t, INDEX(0), &work);
  if (z) graft_reflection_apply_to_rows(solver, &reflection, false, z, INDEX(0), &work);
  graft_kir_value row = graft_kir_open_range(kir, "row", NEXT(k), solver->rows, 1);
  graft_kir_value left =
      graft_kir_select(kir, APPLY(eq, row, NEXT(k)), reflection.beta, graft_solver_real(solver, 0));
  graft_dense_store(kir, t, row, k, graft_element_of_real(left));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

/* The first column of (T - a)(T - b), where the shifts a and b are the eigenvalues of the block's
 * last two rows. A permutation matrix makes no progress with those, so now and then they are
 * others. */
static void start_bulge(graft_solver *solver, const graft_dense *t, const graft_sweeps *sweeps,
                        graft_kir_value is_stalled, graft_element *out_bulge) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value top = sweeps->first, second = NEXT(top), last = sweeps->last,
                  before = PREVIOUS(last);
  const graft_element corner = AT(last, last), beside = AT(last, before);
  graft_kir_value size = graft_element_abs1(kir, AT(before, PREVIOUS(before)));
  size = LET("size", ADD(size, graft_element_abs1(kir, beside)));
  const graft_element odd =
      PLUS(corner, graft_element_of_real(MUL(size, graft_solver_real(solver, 0.75))));
  const graft_element odd_product =
      graft_element_of_real(MUL(MUL(size, size), graft_solver_real(solver, -0.4375)));
  const graft_element product =
      graft_element_select(kir, is_stalled, odd_product, TIMES(beside, AT(before, last)));

  const graft_element head = AT(top, top), below = AT(second, top);
  const graft_element r =
      graft_element_let(kir, "r", MINUS(graft_element_select(kir, is_stalled, odd, corner), head));
  const graft_element s = graft_element_let(
      kir, "s", MINUS(graft_element_select(kir, is_stalled, odd, AT(before, before)), head));
  out_bulge[0] = PLUS(MINUS(TIMES(r, s), product), TIMES(below, AT(top, second)));
  out_bulge[1] = TIMES(below, MINUS(MINUS(MINUS(AT(second, second), head), r), s));
  out_bulge[2] = TIMES(below, AT(NEXT(second), second));
}

/* Of three adjacent rows or columns. At the end of a block there are only two. The third is then
 * the second again, with a weight of 0, and is stored first. */
typedef struct short_reflection {
  graft_kir_value at[BULGE];
  graft_element v[BULGE], tau;
} short_reflection;

/* x -= tau v (v^H x), for those three rows of each column from `first` up to `end`. */
static void reflect(graft_solver *solver, const short_reflection *h, const graft_dense *matrix,
                    graft_kir_value first, graft_kir_value end) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value column = graft_kir_is_constant(matrix->column_stride, 1 + matrix->is_complex)
                               ? graft_team_open_each(&solver->team, "i", first, end)
                               : graft_kir_open_range(kir, "j", first, end, 1);
  graft_element x[BULGE];
  for (int i = 0; i < BULGE; i++) x[i] = graft_dense_load(kir, matrix, h->at[i], column);
  graft_element sum = x[0];
  for (int i = 1; i < BULGE; i++) sum = PLUS(sum, TIMES(graft_element_conj(kir, h->v[i]), x[i]));
  sum = graft_element_let(kir, "weight", TIMES(h->tau, graft_element_let(kir, "sum", sum)));
  for (int i = BULGE - 1; i >= 0; i--)
    graft_dense_store(kir, matrix, h->at[i], column, MINUS(x[i], i ? TIMES(h->v[i], sum) : sum));
  graft_kir_close(kir);
}

/* Takes the bulge from column k - 1 to column k. */
static void chase(graft_solver *solver, const graft_dense *t, const graft_dense *z,
                  const graft_sweeps *sweeps, graft_kir_value k,
                  const graft_element_variable *bulge) {
  graft_kir_builder *kir = solver->kir;
  const graft_element zero = graft_element_constant(kir, solver->dtype, 0);
  short_reflection h = {.at = {k, NEXT(k), LET("third", APPLY(min, NEXT(NEXT(k)), sweeps->last))}};
  graft_kir_value is_inside = APPLY(lt, sweeps->first, k);
  graft_kir_open_if(kir, is_inside);
  for (int i = 0; i < BULGE; i++) graft_element_assign(kir, bulge[i], AT(h.at[i], PREVIOUS(k)));
  graft_kir_close(kir);
  graft_kir_open_if(kir, APPLY(eq, h.at[1], h.at[2]));
  graft_element_assign(kir, bulge[2], zero);
  graft_kir_close(kir);

  graft_kir_value tail = NULL;
  for (int i = 1; i < BULGE; i++) {
    const graft_element x = graft_element_read(kir, bulge[i]);
    tail = tail ? graft_rotation_make(solver, tail, x.re).length : x.re;
    if (x.im) tail = graft_rotation_make(solver, tail, x.im).length;
  }
  graft_reflection chosen;
  const graft_element factor =
      graft_reflection_choose(solver, graft_element_read(kir, bulge[0]), tail, &chosen);
  for (int i = 1; i < BULGE; i++)
    h.v[i] = graft_element_let(kir, "v", TIMES(graft_element_read(kir, bulge[i]), factor));

  graft_kir_open_if(kir, is_inside);
  for (int i = 0; i < BULGE; i++)
    graft_dense_store(kir, t, h.at[i], PREVIOUS(k), i ? zero : graft_element_of_real(chosen.beta));
  graft_kir_close(kir);
  h.tau = graft_element_conj(kir, chosen.tau);
  reflect(solver, &h, t, k, solver->columns);

  /* X H is the transpose of H^T X^T. */
  h.tau = chosen.tau;
  for (int i = 1; i < BULGE; i++) h.v[i] = graft_element_conj(kir, h.v[i]);
  graft_dense transposed = graft_dense_transposed(*t);
  reflect(solver, &h, &transposed, INDEX(0),
          LET("end", NEXT(APPLY(min, NEXT(h.at[2]), sweeps->last))));
  if (z) {
    transposed = graft_dense_transposed(*z);
    reflect(solver, &h, &transposed, INDEX(0), solver->rows);
  }
}

static graft_band band_of(graft_solver *solver, const graft_dense *t) {
  graft_kir_builder *kir = solver->kir;
  graft_band band = {*t, *t};
  band.diagonal.row_stride = band.off.row_stride =
      LET("stride", graft_kir_add(kir, t->row_stride, t->column_stride));
  band.off.start = LET("start", graft_dense_offset(kir, t, INDEX(1), NULL));
  return band;
}

graft_status graft_template_schur(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  graft_solver solver = graft_solver_begin(state, "schur");
  const graft_dense t = graft_dense_of_result(state, GRAFT_SPECTRAL_VALUES, solver.team.number);
  graft_dense vectors;
  const graft_dense *z = solver.has_vectors ? &vectors : NULL;
  if (z) {
    vectors = graft_dense_of_result(state, GRAFT_SPECTRAL_VECTORS, solver.team.number);
    graft_solver_set_identity(&solver, z);
  }
  graft_solver_load_operand(&solver, &t);
  reduce_to_hessenberg(&solver, &t, z);

  const graft_band band = band_of(&solver, &t);
  const graft_kir_variable *stalls = graft_kir_mutable(kir, "stalls", INDEX(0));
  const graft_kir_variable *stalled_at = graft_kir_mutable(kir, "stalled_at", INDEX(0));
  const graft_sweeps sweeps = graft_sweeps_open(&solver, &band, 1, 2);
  graft_kir_assign(kir, stalls,
                   graft_kir_select(kir, APPLY(eq, READ(stalled_at), sweeps.last),
                                    NEXT(READ(stalls)), INDEX(1)));
  graft_kir_assign(kir, stalled_at, sweeps.last);
  graft_kir_value is_stalled = graft_kir_compare_zero(
      kir, GRAFT_PRIMITIVE_eq, graft_kir_modulo(kir, READ(stalls), STALLS_BEFORE_ODD_SHIFT));

  graft_element start[BULGE];
  graft_element_variable bulge[BULGE];
  for (int i = 0; i < BULGE; i++)
    bulge[i] = graft_element_mutable(kir, "bulge", graft_element_constant(kir, solver.dtype, 0));
  graft_kir_open_if(kir, APPLY(lt, sweeps.first, sweeps.last));
  start_bulge(&solver, &t, &sweeps, LET("is_stalled", is_stalled), start);
  for (int i = 0; i < BULGE; i++) graft_element_assign(kir, bulge[i], start[i]);
  graft_kir_close(kir);

  graft_kir_value k = graft_kir_open_range(kir, "k", sweeps.first, sweeps.last, 1);
  chase(&solver, &t, z, &sweeps, k, bulge);
  graft_kir_close(kir);
  graft_sweeps_close(&solver, &sweeps);
  return graft_template_launch(state);
}
