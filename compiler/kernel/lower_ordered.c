/* Lowering: a scatter whose result must not depend on timing.
 *
 * Only the updates of one row can meet in an element. So a lane takes whole rows, and goes along
 * them in order. */
#include <assert.h>

#include "compiler/kernel/lowerer.h"

static graft_kir_value first_row_of_lane(graft_lowerer *lowerer, graft_kir_value lane_rows) {
  graft_kir_builder *kir = &lowerer->builder;
  if (lowerer->schedule->lanes == 1) return graft_kir_mul(kir, lowerer->group, lane_rows);
  assert(lowerer->schedule->lane_rows == 1);
  graft_kir_value lane = graft_kir_let(kir, "lane", graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX));
  graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  return graft_kir_add(kir, graft_kir_mul(kir, lowerer->group, lanes), lane);
}

void graft_lower_ordered(graft_lowerer *lowerer) {
  const graft_schedule *schedule = lowerer->schedule;
  const graft_domain *domain = &schedule->domain;
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value row_count = graft_lower_size(lowerer, "row_count", domain->row_count);
  graft_kir_value row_length = graft_lower_size(lowerer, "row_length", domain->row_length);
  graft_kir_value lane_rows = graft_lower_size(lowerer, "lane_rows", schedule->lane_rows);
  graft_lower_loop_sizes(lowerer, 0, domain->outer_rank);
  graft_lower_loop_sizes(lowerer, domain->outer_rank, domain->loops.rank);
  graft_kir_value top = graft_kir_let(kir, "top", first_row_of_lane(lowerer, lane_rows));
  graft_kir_value one = graft_kir_number(kir, 1);

  graft_kir_value at = graft_kir_counter(kir, "at", schedule->index_dtype);
  graft_kir_value has_step =
      graft_kir_and(kir, graft_kir_less(kir, at, row_length), graft_kir_less(kir, top, row_count));
  graft_kir_open_for(kir, at, graft_kir_number(kir, 0), has_step, graft_kir_add(kir, at, one));
  graft_lower_coordinates(lowerer, at, domain->outer_rank, domain->loops.rank);

  graft_kir_value row = graft_kir_counter(kir, "row", schedule->index_dtype);
  graft_kir_value is_own = graft_kir_less(kir, row, graft_kir_add(kir, top, lane_rows));
  graft_kir_value has_row = graft_kir_and(kir, is_own, graft_kir_less(kir, row, row_count));
  graft_kir_open_for(kir, row, top, has_row, graft_kir_add(kir, row, one));
  graft_lower_coordinates(lowerer, row, 0, domain->outer_rank);
  graft_lower_store(lowerer, 0);
}
