#include "compiler/templates/attention/panel_registers.h"

#include "compiler/kernel/fragments.h"

graft_panel graft_register_panel_declare(graft_panels *panels, const char *name, int32_t rows) {
  graft_panel panel = {.memory = graft_fragments_sums(panels->kir, name, 16, rows)};
  if (panels->sizes.fragment_dtype)
    panel.pairs =
        graft_kir_array(panels->kir, "pairs", GRAFT_DTYPE_UINT32, panel.memory->length / 2);
  return panel;
}

graft_kir_value graft_register_panel_row(const graft_panels *panels, graft_kir_value slot) {
  graft_kir_builder *kir = panels->kir;
  const int64_t run = panels->sizes.in_registers->run_length;
  graft_kir_value within =
      graft_kir_add(kir, graft_kir_times(kir, graft_kir_over(kir, slot, run), 4 * run),
                    graft_kir_modulo(kir, slot, run));
  return graft_kir_add(
      kir, graft_kir_times(kir, graft_kir_modulo(kir, graft_panel_lane(panels), 4), run), within);
}

graft_kir_value graft_register_panel_open_rows(graft_panels *panels, int32_t max_rows,
                                               graft_kir_value row_count) {
  graft_kir_builder *kir = panels->kir;
  panels->row_slot = graft_kir_open_unrolled(kir, "row_slot", max_rows / 4);
  graft_kir_value row =
      graft_kir_let(kir, "row", graft_register_panel_row(panels, panels->row_slot));
  if (row_count) graft_kir_open_if(kir, graft_kir_less(kir, row, row_count));
  return row;
}

graft_kir_value graft_register_panel_open_columns(graft_panels *panels) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value lane = graft_panel_lane(panels);
  panels->column_slot = graft_kir_open_unrolled(kir, "column_slot", 2);
  graft_kir_value first = graft_kir_times(kir, graft_kir_over(kir, lane, GRAFT_FRAGMENT_LANES), 16);
  first = graft_kir_add(kir, first, graft_kir_modulo(kir, graft_kir_over(kir, lane, 4), 8));
  return graft_kir_let(kir, "column",
                       graft_kir_add(kir, first, graft_kir_times(kir, panels->column_slot, 8)));
}

graft_kir_value graft_register_panel_index(const graft_panels *panels) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value fragment = graft_kir_times(kir, graft_kir_over(kir, panels->row_slot, 2), 4);
  graft_kir_value pair = graft_kir_add(kir, fragment, graft_kir_times(kir, panels->column_slot, 2));
  return graft_kir_add(kir, pair, graft_kir_modulo(kir, panels->row_slot, 2));
}

void graft_register_panel_combine(graft_panels *panels, const graft_kir_variable *by_column,
                                  graft_primitive combiner) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value slot = graft_kir_open_unrolled(kir, "column_slot", 2);
  graft_kir_value own = graft_kir_load(kir, by_column, slot);
  for (int32_t mask = 1; mask < 4; mask *= 2) {
    graft_kir_value theirs = graft_kir_exchange(kir, own, graft_kir_number(kir, mask));
    graft_kir_store(kir, by_column, slot, graft_kir_apply(kir, combiner, own, theirs));
  }
  graft_kir_close(kir);
}

void graft_register_panel_scale(graft_panels *panels, graft_panel resident,
                                const graft_kir_variable *factors) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value i = graft_kir_open_unrolled(kir, "i", resident.memory->length);
  graft_kir_value factor =
      graft_kir_load(kir, factors, graft_kir_modulo(kir, graft_kir_over(kir, i, 2), 2));
  graft_kir_store(
      kir, resident.memory, i,
      graft_kir_apply(kir, GRAFT_PRIMITIVE_mul, graft_kir_load(kir, resident.memory, i), factor));
  graft_kir_close(kir);
}
