/* Lowering: an elementwise kernel in which some loads are contiguous across the stores.
 *
 * A group takes a square tile of the last two loops. Its lanes copy those loads to workgroup memory
 * with adjacent lanes on adjacent lines, and then compute with adjacent lanes on adjacent columns.
 */
#include "compiler/kernel/lowerer.h"

typedef struct tile {
  graft_lowerer *lowerer;
  graft_kir_value lane, lines, columns;
  graft_kir_value top, left; /* The coordinates of its first element. */
} tile;

/* Opens two blocks, which the group runs for each element of the tile, and sets the coordinates.
 * Returns the element's place in workgroup memory. */
static graft_kir_value open_elements(const tile *own, bool goes_down) {
  graft_lowerer *lowerer = own->lowerer;
  graft_kir_builder *kir = &lowerer->builder;
  const int64_t length = lowerer->schedule->transposed.tile_length;
  graft_kir_value i = graft_kir_counter(kir, "i", lowerer->schedule->index_dtype);
  graft_kir_open_for(kir, i, own->lane,
                     graft_kir_less(kir, i, graft_kir_number(kir, length * length)),
                     graft_kir_add(kir, i, graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT)));
  graft_kir_value fast =
      graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, i, graft_kir_number(kir, length - 1));
  graft_kir_value slow = graft_kir_div(kir, i, graft_kir_number(kir, length));
  graft_kir_value line = graft_kir_let(kir, "line", goes_down ? fast : slow);
  graft_kir_value column = graft_kir_let(kir, "column", goes_down ? slow : fast);

  graft_kir_value *at = &lowerer->coordinates[lowerer->schedule->domain.loops.rank - 2];
  at[0] = graft_kir_let(kir, "c", graft_kir_add(kir, own->top, line));
  at[1] = graft_kir_let(kir, "c", graft_kir_add(kir, own->left, column));
  graft_kir_value has_line = graft_kir_less(kir, at[0], own->lines);
  graft_kir_open_if(kir, graft_kir_and(kir, has_line, graft_kir_less(kir, at[1], own->columns)));
  /* One spare element a line spreads a column over all the banks of workgroup memory. */
  return graft_kir_add(kir, graft_kir_mul(kir, line, graft_kir_number(kir, length + 1)), column);
}

void graft_lower_transposed(graft_lowerer *lowerer) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_schedule *schedule = lowerer->schedule;
  const int32_t rank = schedule->domain.loops.rank, length = schedule->transposed.tile_length;
  tile own = {.lowerer = lowerer};
  own.lines = graft_lower_size(lowerer, "lines", schedule->transposed.lines);
  own.columns = graft_lower_size(lowerer, "columns", schedule->transposed.columns);
  graft_lower_loop_sizes(lowerer, 0, rank);
  own.lane = graft_kir_let(kir, "lane", graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX));

  /* The groups that a plugin adds when it lowers GRAFT_LANES stay idle. */
  graft_kir_value factor = graft_lower_group_factor(lowerer);
  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq,
                                                graft_kir_rem(kir, lowerer->group, factor)));
  graft_lower_coordinates(
      lowerer, graft_kir_let(kir, "tile", graft_kir_div(kir, lowerer->group, factor)), 0, rank);
  graft_kir_value side = graft_kir_number(kir, length);
  own.top = graft_kir_let(kir, "top", graft_kir_mul(kir, lowerer->coordinates[rank - 2], side));
  own.left = graft_kir_let(kir, "left", graft_kir_mul(kir, lowerer->coordinates[rank - 1], side));

  const graft_kir_variable *copies[GRAFT_MAX_ACCESSES] = {NULL};
  graft_kir_value place = open_elements(&own, true);
  for (int32_t i = 0; i < schedule->domain.access_count; i++) {
    if (!(schedule->transposed.staged >> i & 1)) continue;
    const graft_kir_variable *memory = lowerer->accesses[i].memory;
    copies[i] = graft_kir_group_array(kir, "copy", memory->type.dtype, length * (length + 1));
    graft_kir_store(kir, copies[i], place,
                    graft_kir_load(kir, memory, graft_lower_offset(lowerer, i)));
  }
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_barrier(kir);

  place = open_elements(&own, false);
  for (int32_t i = 0; i < schedule->domain.access_count; i++)
    if (copies[i])
      lowerer->accesses[i] = (graft_lowered_access){.memory = copies[i], .offset = place};
  graft_lower_stores(lowerer, lowerer->analysis->row_stores);
}
