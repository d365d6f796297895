/* Lowering: groups of lanes, as on a GPU. Each lane takes one row, or some lanes share one. */
#include "compiler/kernel/lowerer.h"

/* Where a lane stands among those that share its row. */
typedef struct shared_row {
  graft_kir_value lane;      /* In the group. */
  graft_kir_value row_lanes; /* How many share the row. */
  graft_kir_value row_lane;  /* Which of those it is. */
  graft_kir_value spacing;   /* From one of those to the next, or NULL for 1. */
  graft_kir_value length;
} shared_row;

/* So many of a row's lanes, as a distance in the group. */
static graft_kir_value spaced(graft_kir_builder *kir, const shared_row *row,
                              graft_kir_value count) {
  return row->spacing ? graft_kir_mul(kir, count, row->spacing) : count;
}

static graft_kir_value low_bits(graft_kir_builder *kir, graft_kir_value value,
                                graft_kir_value power) {
  graft_kir_value mask = graft_kir_sub(kir, power, graft_kir_number(kir, 1));
  return graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, value, mask);
}

static graft_kir_value greatest(graft_kir_builder *kir, graft_kir_value a, graft_kir_value b) {
  return graft_kir_select(kir, graft_kir_less(kir, a, b), b, a);
}

/* ------------------------------------------------------------------------ Combining a row's lanes
 * Each way leaves the result in the accumulators of all the row's lanes. The reductions of a sweep
 * share their barriers. */

typedef struct combining {
  graft_lowerer *lowerer;
  const shared_row *row;
  int32_t count;
  struct {
    graft_primitive combiner;
    const graft_kir_variable *accumulator;
    const graft_kir_variable *all; /* Workgroup memory, with each lane's accumulator. */
  } each[GRAFT_MAX_REDUCTIONS];
} combining;

static void publish(const combining *state) {
  graft_kir_builder *kir = &state->lowerer->builder;
  for (int32_t i = 0; i < state->count; i++)
    graft_kir_store(kir, state->each[i].all, state->row->lane,
                    graft_kir_read(kir, state->each[i].accumulator));
}

/* What that lane has published replaces the accumulators, or is combined into them. */
static void take_from(const combining *state, graft_kir_value lane, bool replaces) {
  graft_kir_builder *kir = &state->lowerer->builder;
  for (int32_t i = 0; i < state->count; i++) {
    graft_kir_value theirs = graft_kir_load(kir, state->each[i].all, lane);
    if (replaces)
      graft_kir_assign(kir, state->each[i].accumulator, theirs);
    else
      graft_lower_combine(state->lowerer, state->each[i].combiner, state->each[i].accumulator,
                          theirs);
  }
}

static void combine_in_tree(const combining *state) {
  graft_kir_builder *kir = &state->lowerer->builder;
  const shared_row *row = state->row;
  publish(state);
  graft_kir_value two = graft_kir_number(kir, 2);
  graft_kir_value gap = graft_kir_counter(kir, "gap", state->lowerer->schedule->index_dtype);
  graft_kir_value has_gap = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, gap);
  graft_kir_open_for(kir, gap, graft_kir_div(kir, row->row_lanes, two), has_gap,
                     graft_kir_div(kir, gap, two));
  graft_kir_barrier(kir);
  graft_kir_open_if(kir, graft_kir_less(kir, row->row_lane, gap));
  take_from(state, graft_kir_add(kir, row->lane, spaced(kir, row, gap)), false);
  publish(state);
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_barrier(kir);
  take_from(state, graft_kir_sub(kir, row->lane, spaced(kir, row, row->row_lane)), true);
}

/* A butterfly within each subgroup. If the row spans several, each lane then combines their
 * results. */
