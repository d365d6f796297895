/* Golub and Kahan's SVD: a matrix is reduced to a real bidiagonal one, and QR sweeps make that
 * diagonal. U and V are products of reflections and rotations, and so unitary whatever the rank. */
#include "compiler/templates/spectral/solver.h"

enum { LEFT, RIGHT };

static void note_step(graft_solver *solver, const graft_reflection *reflection,
                      const graft_reflections *side, const graft_dense *betas) {
  graft_dense_store(solver->kir, &side->taus, reflection->column, NULL, reflection->tau);
  graft_solver_set(solver, betas, reflection->column, reflection->beta);
}

/* A row is reflected as a column, so the reflections on the right multiply to conj(V). */
static void bidiagonalize(graft_solver *solver, const graft_band *band,
                          graft_reflections *out_sides) {
  graft_kir_builder *kir = solver->kir;
  const int64_t size = solver->column_count;
  const graft_dense a = graft_solver_scratch(solver, solver->dtype, solver->row_count, size + 3);
  const graft_dense work = graft_solver_columns_from(solver, a, solver->columns);
  graft_dense rows =
      graft_solver_scratch(solver, solver->dtype, size, solver->has_vectors ? size : 1);
  if (!solver->has_vectors) rows.column_stride = INDEX(0);
  out_sides[LEFT] = (graft_reflections){a, graft_solver_columns_from(solver, work, INDEX(1)),
                                        solver->rows, .shift = 0};
  out_sides[RIGHT] = (graft_reflections){rows, graft_solver_columns_from(solver, work, INDEX(2)),
                                         solver->columns, .shift = 1};
  graft_solver_load_operand(solver, &a);

  graft_kir_value k = graft_kir_open_range(kir, "k", INDEX(0), solver->columns, 1);
  const graft_reflection left = graft_reflection_make(solver, &a, k, k, solver->rows);
  note_step(solver, &left, &out_sides[LEFT], &band->diagonal);
  graft_reflection_reduce_columns(solver, left, &a);

  graft_kir_open_if(kir, APPLY(lt, NEXT(k), solver->columns));
  graft_kir_value j = graft_kir_open_range(kir, "column", NEXT(k), solver->columns, 1);
  graft_dense_store(kir, &rows, j, k, graft_dense_load(kir, &a, k, j));
  graft_kir_close(kir);
  const graft_reflection right = graft_reflection_make(solver, &rows, k, NEXT(k), solver->columns);
  note_step(solver, &right, &out_sides[RIGHT], &band->off);
  graft_reflection_apply_to_rows(solver, &right, true, &a, right.first, &work);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Sweeps */

#define GET(column, row) graft_solver_get(solver, column, row)
#define SET(column, row, value) graft_solver_set(solver, column, row, value)

static graft_kir_value difference_of_squares(graft_kir_builder *kir, graft_kir_value a,
                                             graft_kir_value b) {
  return MUL(SUB(a, b), ADD(a, b));
}

/* The first element of B^T B less Wilkinson's shift, in a form that close values do not cancel. */
static graft_kir_value shifted_corner(graft_solver *solver, const graft_band *band,
                                      const graft_sweeps *sweeps) {
  graft_kir_builder *kir = solver->kir;
  const graft_dense *d = &band->diagonal, *e = &band->off;
  graft_kir_value before = LET("before", PREVIOUS(sweeps->last));
  graft_kir_value upper = GET(d, before), off = GET(e, before), lower = GET(d, sweeps->last);
  graft_kir_value above =
      LET("above", graft_kir_select(kir, APPLY(lt, sweeps->first, before),
                                    GET(e, APPLY(max, PREVIOUS(before), sweeps->first)),
                                    graft_solver_real(solver, 0)));
  graft_kir_value gap =
      ADD(difference_of_squares(kir, upper, lower), difference_of_squares(kir, above, off));
  graft_kir_value below =
      graft_sweeps_shift_below(solver, MUL(gap, graft_solver_real(solver, 0.5)), MUL(upper, off));
  graft_kir_value top = GET(d, sweeps->first);
  return ADD(SUB(difference_of_squares(kir, top, lower), MUL(off, off)), below);
}

/* Rotations from the right and the left take turns to chase the bulge `y`, which lies beside `x`.
 */
static void sweep_with_shift(graft_solver *solver, const graft_band *band,
                             const graft_sweeps *sweeps, const graft_rotated *rotated) {
  graft_kir_builder *kir = solver->kir;
  const graft_dense *d = &band->diagonal, *e = &band->off;
  const graft_kir_variable *x = graft_kir_mutable(kir, "x", shifted_corner(solver, band, sweeps));
  graft_kir_value top = GET(d, sweeps->first);
  const graft_kir_variable *y = graft_kir_mutable(kir, "y", MUL(top, GET(e, sweeps->first)));

  graft_kir_value k = graft_kir_open_range(kir, "k", sweeps->first, sweeps->last, 1);
  const graft_rotation r = graft_rotation_make(solver, READ(x), READ(y));
  graft_rotated_note(solver, &rotated[RIGHT], k, r);
  graft_kir_open_if(kir, APPLY(lt, sweeps->first, k));
  SET(e, PREVIOUS(k), r.length);
  graft_kir_close(kir);
  graft_kir_value upper = GET(d, k), off = GET(e, k), lower = GET(d, NEXT(k)),
                  next = GET(e, NEXT(k));
  const graft_rotation l =
      graft_rotation_make(solver, ADD(MUL(r.cosine, upper), MUL(r.sine, off)), MUL(r.sine, lower));
  graft_rotated_note(solver, &rotated[LEFT], k, l);
  off = LET("off", SUB(MUL(r.cosine, off), MUL(r.sine, upper)));
  lower = LET("lower", MUL(r.cosine, lower));
  SET(d, k, l.length);
  SET(d, NEXT(k), SUB(MUL(l.cosine, lower), MUL(l.sine, off)));
  SET(e, NEXT(k), MUL(l.cosine, next));
  graft_kir_assign(kir, x, ADD(MUL(l.cosine, off), MUL(l.sine, lower)));
  graft_kir_assign(kir, y, MUL(l.sine, next));
  graft_kir_close(kir);
  SET(e, PREVIOUS(sweeps->last), READ(x));
}

/* Demmel and Kahan's sweep, which has no subtraction. It passes a 0 on the diagonal, at which a
 * shifted one would stop, and takes it to the bottom. */
static void sweep_without_shift(graft_solver *solver, const graft_band *band,
                                const graft_sweeps *sweeps, const graft_rotated *rotated) {
  graft_kir_builder *kir = solver->kir;
  const graft_dense *d = &band->diagonal, *e = &band->off;
  const graft_kir_variable *x = graft_kir_mutable(kir, "x", GET(d, sweeps->first));
  const graft_kir_variable *cosine = graft_kir_mutable(kir, "cosine", graft_solver_real(solver, 1));
  const graft_kir_variable *sine = graft_kir_mutable(kir, "sine", graft_solver_real(solver, 0));

  graft_kir_value k = graft_kir_open_range(kir, "k", sweeps->first, sweeps->last, 1);
  const graft_rotation r = graft_rotation_make(solver, READ(x), GET(e, k));
  graft_rotated_note(solver, &rotated[RIGHT], k, r);
  graft_kir_open_if(kir, APPLY(lt, sweeps->first, k));
  SET(e, PREVIOUS(k), MUL(READ(sine), r.length));
  graft_kir_close(kir);
  graft_kir_value lower = GET(d, NEXT(k));
  const graft_rotation l =
      graft_rotation_make(solver, MUL(READ(cosine), r.length), MUL(r.sine, lower));
  graft_rotated_note(solver, &rotated[LEFT], k, l);
  SET(d, k, l.length);
  graft_kir_assign(kir, x, MUL(r.cosine, lower));
  graft_kir_assign(kir, cosine, l.cosine);
  graft_kir_assign(kir, sine, l.sine);
  graft_kir_close(kir);
  SET(d, sweeps->last, MUL(READ(x), READ(cosine)));
  SET(e, PREVIOUS(sweeps->last), MUL(READ(x), READ(sine)));
}

static void sweep(graft_solver *solver, const graft_band *band, const graft_sweeps *sweeps,
                  const graft_rotated *rotated) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value corner = ABS(GET(&band->diagonal, sweeps->last));
  const graft_kir_variable *least = graft_kir_mutable(kir, "least", corner);
  const graft_kir_variable *most = graft_kir_mutable(kir, "most", corner);
  graft_kir_value k = graft_kir_open_range(kir, "k", sweeps->first, sweeps->last, 1);
  graft_kir_value size = ABS(GET(&band->diagonal, k));
  graft_kir_assign(kir, least, APPLY(min, READ(least), size));
  graft_kir_assign(kir, most, APPLY(max, READ(most), ADD(size, ABS(GET(&band->off, k)))));
  graft_kir_close(kir);

  graft_kir_value limit = MUL(READ(most), graft_solver_real(solver, solver->epsilon));
  graft_kir_value is_singular = LET("is_singular", APPLY(le, READ(least), limit));
  graft_kir_open_if(kir, is_singular);
  sweep_without_shift(solver, band, sweeps, rotated);
  graft_kir_close(kir);
  graft_kir_open_unless(kir, is_singular);
  sweep_with_shift(solver, band, sweeps, rotated);
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Results */

/* The magnitudes go to `off`, which has done its work, and the signs to U. */
static void store_sorted(graft_solver *solver, const graft_band *band,
                         const graft_reflections *sides, const graft_rotated *rotated) {
  graft_kir_builder *kir = solver->kir;
  graft_template *state = solver->state;
  const graft_team *team = &solver->team;
  graft_kir_value k = graft_kir_open_range(kir, "k", INDEX(0), solver->columns, 1);
  SET(&band->off, k, ABS(GET(&band->diagonal, k)));
  graft_kir_close(kir);

  const graft_dense values = graft_dense_of_result(state, GRAFT_SPECTRAL_VALUES, team->number);
  const graft_node *u =
      graft_node_result(state->op, solver->has_vectors ? GRAFT_SPECTRAL_VECTORS : 0);
  k = graft_kir_open_range(kir, "k", INDEX(0),
                           graft_template_size(state, "count", u->shape.sizes[1]), 1);
  const graft_kir_variable *rank = graft_kir_mutable(kir, "place", k);
  const graft_kir_variable *sign = graft_kir_mutable(kir, "sign", graft_solver_real(solver, 1));
  graft_kir_open_if(kir, APPLY(lt, k, solver->columns));
  graft_kir_assign(kir, rank, graft_solver_rank(solver, &band->off, k, true));
  graft_kir_assign(kir, sign, APPLY(copysign, READ(sign), GET(&band->diagonal, k)));
  SET(&values, READ(rank), GET(&band->off, k));
  if (!solver->has_vectors) return;

  const graft_dense right = graft_dense_transposed(
      graft_dense_of_result(state, GRAFT_SPECTRAL_RIGHT_VECTORS, team->number));
  graft_reflections_transform(solver, &sides[RIGHT], &rotated[RIGHT].square, k, NULL, &right,
                              READ(rank));
  graft_kir_close(kir);
  const graft_dense left = graft_dense_of_result(state, GRAFT_SPECTRAL_VECTORS, team->number);
  graft_reflections_transform(solver, &sides[LEFT], &rotated[LEFT].square, k, READ(sign), &left,
                              READ(rank));
}

graft_status graft_template_svd(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  graft_solver solver = graft_solver_begin(state, "svd");
  graft_rotated rotated[2] = {0};
  graft_reflections sides[2];
  const graft_band band = graft_band_create(&solver, 2, rotated);
  bidiagonalize(&solver, &band, sides);

  /* A rotation's own rounding leaves about an epsilon beside the diagonal. */
  const graft_sweeps sweeps = graft_sweeps_open(&solver, &band, 1.5, 1);
  graft_kir_open_if(kir, APPLY(lt, sweeps.first, sweeps.last));
  sweep(&solver, &band, &sweeps, rotated);
  graft_kir_close(kir);
  graft_rotated_apply(&solver, &rotated[LEFT], &sweeps);
  graft_rotated_apply(&solver, &rotated[RIGHT], &sweeps);
  graft_sweeps_close(&solver, &sweeps);

  store_sorted(&solver, &band, sides, rotated);
  return graft_template_launch(state);
}
