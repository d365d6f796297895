#include "compiler/templates/matrix/team.h"

#include <math.h>

#define READ(variable) graft_kir_read(kir, variable)
#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

bool graft_team_exists(const graft_target *target) {
  return target->lanes == 1 || *target->dialect->global_barrier;
}

graft_team graft_team_begin_single(graft_template *state, const char *name, int64_t count,
                                   int64_t work) {
  return (graft_team){.state = state,
                      .kir = state->kir,
                      .number = graft_template_begin_tasks(state, name, count, work)};
}

graft_team graft_team_begin(graft_template *state, const char *name, int64_t count, int64_t work) {
  if (state->target->lanes == 1) return graft_team_begin_single(state, name, count, work);
  graft_kir_builder *kir = state->kir;
  graft_team team = {.state = state, .kir = kir};
  team.number = graft_template_begin_groups(state, name, count);
  team.lane = graft_kir_let(kir, "lane", graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX));
  team.lane_count = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  return team;
}

graft_kir_value graft_team_open_outer(graft_team *team, const char *name, graft_kir_value first,
                                      graft_kir_value end) {
  graft_kir_builder *kir = team->kir;
  graft_kir_value at = graft_kir_counter(kir, name, first->type.dtype);
  if (team->lane) first = graft_kir_add(kir, first, team->lane);
  graft_kir_value step = team->lane ? team->lane_count : graft_kir_number(kir, 1);
  team->loop = graft_kir_open_for(kir, at, first, graft_kir_less(kir, at, end),
                                  graft_kir_add(kir, at, step));
  return at;
}

graft_kir_value graft_team_open_each(graft_team *team, const char *name, graft_kir_value first,
                                     graft_kir_value end) {
  graft_kir_value at = graft_team_open_outer(team, name, first, end);
  if (team->state->target->lanes == 1) team->loop->vectorization = GRAFT_KIR_VECTOR;
  return at;
}

void graft_team_open_leader(graft_team *team) {
  graft_kir_builder *kir = team->kir;
  if (team->lane)
    graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, team->lane));
  else
    graft_kir_open_block(kir);
}

void graft_team_sync(graft_team *team) {
  if (team->lane) graft_kir_global_barrier(team->kir);
}

/* ------------------------------------------------------------------------ Sums */

/* The rounding errors of like terms add up, as in a constant column. So each run of terms is summed
 * from zero, and the runs with Kahan's compensation. A vector loop divides its run further. */
enum { LANE_RUN = 32, VECTOR_RUN = 256 };

typedef struct long_sum {
  const graft_kir_variable *run, *total, *excess;
} long_sum;

/* Opens a loop like graft_team_open_each, for `count` real sums of each lane. */
static graft_kir_value open_sums(graft_team *team, graft_dtype dtype, graft_kir_value first,
                                 graft_kir_value end, int32_t count, long_sum *out_sums) {
  graft_kir_builder *kir = team->kir;
  graft_kir_value zero = graft_kir_constant(kir, dtype, 0);
  for (int32_t i = 0; i < count; i++) {
    out_sums[i].total = graft_kir_mutable(kir, "total", zero);
    out_sums[i].excess = graft_kir_mutable(kir, "excess", zero);
  }
  graft_kir_value step =
      team->lane ? graft_kir_times(kir, team->lane_count, LANE_RUN)
                 : graft_kir_number(kir, team->state->target->lanes == 1 ? VECTOR_RUN : LANE_RUN);
  graft_kir_value start = graft_kir_counter(kir, "run_start", first->type.dtype);
  graft_kir_value next = graft_kir_add(kir, start, step);
  graft_kir_open_for(kir, start, first, graft_kir_less(kir, start, end), next);
  for (int32_t i = 0; i < count; i++) out_sums[i].run = graft_kir_mutable(kir, "sum", zero);
  return graft_team_open_each(team, "row", start,
                              graft_kir_let(kir, "run_end", graft_kir_least(kir, next, end)));
}

