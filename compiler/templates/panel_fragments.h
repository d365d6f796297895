/* Panels for a target with matrix fragments. Each function does what its namesake in panel.h says,
 * and panel.c calls it if graft_panel_sizes.has_fragments. */
#ifndef GRAFT_TEMPLATES_PANEL_FRAGMENTS_H
#define GRAFT_TEMPLATES_PANEL_FRAGMENTS_H

#include "compiler/templates/panel.h"

bool graft_fragment_panel_choose_sizes(const graft_target *target, graft_dtype dtype, int64_t width,
                                       graft_panel_counts counts, graft_panel_sizes *out_sizes);

/* A resident panel or one of scores, of zeros. */
graft_panel graft_fragment_panel_in_registers(graft_panels *panels, const char *name, int32_t rows);
graft_panel graft_fragment_panel_streamed(graft_panels *panels, const char *name);

/* The lane's rows of that panel, up to `row_count`, and its columns. Each returns the position. */
graft_kir_value graft_fragment_panel_open_rows(graft_panels *panels, int32_t max_rows,
                                               graft_kir_value row_count);
graft_kir_value graft_fragment_panel_open_columns(graft_panels *panels);

/* Of the element that those two loops are at. */
graft_kir_value graft_fragment_panel_index(const graft_panels *panels);

void graft_fragment_panel_combine(graft_panels *panels, const graft_kir_variable *by_column,
                                  graft_primitive combiner);
void graft_fragment_panel_load_streamed(graft_panels *panels, graft_panel streamed,
                                        const graft_head *from, graft_kir_value first,
                                        graft_kir_value count);
void graft_fragment_panel_load_resident(graft_panels *panels, graft_panel resident,
                                        graft_panel spare, const graft_head *from,
                                        graft_kir_value first);
void graft_fragment_panel_store_resident(graft_panels *panels, graft_panel resident,
                                         graft_panel spare, const graft_kir_variable *factors,
                                         const graft_head *to, graft_kir_value first);
void graft_fragment_panel_multiply(graft_panels *panels, graft_panel scores, graft_panel streamed,
                                   graft_panel resident);
void graft_fragment_panel_accumulate(graft_panels *panels, graft_panel resident,
                                     const graft_kir_variable *factors, graft_panel streamed,
                                     graft_panel scores, graft_kir_value count);

#endif
