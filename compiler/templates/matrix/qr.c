/* Householder QR, a column at a time, with LAPACK's signs. */
#include <float.h>

#include "compiler/templates/matrix/factor.h"

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

enum { COLUMN_LANES = 8 }; /* In a group, so many share a column, and read a whole sector. */

/* Turns column j into its diagonal element of R and its reflector, and returns tau. A column whose
 * norm is subnormal counts as zeros, since a reflector made of it would not be orthogonal. */
static graft_element make_reflector(graft_factoring *work, graft_kir_value j) {
  graft_template *state = work->team.state;
  graft_kir_builder *kir = state->kir;
  const graft_dtype dtype = graft_dtype_real(state->op->dtype);
  const graft_range below = {graft_kir_plus(kir, j, 1), work->rows};
  const graft_element alpha = graft_dense_load(kir, &work->a, j, j);
  graft_kir_value rest = graft_team_norm(&work->team, &work->a, j, below.first, below.end);
  if (alpha.im) rest = graft_kir_let(kir, "rest", APPLY(hypot, rest, alpha.im));
  graft_kir_value norm = graft_kir_let(kir, "norm", APPLY(hypot, alpha.re, rest));
  graft_kir_value least =
      graft_real_constant(state, dtype, dtype == GRAFT_DTYPE_FLOAT32 ? FLT_MIN : DBL_MIN);
  graft_kir_value is_done =
      graft_kir_let(kir, "is_done",
                    APPLY(bit_or, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, rest),
                          graft_kir_less(kir, norm, least)));

  graft_kir_value reflected = APPLY(neg, APPLY(copysign, norm, alpha.re), NULL);
  const graft_element beta = graft_element_of_real(
      graft_kir_let(kir, "beta", graft_kir_select(kir, is_done, alpha.re, reflected)));
  const graft_element gap = graft_element_let(kir, "gap", graft_element_sub(kir, alpha, beta));
  const graft_element tau = graft_element_divide(state, graft_element_neg(kir, gap), beta);
  graft_team_open_leader(&work->team);
  graft_dense_store(kir, &work->a, j, j, beta);
  graft_kir_close(kir);
  graft_kir_open_unless(kir, is_done);
  graft_factoring_divide(work, below, j, gap);
  graft_kir_close(kir);
  graft_team_sync(&work->team);
  const graft_element zero = graft_element_constant(kir, state->op->dtype, 0);
  return graft_element_let(kir, "tau", graft_element_select(kir, is_done, zero, tau));
}

/* The sum of each COLUMN_LANES adjacent lanes. `own` is those lanes. */
static graft_kir_value sum_in_column(graft_team *all, const graft_team *own,
                                     graft_kir_value value) {
  graft_kir_builder *kir = all->kir;
  const graft_kir_variable *parts =
      graft_kir_kernel_array(kir, GRAFT_KIR_WORKGROUP, "parts", value->type.dtype, 1);
  graft_kir_store(kir, parts, all->lane, value);
  graft_team_sync(all);
  const graft_kir_variable *sum =
      graft_kir_mutable(kir, "sum", graft_kir_constant(kir, value->type.dtype, 0));
  graft_kir_value first = graft_kir_sub(kir, all->lane, own->lane);
  graft_kir_value lane =
      graft_kir_open_range(kir, "lane", first, graft_kir_add(kir, first, own->lane_count), 1);
  graft_kir_assign(kir, sum,
                   APPLY(add, graft_kir_read(kir, sum), graft_kir_load(kir, parts, lane)));
  graft_kir_close(kir);
  return graft_kir_read(kir, sum);
}

/* Applies the adjoint of reflector j to rows j up to `end` of a column, with the lanes of `own`. */
static void reflect_column(graft_factoring *work, graft_team *own, graft_kir_value j,
                           graft_element tau, graft_kir_value column, graft_kir_value end) {
  graft_kir_builder *kir = own->kir;
  graft_kir_value first = graft_kir_plus(kir, j, 1);
  const graft_element head = graft_dense_load(kir, &work->a, j, column);
  graft_element total = graft_team_project(own, &work->a, j, &work->a, column, first, end);
  if (own->lane) total.re = sum_in_column(&work->team, own, total.re);
  if (own->lane && total.im) total.im = sum_in_column(&work->team, own, total.im);
  total = graft_element_let(kir, "total", graft_element_add(kir, head, total));
  const graft_element factor = graft_element_neg(kir, graft_element_conj(kir, tau));
  const graft_element step = graft_element_let(kir, "step", graft_element_mul(kir, factor, total));

  graft_team_open_leader(own);
  graft_kir_open_if(kir, graft_kir_less(kir, j, end));
  graft_dense_store(kir, &work->a, j, column, graft_element_add(kir, head, step));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_value row = graft_team_open_each(own, "row", first, end);
  const graft_element v = graft_dense_load(kir, &work->a, row, j);
  const graft_element x = graft_dense_load(kir, &work->a, row, column);
  graft_dense_store(kir, &work->a, row, column, graft_element_multiply_add(kir, v, step, x));
  graft_kir_close(kir);
}

static void reflect_rest(graft_factoring *work, graft_kir_value j, graft_element tau) {
  graft_kir_builder *kir = work->team.kir;
  graft_team own = work->team;
  graft_kir_value next = graft_kir_plus(kir, j, 1);
  if (!own.lane) {
    graft_kir_value column = graft_kir_open_range(kir, "column", next, work->columns, 1);
    reflect_column(work, &own, j, tau, column, work->rows);
    graft_kir_close(kir);
    return;
  }
  own.lane_count = graft_kir_least(kir, graft_kir_number(kir, COLUMN_LANES), own.lane_count);
  own.lane = graft_kir_let(kir, "column_lane", graft_kir_rem(kir, own.lane, own.lane_count));
  graft_kir_value first = graft_kir_counter(kir, "first_column", j->type.dtype);
  graft_kir_value at_once = graft_kir_div(kir, work->team.lane_count, own.lane_count);
  graft_kir_open_for(kir, first, next, graft_kir_less(kir, first, work->columns),
                     graft_kir_add(kir, first, at_once));
  /* Spare lanes get no rows of the reflector's own column, which nothing writes now. */
  graft_kir_value column =
      graft_kir_add(kir, first, graft_kir_div(kir, work->team.lane, own.lane_count));
  graft_kir_value is_active =
      graft_kir_let(kir, "is_active", graft_kir_less(kir, column, work->columns));
  column = graft_kir_let(kir, "column", graft_kir_select(kir, is_active, column, j));
  reflect_column(work, &own, j, tau, column, graft_kir_select(kir, is_active, work->rows, j));
  graft_team_sync(&work->team);
  graft_kir_close(kir);
}

graft_status graft_template_geqrf(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  graft_factoring work = graft_factoring_begin(state, "geqrf");
  const graft_dense taus = graft_dense_of_result(state, 1, work.team.number);
  graft_kir_value j = graft_kir_open_range(kir, "j", graft_kir_number(kir, 0),
                                           graft_kir_least(kir, work.rows, work.columns), 1);
  const graft_element tau = make_reflector(&work, j);
  graft_team_open_leader(&work.team);
  graft_dense_store(kir, &taus, j, NULL, tau);
  graft_kir_close(kir);
  reflect_rest(&work, j, tau);
  return graft_template_launch(state);
}