/* Adds a term to each sum, and closes the loop. */
static void close_sums(graft_team *team, const long_sum *sums, int32_t count,
                       const graft_kir_value *terms) {
  graft_kir_builder *kir = team->kir;
  for (int32_t i = 0; i < count; i++) {
    if (team->loop->vectorization == GRAFT_KIR_VECTOR)
      graft_kir_add_reduction(kir, team->loop, sums[i].run, GRAFT_PRIMITIVE_add);
    graft_kir_assign(kir, sums[i].run, APPLY(add, READ(sums[i].run), terms[i]));
  }
  graft_kir_close(kir);
  const graft_dtype dtype = terms[0]->type.dtype;
  for (const long_sum *sum = sums; sum < sums + count; sum++) {
    graft_kir_value term =
        graft_kir_let(kir, "term", APPLY(sub, READ(sum->run), READ(sum->excess)));
    graft_kir_value total = graft_kir_let(kir, "next_total", APPLY(add, READ(sum->total), term));
    graft_kir_value is_finite = graft_kir_less(kir, APPLY(abs, total, NULL),
                                               graft_real_constant(team->state, dtype, INFINITY));
    graft_kir_value excess = APPLY(sub, APPLY(sub, total, READ(sum->total)), term);
    graft_kir_assign(kir, sum->excess,
                     graft_kir_select(kir, is_finite, excess, graft_kir_constant(kir, dtype, 0)));
    graft_kir_assign(kir, sum->total, total);
  }
  graft_kir_close(kir);
}

graft_element graft_team_project(graft_team *team, const graft_dense *vectors,
                                 graft_kir_value vector, const graft_dense *matrix,
                                 graft_kir_value column, graft_kir_value first,
                                 graft_kir_value end) {
  graft_kir_builder *kir = team->kir;
  const int32_t count = matrix->is_complex ? 2 : 1;
  long_sum sums[2];
  graft_kir_value row = open_sums(team, matrix->memory->type.dtype, first, end, count, sums);
  const graft_element v = graft_element_conj(kir, graft_dense_load(kir, vectors, row, vector));
  const graft_element term = graft_element_mul(kir, v, graft_dense_load(kir, matrix, row, column));
  close_sums(team, sums, count, (graft_kir_value[]){term.re, term.im});
  return (graft_element){READ(sums[0].total), count == 2 ? READ(sums[1].total) : NULL};
}

/* ------------------------------------------------------------------------ Reductions */

graft_kir_value graft_team_reduce(graft_team *team, graft_primitive combiner,
                                  graft_kir_value value) {
  graft_kir_builder *kir = team->kir;
  if (!team->lane) return graft_kir_let(kir, "all", value);
  const graft_kir_variable *all =
      graft_kir_kernel_array(kir, GRAFT_KIR_WORKGROUP, "all", value->type.dtype, 1);
  graft_kir_store(kir, all, team->lane, value);
  graft_kir_value gap = graft_kir_counter(kir, "gap", team->lane->type.dtype);
  graft_kir_open_for(kir, gap, graft_kir_over(kir, team->lane_count, 2),
                     graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, gap),
                     graft_kir_over(kir, gap, 2));
  graft_kir_barrier(kir);
  graft_kir_open_if(kir, graft_kir_less(kir, team->lane, gap));
  graft_kir_value ours = graft_kir_let(kir, "ours", graft_kir_load(kir, all, team->lane));
  graft_kir_value theirs =
      graft_kir_let(kir, "theirs", graft_kir_load(kir, all, graft_kir_add(kir, team->lane, gap)));
  graft_kir_store(kir, all, team->lane, graft_kir_apply(kir, combiner, ours, theirs));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_barrier(kir);
  value = graft_kir_let(kir, "all", graft_kir_load(kir, all, graft_kir_number(kir, 0)));
  graft_team_sync(team);
  return value;
}

