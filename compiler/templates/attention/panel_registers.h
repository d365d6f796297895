/* Panels that stay in registers, as in FlashAttention-2 (Dao, 2023).
 *
 * Each 32 lanes own 16 columns. A lane has two of those, and shares each with the other three lanes
 * of its quad, which take turns at runs of adjacent rows. Resident panels and scores lie like that,
 * so the weights go from one product into the next without leaving the registers. Only streamed
 * panels are in workgroup memory. */
#ifndef GRAFT_TEMPLATES_ATTENTION_PANEL_REGISTERS_H
#define GRAFT_TEMPLATES_ATTENTION_PANEL_REGISTERS_H

#include "compiler/templates/attention/panel.h"

/* One way to multiply such panels. Each function does what its namesake in panel.h says. */
typedef struct graft_register_panel_ops {
  int32_t run_length;
  graft_panel (*streamed)(graft_panels *panels, const char *name);
  void (*load_streamed)(graft_panels *panels, graft_panel streamed, const graft_head *from,
                        graft_kir_value first, graft_kir_value count);
  void (*load_resident)(graft_panels *panels, graft_panel resident, graft_panel spare,
                        const graft_head *from, graft_kir_value first);
  void (*store_resident)(graft_panels *panels, graft_panel resident, graft_panel spare,
                         const graft_kir_variable *factors, const graft_head *to,
                         graft_kir_value first);
  void (*multiply)(graft_panels *panels, graft_panel scores, graft_panel streamed,
                   graft_panel resident);

  /* With no factors. Rows of the scores from `count` on may hold anything. */
  void (*accumulate)(graft_panels *panels, graft_panel resident, graft_panel streamed,
                     graft_panel scores, graft_kir_value count);
} graft_register_panel_ops;

/* Each is false if it cannot serve. The first multiplies 16-bit floats by matrix fragments, and the
 * second float32 by scalars. */
bool graft_fragment_panel_choose_sizes(const graft_target *target, graft_dtype dtype, int64_t width,
                                       graft_panel_counts counts, graft_panel_sizes *out_sizes);
bool graft_scalar_panel_choose_sizes(const graft_target *target, int64_t width,
                                     graft_panel_sizes *out_sizes);

/* A resident panel or one of scores, of zeros. */
graft_panel graft_register_panel_declare(graft_panels *panels, const char *name, int32_t rows);

/* The row that the lane keeps in that slot. It has one slot for every four rows. */
graft_kir_value graft_register_panel_row(const graft_panels *panels, graft_kir_value slot);

/* The lane's rows of a panel, up to `row_count` unless that is NULL, and its columns. Each returns
 * the position. */
graft_kir_value graft_register_panel_open_rows(graft_panels *panels, int32_t max_rows,
                                               graft_kir_value row_count);
graft_kir_value graft_register_panel_open_columns(graft_panels *panels);

/* Of the element that those two loops are at. */
graft_kir_value graft_register_panel_index(const graft_panels *panels);

void graft_register_panel_combine(graft_panels *panels, const graft_kir_variable *by_column,
                                  graft_primitive combiner);

/* Multiplies each column by its factor. */
void graft_register_panel_scale(graft_panels *panels, graft_panel resident,
                                const graft_kir_variable *factors);

static inline graft_kir_value graft_panel_lane(const graft_panels *panels) {
  return graft_kir_builtin(panels->kir, GRAFT_KIR_LANE_INDEX);
}

/* Closes the blocks that were opened since the builder had that depth. */
static inline void graft_panel_close_to(graft_kir_builder *kir, int32_t depth) {
  while (kir->depth > depth) graft_kir_close(kir);
}

#endif
