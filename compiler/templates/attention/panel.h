/* Panels: the small float32 matrices that a group of fused attention keeps in fast memory, and the
 * loops and products over them. That memory is private if the group has one lane, and otherwise
 * workgroup memory. So each kernel is written once for both schedules, and for the
 * registers of panel_registers.h.
 *
 * A group owns a few positions of one side, such as 64 queries, and these are the columns of its
 * panels. The other side streams through in blocks of rows. With vectors along the columns, a
 * softmax needs no reduction across a vector, and the streamed side needs no transposing.
 *
 *   resident  [width, columns]  The group's own positions, transposed; or their accumulators
 *   streamed  [rows, width]     A block of the other side
 *   scores    [rows, columns] */
#ifndef GRAFT_TEMPLATES_ATTENTION_PANEL_H
#define GRAFT_TEMPLATES_ATTENTION_PANEL_H

#include "compiler/templates/template.h"

/* How many panels of each kind a kernel has. */
typedef struct graft_panel_counts {
  int32_t resident, streamed, scores;
} graft_panel_counts;

/* Constants of the source. The real width of a head is a scalar argument of at most `width`. */
typedef struct graft_panel_sizes {
  int32_t rows, columns, width;
  int32_t vector;                  /* The elements of a vector, or 1. */
  int32_t tile_rows, tile_vectors; /* With one lane, the register tile of a product. */
  const struct graft_register_panel_ops *in_registers; /* NULL if panels are in memory. */
  graft_dtype fragment_dtype; /* If they are multiplied by matrix fragments. */
} graft_panel_sizes;

/* The largest panels that fit the target. False if none do. */
bool graft_panel_choose_sizes(const graft_target *target, graft_dtype dtype, int64_t width,
                              graft_panel_counts counts, graft_panel_sizes *out_sizes);

typedef struct graft_panel {
  const graft_kir_variable *memory;
  int32_t row_stride;
  const graft_kir_variable *pairs; /* With fragments, a resident panel as loaded: in 16 bits. */
} graft_panel;

/* One head of a tensor in global memory. A stride is NULL if it is known to be 0. */
typedef struct graft_head {
  const graft_kir_variable *memory;
  graft_kir_value start, row_stride, column_stride;
  graft_kir_value row_count, width;
} graft_head;

/* Of the kernel that is being built. */
typedef struct graft_panels {
  graft_kir_builder *kir;
  graft_panel_sizes sizes;
  int32_t lanes;
  const graft_kir_variable *lane_indices; /* See read_lane. NULL until the first pass. */
  int32_t pass_depth;                     /* The builder's, when the current pass was opened. */
  graft_kir_value row_slot, column_slot;  /* In registers, which of its own the lane is at. */
} graft_panels;

/* A streamed panel starts as zeros, and the others undefined. */
graft_panel graft_panel_resident(graft_panels *panels, const char *name);
graft_panel graft_panel_streamed(graft_panels *panels, const char *name);
graft_panel graft_panel_scores(graft_panels *panels, const char *name);

/* In the memory that panels have, unless they are in registers. */
const graft_kir_variable *graft_panel_array(graft_panels *panels, const char *name,
                                            graft_dtype dtype, int32_t length);

/* One value of 4 bytes for each column. */
const graft_kir_variable *graft_panel_by_column(graft_panels *panels, const char *name,
                                                graft_dtype dtype);

/* Where such an array has the column that the current pass is at. */
static inline graft_kir_value graft_panel_slot(const graft_panels *panels, graft_kir_value column) {
  return panels->sizes.in_registers ? panels->column_slot : column;
}

/* These two take the element that the current pass is at. */
graft_kir_value graft_panel_get(graft_panels *panels, graft_panel panel, graft_kir_value row,
                                graft_kir_value column);
void graft_panel_set(graft_panels *panels, graft_panel panel, graft_kir_value row,
                     graft_kir_value column, graft_kir_value value);

graft_kir_value graft_head_index(graft_kir_builder *kir, const graft_head *matrix,
                                 graft_kir_value row, graft_kir_value column);

/* As float32. */
graft_kir_value graft_head_get(graft_kir_builder *kir, const graft_head *matrix,
                               graft_kir_value row, graft_kir_value column);

/* ------------------------------------------------------------------------ Passes
 * Each opens loops that the group's lanes share, and graft_panel_close ends it. A pass sees all
 * that earlier passes have stored. */

/* Returns the column. */
graft_kir_value graft_panel_open_columns(graft_panels *panels);

/* Every element of `row_count` rows, of a panel that has `max_rows`. They can be reduced into an
 * array by column. That then holds only the lane's share, until graft_panel_combine. */
void graft_panel_open_sweep(graft_panels *panels, int32_t max_rows, graft_kir_value row_count,
                            graft_kir_value *out_row, graft_kir_value *out_column);

void graft_panel_combine(graft_panels *panels, const graft_kir_variable *by_column,
                         graft_primitive combiner);

/* Every score, in any order. What depends only on the row goes between the two calls. */
graft_kir_value graft_panel_open_rows(graft_panels *panels, graft_kir_value row_count,
                                      graft_kir_value *out_lanes_column);
graft_kir_value graft_panel_open_row(graft_panels *panels, graft_kir_value lanes_column);

/* For panels in memory. `length` places of so many rows, of which adjacent lanes, or the elements
 * of a vector, take adjacent ones. Returns the row. */
graft_kir_value graft_panel_open_grid(graft_panels *panels, graft_kir_value row_count,
                                      int32_t max_length, graft_kir_value length,
                                      graft_kir_value *out_place);

void graft_panel_close(graft_panels *panels);

/* ------------------------------------------------------------------------ Whole passes */

void graft_panel_clear(graft_panels *panels, graft_panel resident, graft_kir_value width);

/* The rows from `first`, of which there must be `count`. */
void graft_panel_load_streamed(graft_panels *panels, graft_panel streamed, const graft_head *from,
                               graft_kir_value first, graft_kir_value count);

/* Columns past the matrix's last row repeat that row, and are not stored. Both functions may
 * overwrite the streamed panel `spare`. Storing multiplies each column by its factor. */
void graft_panel_load_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                               const graft_head *from, graft_kir_value first);
void graft_panel_store_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                                const graft_kir_variable *factors, const graft_head *to,
                                graft_kir_value first);

/* scores = streamed @ resident. Each sum runs over the width in order, so exchanging the two sides
 * gives the same bits. */
void graft_panel_multiply(graft_panels *panels, graft_panel scores, graft_panel streamed,
                          graft_panel resident, graft_kir_value count, graft_kir_value width);

/* resident = resident * factors + streamed^T @ scores. `factors` is by column, or NULL for 1. */
void graft_panel_accumulate(graft_panels *panels, graft_panel resident,
                            const graft_kir_variable *factors, graft_panel streamed,
                            graft_panel scores, graft_kir_value count, graft_kir_value width);

#endif