graft_element graft_team_sum(graft_team *team, graft_element value) {
  value.re = graft_team_reduce(team, GRAFT_PRIMITIVE_add, value.re);
  if (value.im) value.im = graft_team_reduce(team, GRAFT_PRIMITIVE_add, value.im);
  return value;
}

graft_largest graft_team_find_largest(graft_team *team, const graft_dense *matrix,
                                      graft_kir_value column, graft_kir_value first,
                                      graft_kir_value end) {
  graft_kir_builder *kir = team->kir;
  const graft_dtype dtype = matrix->memory->type.dtype;
  const graft_kir_variable *most =
      graft_kir_mutable(kir, "most", graft_kir_constant(kir, dtype, 0));
  const graft_kir_variable *best = graft_kir_mutable(kir, "best", first);
  graft_kir_value row = graft_team_open_outer(team, "row", first, end);
  const graft_element x = graft_dense_load(kir, matrix, row, column);
  graft_kir_value size = graft_kir_let(kir, "size", graft_element_abs1(kir, x));
  graft_kir_open_if(kir, graft_kir_less(kir, READ(most), size));
  graft_kir_assign(kir, best, row);
  graft_kir_assign(kir, most, size);
  graft_kir_close(kir);
  graft_kir_close(kir);

  graft_largest largest = {.size = graft_team_reduce(team, GRAFT_PRIMITIVE_max, READ(most))};
  graft_kir_value candidate =
      graft_kir_select(kir, APPLY(eq, READ(most), largest.size), READ(best), end);
  largest.row = graft_team_reduce(team, GRAFT_PRIMITIVE_min, candidate);
  return largest;
}

/* Blue's algorithm: three sums of squares, of the elements as they are, scaled up, and scaled down.
 * The first is exact enough unless it is near either end of the range. */
graft_kir_value graft_team_norm(graft_team *team, const graft_dense *matrix, graft_kir_value column,
                                graft_kir_value first, graft_kir_value end) {
  graft_kir_builder *kir = team->kir;
  graft_template *state = team->state;
  const graft_dtype dtype = matrix->memory->type.dtype;
  const bool is_double = dtype == GRAFT_DTYPE_FLOAT64;
  const double step = is_double ? 0x1p600 : 0x1p90, scales[] = {1, step, 1 / step};
  long_sum sums[3];
  graft_kir_value squares[3], row = open_sums(team, dtype, first, end, 3, sums);
  const graft_element x = graft_dense_load(kir, matrix, row, column);
  for (int i = 0; i < 3; i++) {
    const graft_element scale = graft_element_of_real(graft_real_constant(state, dtype, scales[i]));
    squares[i] = graft_element_abs_squared(kir, graft_element_mul(kir, x, scale));
  }
  close_sums(team, sums, 3, squares);

  graft_kir_value plain = graft_team_reduce(team, GRAFT_PRIMITIVE_add, READ(sums[0].total));
  graft_kir_value is_tiny =
      graft_kir_less(kir, plain, graft_real_constant(state, dtype, is_double ? 0x1p-800 : 0x1p-70));
  graft_kir_value is_huge = APPLY(eq, plain, graft_real_constant(state, dtype, INFINITY));
  graft_kir_value scaled =
      graft_team_reduce(team, GRAFT_PRIMITIVE_add,
                        graft_kir_select(kir, is_tiny, READ(sums[1].total), READ(sums[2].total)));
  graft_kir_value unscale =
      graft_kir_select(kir, is_tiny, graft_real_constant(state, dtype, 1 / step),
                       graft_real_constant(state, dtype, step));
  return graft_kir_let(kir, "norm",
                       graft_kir_select(kir, APPLY(bit_or, is_tiny, is_huge),
                                        APPLY(mul, graft_real_sqrt(state, scaled), unscale),
                                        graft_real_sqrt(state, plain)));
}
