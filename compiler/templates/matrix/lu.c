/* Right-looking LU with partial pivoting, in strips, and the permutation that its pivots stand for.
 *
 * Every element takes its updates in the same order, and multipliers are true quotients. So equal
 * rows cancel exactly, and show as a zero pivot. */
#include "compiler/templates/matrix/factor.h"

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

static void exchange_rows(graft_factoring *work, graft_kir_value first, graft_kir_value second) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value column =
      graft_team_open_outer(&work->team, "column", graft_kir_number(kir, 0), work->columns);
  const graft_element upper = graft_dense_load(kir, &work->a, first, column);
  const graft_element lower = graft_dense_load(kir, &work->a, second, column);
  graft_dense_store(kir, &work->a, first, column, lower);
  graft_dense_store(kir, &work->a, second, column, upper);
  graft_kir_close(kir);
  graft_team_sync(&work->team);
}

/* A column of zeros is left as it is. */
static void factor_column(graft_factoring *work, const graft_dense *pivots, graft_kir_value j) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value row = graft_team_find_largest(&work->team, &work->a, j, j, work->rows).row;
  graft_team_open_leader(&work->team);
  graft_kir_value number = graft_kir_convert(kir, graft_kir_plus(kir, row, 1), GRAFT_DTYPE_INT32);
  graft_dense_store(kir, pivots, j, NULL, graft_element_of_real(number));
  graft_kir_close(kir);
  exchange_rows(work, j, row);

  const graft_element pivot = graft_dense_load(kir, &work->a, j, j);
  graft_kir_value is_zero = graft_kir_let(kir, "is_zero", graft_element_is_zero(kir, pivot));
  graft_factoring_note_failure(work, is_zero, j);
  graft_kir_open_unless(kir, is_zero);
  graft_factoring_divide(work, (graft_range){graft_kir_plus(kir, j, 1), work->rows}, j, pivot);
  graft_kir_close(kir);
  graft_team_sync(&work->team);
}

/* The strip's rows of U, to the right of it. */
static void solve_rows(graft_factoring *work, graft_range strip) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value column = graft_team_open_outer(&work->team, "column", strip.end, work->columns);
  graft_kir_value row =
      graft_kir_open_range(kir, "row", graft_kir_plus(kir, strip.first, 1), strip.end, 1);
  const graft_element_variable sum =
      graft_element_mutable(kir, "sum", graft_dense_load(kir, &work->a, row, column));
  graft_kir_value k = graft_kir_open_range(kir, "k", strip.first, row, 1);
  const graft_element left = graft_dense_load(kir, &work->a, row, k);
  const graft_element right = graft_element_neg(kir, graft_dense_load(kir, &work->a, k, column));
  graft_element_assign(kir, sum,
                       graft_element_multiply_add(kir, left, right, graft_element_read(kir, sum)));
  graft_kir_close(kir);
  graft_dense_store(kir, &work->a, row, column, graft_element_read(kir, sum));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_team_sync(&work->team);
}

static void eliminate(graft_factoring *work, graft_range depth, graft_kir_value end) {
  graft_factoring_update(work, &(graft_update){.rows = {depth.end, work->rows},
                                               .columns = {depth.end, end},
                                               .depth = depth,
                                               .right = work->a});
}

graft_status graft_template_lu(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  graft_factoring work = graft_factoring_begin(state, "lu");
  const graft_dense pivots = graft_dense_of_result(state, 1, work.team.number);
  const graft_range strip =
      graft_factoring_open_strips(&work, graft_kir_least(kir, work.rows, work.columns));
  graft_kir_value j = graft_kir_open_range(kir, "j", strip.first, strip.end, 1);
  factor_column(&work, &pivots, j);
  eliminate(&work, (graft_range){j, graft_kir_plus(kir, j, 1)}, strip.end);
  graft_kir_close(kir);
  solve_rows(&work, strip);
  eliminate(&work, strip, work.columns);
  graft_kir_close(kir);
  return graft_factoring_end(&work);
}

