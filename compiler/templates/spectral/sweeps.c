/* The loop of QR sweeps, and the Givens rotations that they are made of. */
#include "compiler/templates/spectral/solver.h"

/* LAPACK's limit. A row takes about two. */
enum { MAX_SWEEPS_PER_ROW = 30, SPARE_SWEEPS = 300 };

/* ------------------------------------------------------------------------ The loop */

static void deflate(graft_solver *solver, const graft_band *band, double tolerance,
                    graft_kir_value last) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_value k = graft_kir_open_range(kir, "k", INDEX(0), last, 1);
  const graft_element above = graft_dense_load(kir, &band->diagonal, k, NULL);
  const graft_element below = graft_dense_load(kir, &band->diagonal, NEXT(k), NULL);
  const graft_element off = graft_dense_load(kir, &band->off, k, NULL);
  graft_kir_value scale = ADD(graft_element_abs1(kir, above), graft_element_abs1(kir, below));
  /* The floor keeps a sweep's bulge from underflowing on its way down. */
  graft_kir_value limit = ADD(MUL(scale, graft_solver_real(solver, tolerance * solver->epsilon)),
                              graft_solver_real(solver, solver->epsilon * solver->epsilon));
  graft_kir_open_if(kir, APPLY(le, graft_element_abs1(kir, off), limit));
  graft_solver_set(solver, &band->off, k, graft_solver_real(solver, 0));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static void find_block(graft_solver *solver, const graft_band *band, int64_t settled_size,
                       const graft_kir_variable *first, const graft_kir_variable *last) {
  graft_kir_builder *kir = solver->kir;
  const graft_kir_variable *low = graft_kir_mutable(kir, "low", READ(last));
  const graft_kir_variable *high = graft_kir_mutable(kir, "high", READ(last));
  graft_kir_value is_large =
      APPLY(le, INDEX(settled_size), graft_kir_sub(kir, READ(high), READ(low)));
  graft_kir_open_while(kir, APPLY(lt, INDEX(0), READ(low)));
  graft_kir_value above = LET("above", PREVIOUS(READ(low)));
  graft_kir_open_if(kir,
                    graft_element_is_zero(kir, graft_dense_load(kir, &band->off, above, NULL)));
  graft_kir_open_if(kir, is_large);
  graft_kir_break(kir);
  graft_kir_close(kir);
  graft_kir_assign(kir, high, above);
  graft_kir_close(kir);
  graft_kir_assign(kir, low, above);
  graft_kir_close(kir);
  graft_kir_assign(kir, first, READ(low));
  graft_kir_assign(kir, last, graft_kir_select(kir, is_large, READ(high), INDEX(0)));
}

graft_sweeps graft_sweeps_open(graft_solver *solver, const graft_band *band, double tolerance,
                               int64_t settled_size) {
  graft_kir_builder *kir = solver->kir;
  const graft_kir_variable *first = graft_kir_mutable(kir, "first", INDEX(0));
  const graft_kir_variable *last = graft_kir_mutable(kir, "last", PREVIOUS(solver->columns));
  graft_kir_value most = graft_template_size(
      solver->state, "most_sweeps", MAX_SWEEPS_PER_ROW * solver->column_count + SPARE_SWEEPS);
  graft_kir_value sweep = graft_kir_counter(kir, "sweep", solver->state->index_dtype);
  graft_kir_value goes_on =
      graft_kir_and(kir, APPLY(lt, sweep, most), APPLY(lt, INDEX(0), READ(last)));
  graft_kir_open_for(kir, sweep, INDEX(0), goes_on, NEXT(sweep));
  deflate(solver, band, tolerance, READ(last));
  find_block(solver, band, settled_size, first, last);
  return (graft_sweeps){READ(first), READ(last)};
}

void graft_sweeps_close(graft_solver *solver, const graft_sweeps *sweeps) {
  graft_kir_builder *kir = solver->kir;
  graft_kir_close(kir);
  const graft_dense info =
      graft_dense_of_result(solver->state, GRAFT_SPECTRAL_INFO, solver->team.number);
  graft_solver_set(solver, &info, NULL, graft_kir_convert(kir, sweeps->last, GRAFT_DTYPE_INT32));
}

graft_kir_value graft_sweeps_shift_below(graft_solver *solver, graft_kir_value half_gap,
                                         graft_kir_value off) {
  graft_kir_builder *kir = solver->kir;
  half_gap = LET("half_gap", half_gap);
  off = LET("off", off);
  graft_kir_value radius = graft_rotation_make(solver, half_gap, off).length;
  graft_kir_value far = LET("far", ADD(half_gap, APPLY(copysign, radius, half_gap)));
  graft_kir_value shift = MUL(off, graft_real_divide(solver->state, off, far));
  graft_kir_value is_flat = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, far);
  return LET("shift", graft_kir_select(kir, is_flat, far, shift));
}

/* ------------------------------------------------------------------------ Rotations */