static void combine_by_subgroups(const combining *state) {
  graft_lowerer *lowerer = state->lowerer;
  graft_kir_builder *kir = &lowerer->builder;
  const shared_row *row = state->row;
  graft_kir_value subgroup = graft_kir_number(kir, lowerer->schedule->subgroup_lanes);
  graft_kir_value spacing = row->spacing ? row->spacing : graft_kir_number(kir, 1);
  graft_kir_value span = graft_kir_let(kir, "span", spaced(kir, row, row->row_lanes));

  graft_kir_value gap = graft_kir_counter(kir, "gap", lowerer->schedule->index_dtype);
  graft_kir_value is_near = graft_kir_less(kir, gap, graft_kir_least(kir, span, subgroup));
  graft_kir_open_for(kir, gap, spacing, is_near, graft_kir_mul(kir, gap, graft_kir_number(kir, 2)));
  for (int32_t i = 0; i < state->count; i++) {
    const graft_kir_variable *accumulator = state->each[i].accumulator;
    graft_kir_value theirs = graft_kir_exchange(kir, graft_kir_read(kir, accumulator), gap);
    graft_lower_combine(lowerer, state->each[i].combiner, accumulator, theirs);
  }
  graft_kir_close(kir);

  graft_kir_value step =
      row->spacing ? graft_kir_let(kir, "step", greatest(kir, spacing, subgroup)) : subgroup;
  graft_kir_open_if(kir, graft_kir_less(kir, step, span));
  publish(state);
  graft_kir_barrier(kir);
  graft_kir_value start = graft_kir_sub(kir, row->lane, low_bits(kir, row->lane, span));
  graft_kir_value first =
      graft_kir_let(kir, "first", graft_kir_add(kir, start, low_bits(kir, row->lane, step)));
  take_from(state, first, true);
  /* For a loop by `step`, a compiler would divide to find its count. */
  graft_kir_value subgroups =
      graft_kir_div(kir, graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT), subgroup);
  graft_kir_value i = graft_kir_open_range(kir, "i", graft_kir_number(kir, 1), subgroups, 1);
  graft_kir_value far = graft_kir_let(kir, "gap", graft_kir_mul(kir, i, step));
  graft_kir_open_if(kir, graft_kir_less(kir, far, span));
  take_from(state, graft_kir_add(kir, first, far), false);
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static void combine_lanes(graft_lowerer *lowerer, const shared_row *row, const graft_sweep *sweep) {
  combining state = {.lowerer = lowerer, .row = row, .count = sweep->reduction_count};
  for (int32_t i = 0; i < state.count; i++) {
    const graft_node *reduction = sweep->reductions[i];
    graft_lowered_node *lowered = graft_lower_node(lowerer, reduction);
    state.each[i].combiner = reduction->combiner;
    state.each[i].accumulator = lowered->saved = lowered->accumulator;
    state.each[i].all =
        graft_kir_kernel_array(&lowerer->builder, GRAFT_KIR_WORKGROUP, "all", reduction->dtype, 1);
  }
  (lowerer->schedule->subgroup_lanes ? combine_by_subgroups : combine_in_tree)(&state);
}

/* ------------------------------------------------------------------------ Sweeps */

/* For the element, or the chunk, at the coordinates. */
static void lower_position(graft_lowerer *lowerer, const graft_sweep *sweep) {
  if (lowerer->schedule->chunk.length) {
    graft_lower_chunk(lowerer, sweep);
    return;
  }
  graft_lower_terms(lowerer, sweep);
  graft_lower_stores(lowerer, sweep->stores);
}

static void declare_accumulators(graft_lowerer *lowerer, const graft_sweep *sweep) {
  graft_kir_builder *kir = &lowerer->builder;
  for (int32_t i = 0; i < sweep->reduction_count; i++) {
    const graft_node *reduction = sweep->reductions[i];
    graft_lowered_node *state = graft_lower_node(lowerer, reduction);
    graft_kir_value identity = graft_lower_identity(lowerer, reduction);
    if (graft_lower_is_compensated(reduction))
      state->partial = graft_kir_mutable(kir, "partial", identity);
    state->accumulator = graft_kir_mutable(kir, "accumulator", identity);
  }
}

/* The loop over one block of a lane's elements. It leaves `cursor` at the next. */
static void lower_block(graft_lowerer *lowerer, const shared_row *row, const graft_sweep *sweep,
                        const graft_kir_variable *cursor) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_domain *domain = &lowerer->schedule->domain;
  graft_kir_value at = graft_kir_read(kir, cursor);
  graft_kir_value left = graft_kir_counter(kir, "left", GRAFT_DTYPE_INT32);
  graft_kir_value all = graft_kir_constant(kir, GRAFT_DTYPE_INT32, lowerer->schedule->block_length);
  graft_kir_value one = graft_kir_constant(kir, GRAFT_DTYPE_INT32, 1);
  graft_kir_value has_room = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, left);
  graft_kir_value goes_on = graft_kir_and(kir, has_room, graft_kir_less(kir, at, row->length));
  graft_kir_open_for(kir, left, all, goes_on, graft_kir_sub(kir, left, one));
  graft_lower_coordinates(lowerer, at, domain->outer_rank, domain->loops.rank);
  lower_position(lowerer, sweep);
  graft_kir_assign(kir, cursor, graft_kir_add(kir, at, row->row_lanes));
  graft_kir_close(kir);
}

