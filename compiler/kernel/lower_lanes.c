/* Lowering: groups of lanes, as on a GPU. Each lane takes one row, or some lanes share one. */
#include "compiler/kernel/lowerer.h"

/* Where a lane stands among those that share its row. */
typedef struct shared_row {
  graft_kir_value lane;      /* In the group. */
  graft_kir_value row_lanes; /* How many share the row. */
  graft_kir_value row_lane;  /* Which of those it is. */
  graft_kir_value length;
} shared_row;

/* Combines the accumulators of a row's lanes in a tree, through workgroup memory, and gives each
 * lane the result. */
static void combine_lanes(graft_lowerer *lowerer, const shared_row *row,
                          const graft_node *reduction) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_kir_variable *accumulator = graft_lower_node(lowerer, reduction)->accumulator;
  const graft_kir_variable *all =
      graft_kir_kernel_array(kir, GRAFT_KIR_WORKGROUP, "all", reduction->dtype, 1);
  graft_kir_value own = graft_kir_read(kir, accumulator);
  graft_kir_store(kir, all, row->lane, own);

  graft_kir_value two = graft_kir_number(kir, 2);
  graft_kir_value gap = graft_kir_counter(kir, "gap", lowerer->schedule->index_dtype);
  graft_kir_value has_gap = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, gap);
  graft_kir_open_for(kir, gap, graft_kir_div(kir, row->row_lanes, two), has_gap,
                     graft_kir_div(kir, gap, two));
  graft_kir_barrier(kir);
  graft_kir_open_if(kir, graft_kir_less(kir, row->row_lane, gap));
  graft_kir_value other = graft_kir_load(kir, all, graft_kir_add(kir, row->lane, gap));
  graft_lower_combine(lowerer, reduction->combiner, accumulator, other);
  graft_kir_store(kir, all, row->lane, own);
  graft_kir_close(kir);
  graft_kir_close(kir);

  graft_kir_barrier(kir);
  graft_kir_value first_lane = graft_kir_sub(kir, row->lane, row->row_lane);
  graft_kir_assign(kir, accumulator, graft_kir_load(kir, all, first_lane));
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
  graft_lower_terms(lowerer, sweep);
  graft_lower_stores(lowerer, sweep->stores);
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

  for (int32_t i = 0; i < sweep->reduction_count; i++) {
    graft_lowered_node *state = graft_lower_node(lowerer, sweep->reductions[i]);
    combine_lanes(lowerer, row, sweep->reductions[i]);
    state->saved = state->accumulator;
  }
}

/* Every lane must reach each barrier, so a lane with no row still runs, over zero elements. This
 * leaves open a block that only the first lane of each row enters. */
static void lower_shared_rows(graft_lowerer *lowerer, graft_kir_value lane,
                              graft_kir_value row_count) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_domain *domain = &lowerer->schedule->domain;
  shared_row row = {.lane = lane};
  row.length = graft_lower_size(lowerer, "row_length", domain->row_length);
  graft_kir_value most = graft_lower_size(lowerer, "most_row_lanes", lowerer->schedule->row_lanes);
  graft_lower_loop_sizes(lowerer, domain->outer_rank, domain->loops.rank);

  graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  graft_kir_value fewer = graft_kir_select(kir, graft_kir_less(kir, most, lanes), most, lanes);
  row.row_lanes = graft_kir_let(kir, "row_lanes", fewer);
  graft_kir_value mask = graft_kir_sub(kir, row.row_lanes, graft_kir_number(kir, 1));
  row.row_lane =
      graft_kir_let(kir, "row_lane", graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, lane, mask));

  graft_kir_value group_rows = graft_kir_div(kir, lanes, row.row_lanes);
  graft_kir_value top = graft_kir_mul(kir, lowerer->group, group_rows);
  graft_kir_value row_in_group = graft_kir_div(kir, lane, row.row_lanes);
  graft_kir_value number = graft_kir_let(kir, "row", graft_kir_add(kir, top, row_in_group));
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
  if (lowerer->analysis->sweep_count) {
    lower_shared_rows(lowerer, lane, row_count);
  } else {
    graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
    graft_kir_value top = graft_kir_mul(kir, lowerer->group, lanes);
    graft_kir_value row = graft_kir_let(kir, "row", graft_kir_add(kir, top, lane));
    graft_kir_open_if(kir, graft_kir_less(kir, row, row_count));
    graft_lower_coordinates(lowerer, row, 0, domain->outer_rank);
  }
  graft_lower_stores(lowerer, lowerer->analysis->row_stores);
}
