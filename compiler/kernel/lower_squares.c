/* Lowering: a transposing copy for groups of one lane, in squares of vector registers.
 *
 * The store is contiguous along the columns, which are the last loop, and the load along the lines,
 * which are the loop before. A strip is one square wide and some squares high. The last square of
 * each loop overlaps the one before it, so that no element is left to move by itself. */
#include "compiler/kernel/lowerer.h"

enum { STORE, LOAD };

static void turn_square(graft_lowerer *lowerer, graft_kir_value line, graft_kir_value column) {
  graft_kir_builder *kir = &lowerer->builder;
  const int32_t width = lowerer->schedule->squares.width;
  const int32_t column_loop = lowerer->schedule->domain.loops.rank - 1;
  lowerer->coordinates[column_loop - 1] = line;
  lowerer->coordinates[column_loop] = column;
  const graft_lowered_access *load = &lowerer->accesses[LOAD], *store = &lowerer->accesses[STORE];
  graft_kir_value from = graft_kir_let(kir, "from", graft_lower_offset(lowerer, LOAD));
  graft_kir_value to = graft_kir_let(kir, "to", graft_lower_offset(lowerer, STORE));

  graft_kir_value vectors[GRAFT_KIR_MAX_WIDTH];
  for (int32_t i = 0; i < width; i++) {
    graft_kir_value at =
        graft_kir_add(kir, from, graft_kir_times(kir, load->strides[column_loop], i));
    vectors[i] = graft_kir_let(kir, "v", graft_kir_load_vector(kir, load->memory, at, width));
  }
  graft_kir_transpose(kir, vectors, width);
  for (int32_t i = 0; i < width; i++) {
    graft_kir_value step = graft_kir_times(kir, store->strides[column_loop - 1], i);
    graft_kir_store(kir, store->memory, graft_kir_add(kir, to, step), vectors[i]);
  }
}

void graft_lower_squares(graft_lowerer *lowerer) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_schedule *schedule = lowerer->schedule;
  const int32_t width = schedule->squares.width, line_loop = schedule->domain.loops.rank - 2;
  const int64_t *sizes = schedule->domain.loops.sizes;
  graft_kir_value lines = graft_lower_size(lowerer, "lines", sizes[line_loop]);
  graft_kir_value columns = graft_lower_size(lowerer, "columns", sizes[line_loop + 1]);
  graft_kir_value down = graft_lower_size(lowerer, "strips_down", schedule->squares.strips_down);
  graft_kir_value strips = graft_lower_size(lowerer, "strips", schedule->squares.strip_count);
  graft_kir_value share = graft_lower_size(lowerer, "share", schedule->squares.group_strips);
  graft_lower_loop_sizes(lowerer, 0, line_loop);
  graft_kir_value across = graft_kir_let(
      kir, "across", graft_kir_over(kir, graft_kir_plus(kir, columns, width - 1), width));

  graft_kir_value first = graft_kir_let(kir, "first", graft_kir_mul(kir, lowerer->group, share));
  graft_kir_value end = graft_kir_least(kir, graft_kir_add(kir, first, share), strips);
  graft_kir_value strip =
      graft_kir_open_range(kir, "strip", first, graft_kir_let(kir, "end", end), 1);
  graft_kir_value column = graft_kir_times(kir, graft_kir_rem(kir, strip, across), width);
  column =
      graft_kir_let(kir, "c", graft_kir_least(kir, column, graft_kir_plus(kir, columns, -width)));
  graft_kir_value rest = graft_kir_let(kir, "rest", graft_kir_div(kir, strip, across));
  graft_lower_coordinates(lowerer, graft_kir_div(kir, rest, down), 0, line_loop);

  graft_kir_value top = graft_kir_let(
      kir, "top", graft_kir_times(kir, graft_kir_rem(kir, rest, down), GRAFT_STRIP_LINES));
  graft_kir_value bottom = graft_kir_least(kir, graft_kir_plus(kir, top, GRAFT_STRIP_LINES), lines);
  graft_kir_value line =
      graft_kir_open_range(kir, "line", top, graft_kir_let(kir, "bottom", bottom), width);
  line = graft_kir_let(kir, "c", graft_kir_least(kir, line, graft_kir_plus(kir, lines, -width)));
  turn_square(lowerer, line, column);
}