static void lower_sweep(graft_lowerer *lowerer, const shared_row *row, const graft_sweep *sweep) {
  graft_kir_builder *kir = &lowerer->builder;
  declare_accumulators(lowerer, sweep);
  graft_lower_hoist(lowerer, sweep);

  graft_kir_value first = graft_kir_select(kir, lowerer->is_active, row->row_lane, row->length);
  const graft_kir_variable *cursor = graft_kir_mutable(kir, "at", first);
  graft_kir_open_while(kir, graft_kir_less(kir, graft_kir_read(kir, cursor), row->length));
  lower_block(lowerer, row, sweep, cursor);
  for (int32_t i = 0; i < sweep->reduction_count; i++)
    if (graft_lower_is_compensated(sweep->reductions[i]))
      graft_lower_compensate(lowerer, sweep->reductions[i]);
  graft_kir_close(kir);
  if (sweep->reduction_count) combine_lanes(lowerer, row, sweep);
}

/* ------------------------------------------------------------------------ Rows */

/* Sets the lane's place in its row, and returns the row's number. A group's rows times a row's
 * lanes is the lane count, which is a constant. So dividing by one is multiplying by the other. */
static graft_kir_value find_row(graft_lowerer *lowerer, shared_row *row) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_schedule *schedule = lowerer->schedule;
  graft_kir_value max_lanes = graft_lower_size(lowerer, "max_row_lanes", schedule->row_lanes);
  graft_kir_value max_rows =
      graft_lower_size(lowerer, "max_group_rows", schedule->lanes / schedule->row_lanes);
  graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  row->row_lanes = graft_kir_let(kir, "row_lanes", graft_kir_least(kir, max_lanes, lanes));
  graft_kir_value rows = graft_kir_div(kir, max_rows, graft_lower_group_factor(lowerer));
  rows = graft_kir_let(kir, "group_rows", greatest(kir, rows, graft_kir_number(kir, 1)));

  const bool is_adjacent = schedule->has_adjacent_rows;
  graft_kir_value fast = low_bits(kir, row->lane, is_adjacent ? rows : row->row_lanes);
  graft_kir_value slow = graft_kir_mul(kir, row->lane, is_adjacent ? row->row_lanes : rows);
  slow = graft_kir_div(kir, slow, lanes);
  row->row_lane = graft_kir_let(kir, "row_lane", is_adjacent ? slow : fast);
  row->spacing = is_adjacent ? rows : NULL;
  graft_kir_value top = graft_kir_mul(kir, lowerer->group, rows);
  return graft_kir_let(kir, "row", graft_kir_add(kir, top, is_adjacent ? fast : slow));
}

/* Every lane must reach each barrier, so a lane with no row still runs, over zero elements. This
 * leaves open a block that only the first lane of each row enters. */
static void lower_shared_rows(graft_lowerer *lowerer, graft_kir_value lane,
                              graft_kir_value row_count) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_domain *domain = &lowerer->schedule->domain;
  shared_row row = {.lane = lane};
  row.length = graft_lower_size(lowerer, "row_length", domain->row_length);
  graft_lower_loop_sizes(lowerer, domain->outer_rank, domain->loops.rank);
  graft_kir_value number = find_row(lowerer, &row);
  lowerer->is_active = graft_kir_let(kir, "is_active", graft_kir_less(kir, number, row_count));
  number = graft_kir_select(kir, lowerer->is_active, number, graft_kir_number(kir, 0));
  graft_lower_coordinates(lowerer, graft_kir_let(kir, "row", number), 0, domain->outer_rank);

  for (int32_t i = 0; i < lowerer->analysis->sweep_count; i++)
    lower_sweep(lowerer, &row, &lowerer->analysis->sweeps[i]);
  graft_kir_value is_first = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, row.row_lane);
  graft_kir_open_if(kir, graft_kir_and(kir, lowerer->is_active, is_first));
}

void graft_lower_lanes(graft_lowerer *lowerer) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_domain *domain = &lowerer->schedule->domain;
  graft_kir_value row_count = graft_lower_size(lowerer, "row_count", domain->row_count);
  graft_lower_loop_sizes(lowerer, 0, domain->outer_rank);
  graft_kir_value lane = graft_kir_let(kir, "lane", graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX));
  if (lowerer->schedule->chunk.length) graft_lower_chunk_sizes(lowerer);
  if (lowerer->analysis->sweep_count) {
    lower_shared_rows(lowerer, lane, row_count);
    graft_lower_stores(lowerer, lowerer->analysis->row_stores);
    return;
  }
  graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  graft_kir_value top = graft_kir_mul(kir, lowerer->group, lanes);
  graft_kir_value row = graft_kir_let(kir, "row", graft_kir_add(kir, top, lane));
  graft_kir_open_if(kir, graft_kir_less(kir, row, row_count));
  graft_lower_coordinates(lowerer, row, 0, domain->outer_rank);
  const graft_sweep only_stores = {.stores = lowerer->analysis->row_stores};
  if (lowerer->schedule->chunk.length) graft_lower_hoist(lowerer, &only_stores);
  lower_position(lowerer, &only_stores);
}