/* ------------------------------------------------------------------------ Permutations */

/* The row, from 0, with which row `step` is exchanged. */
static graft_kir_value load_partner(graft_kir_builder *kir, const graft_dense *pivots,
                                    graft_kir_value step, graft_kir_value rows) {
  graft_kir_value pivot =
      graft_kir_convert(kir, graft_dense_load(kir, pivots, step, NULL).re, step->type.dtype);
  graft_kir_value is_valid = graft_kir_and(
      kir, graft_kir_less(kir, graft_kir_number(kir, 0), pivot), APPLY(le, pivot, rows));
  return graft_kir_let(kir, "partner",
                       graft_kir_select(kir, is_valid, graft_kir_plus(kir, pivot, -1), step));
}

static void store_row(graft_kir_builder *kir, const graft_dense *order, graft_kir_value place,
                      graft_kir_value row) {
  graft_dense_store(kir, order, place, NULL,
                    graft_element_of_real(graft_kir_convert(kir, row, GRAFT_DTYPE_INT64)));
}

/* One lane makes all exchanges of a matrix. */
static void exchange_in_turn(graft_template *state, int64_t batch, int64_t count, int64_t size) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value number = graft_template_begin_tasks(state, "permutation", batch, size);
  const graft_dense pivots = graft_dense_of_operand(state, 0, number);
  const graft_dense order = graft_dense_of_result(state, 0, number);
  graft_kir_value rows = graft_template_size(state, "rows", size), zero = graft_kir_number(kir, 0);
  graft_kir_value row = graft_kir_open_range(kir, "row", zero, rows, 1);
  store_row(kir, &order, row, row);
  graft_kir_close(kir);
  graft_kir_value step =
      graft_kir_open_range(kir, "step", zero, graft_template_size(state, "steps", count), 1);
  graft_kir_value partner = load_partner(kir, &pivots, step, rows);
  graft_kir_value ours = graft_dense_load(kir, &order, step, NULL).re;
  store_row(kir, &order, step, graft_dense_load(kir, &order, partner, NULL).re);
  store_row(kir, &order, partner, ours);
}

/* Each lane follows one place back through the exchanges. */
static void trace_back(graft_template *state, int64_t batch, int64_t count, int64_t size) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value task = graft_template_begin_tasks(state, "permutation", batch * size, count);
  graft_kir_value rows = graft_template_size(state, "rows", size);
  graft_kir_value number = graft_kir_let(kir, "number", graft_kir_div(kir, task, rows));
  graft_kir_value place = graft_kir_let(kir, "place", graft_kir_rem(kir, task, rows));
  const graft_dense pivots = graft_dense_of_operand(state, 0, number);
  const graft_dense order = graft_dense_of_result(state, 0, number);
  const graft_kir_variable *traced = graft_kir_mutable(kir, "row", place);
  graft_kir_value row = graft_kir_read(kir, traced);
  graft_kir_value step = graft_kir_counter(kir, "step", rows->type.dtype);
  graft_kir_open_for(kir, step, graft_template_size(state, "last_step", count - 1),
                     APPLY(le, graft_kir_number(kir, 0), step), graft_kir_plus(kir, step, -1));
  graft_kir_value partner = load_partner(kir, &pivots, step, rows);
  graft_kir_assign(kir, traced,
                   graft_kir_select(kir, APPLY(eq, row, step), partner,
                                    graft_kir_select(kir, APPLY(eq, row, partner), step, row)));
  graft_kir_close(kir);
  store_row(kir, &order, place, row);
}

graft_status graft_template_permutation(graft_template *state) {
  const int64_t *sizes = state->op->operands[0]->shape.sizes;
  (state->target->lanes == 1 ? exchange_in_turn : trace_back)(state, sizes[0], sizes[1],
                                                              state->op->shape.sizes[1]);
  return graft_template_launch(state);
}