graft_rotation graft_rotation_make(graft_solver *solver, graft_kir_value x, graft_kir_value y) {
  graft_kir_builder *kir = solver->kir;
  const bool is_double = solver->real_dtype == GRAFT_DTYPE_FLOAT64;
  const double small = is_double ? 0x1p-800 : 0x1p-80, boost = is_double ? 0x1p700 : 0x1p90;
  const graft_kir_variable *a = graft_kir_mutable(kir, "a", x), *b = graft_kir_mutable(kir, "b", y);
  const graft_kir_variable *scale = graft_kir_mutable(kir, "scale", graft_solver_real(solver, 1));
  graft_kir_value squares = ADD(MUL(READ(a), READ(a)), MUL(READ(b), READ(b)));

  /* Squares that underflow are taken again, scaled up. (0, 0) gets the rotation of (1, 0). */
  graft_kir_open_if(kir, APPLY(lt, squares, graft_solver_real(solver, small)));
  graft_kir_assign(kir, a, MUL(READ(a), graft_solver_real(solver, boost)));
  graft_kir_assign(kir, b, MUL(READ(b), graft_solver_real(solver, boost)));
  graft_kir_assign(kir, scale, graft_solver_real(solver, 1 / boost));
  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, squares));
  graft_kir_assign(kir, a, graft_solver_real(solver, 1));
  graft_kir_assign(kir, scale, graft_solver_real(solver, 0));
  graft_kir_close(kir);
  graft_kir_close(kir);

  graft_kir_value length = LET("length", graft_real_sqrt(solver->state, LET("squares", squares)));
  graft_rotation rotation;
  rotation.cosine = LET("cosine", graft_real_divide(solver->state, READ(a), length));
  rotation.sine = LET("sine", graft_real_divide(solver->state, READ(b), length));
  rotation.length = LET("length", MUL(length, READ(scale)));
  return rotation;
}

graft_band graft_band_create(graft_solver *solver, int32_t count, graft_rotated *out_rotated) {
  graft_kir_builder *kir = solver->kir;
  if (!solver->has_vectors) count = 0;
  const int64_t size = solver->column_count;
  graft_dense rest = graft_solver_scratch(solver, solver->real_dtype, size, 2 + count * (size + 2));
  const graft_band band = {rest, graft_solver_columns_from(solver, rest, INDEX(1))};
  for (int32_t i = 0; i < count; i++) {
    out_rotated[i].square = graft_solver_columns_from(solver, rest, INDEX(2));
    rest = graft_solver_columns_from(solver, out_rotated[i].square, solver->columns);
    out_rotated[i].log = rest;
    graft_solver_set_identity(solver, &out_rotated[i].square);
  }
  /* A sweep scales the element of `off` that follows its block, which the last block needs too. */
  graft_solver_set(solver, &band.off, PREVIOUS(solver->columns), graft_solver_real(solver, 0));
  return band;
}

void graft_rotated_note(graft_solver *solver, const graft_rotated *rotated, graft_kir_value column,
                        graft_rotation rotation) {
  if (!solver->has_vectors) return;
  graft_kir_builder *kir = solver->kir;
  /* Square roots near 1 round more often down than up, and the vectors' norms would drift. One step
   * of Newton's method takes that out. */
  graft_kir_value one = graft_solver_real(solver, 1);
  graft_kir_value larger = LET("larger", APPLY(max, ABS(rotation.cosine), ABS(rotation.sine)));
  graft_kir_value smaller = LET("smaller", APPLY(min, ABS(rotation.cosine), ABS(rotation.sine)));
  graft_kir_value lack = SUB(MUL(SUB(one, larger), ADD(one, larger)), MUL(smaller, smaller));
  graft_kir_value step = LET("step", MUL(lack, graft_solver_real(solver, 0.5)));
  const graft_kir_value parts[] = {rotation.cosine, rotation.sine};
  for (int i = 0; i < 2; i++)
    graft_dense_store(kir, &rotated->log, column, INDEX(i),
                      graft_element_of_real(ADD(parts[i], MUL(parts[i], step))));
}

void graft_rotated_apply(graft_solver *solver, const graft_rotated *rotated,
                         const graft_sweeps *sweeps) {
  if (!solver->has_vectors) return;
  graft_kir_builder *kir = solver->kir;
  const graft_dense *square = &rotated->square;
  graft_kir_value k = graft_kir_open_range(kir, "k", sweeps->first, sweeps->last, 1);
  graft_kir_value cosine = graft_solver_get(solver, &rotated->log, k);
  graft_kir_value sine = graft_dense_load(kir, &rotated->log, k, INDEX(1)).re;
  graft_kir_value row = graft_team_open_each(&solver->team, "row", INDEX(0), solver->columns);
  graft_kir_value x = graft_dense_load(kir, square, row, k).re;
  graft_kir_value y = graft_dense_load(kir, square, row, NEXT(k)).re;
  graft_kir_value left = graft_kir_multiply_add(kir, cosine, x, MUL(sine, y));
  graft_kir_value right = graft_kir_multiply_add(kir, cosine, y, MUL(APPLY(neg, sine, NULL), x));
  graft_dense_store(kir, square, row, k, graft_element_of_real(left));
  graft_dense_store(kir, square, row, NEXT(k), graft_element_of_real(right));
  graft_kir_close(kir);
  graft_kir_close(kir);
}
