/* What the lowerings of a contraction share. lower_blocks.c and lower_packing.c build it for groups
 * of one lane, lower_tiles.c and lower_fragments.c for groups of several, and lower_axes.c finds
 * their elements.
 *
 * Each access has a table of offsets for each axis of the block that it moves along. An element is
 * then at the sum of two entries, whatever loops make up the axes. */
#ifndef GRAFT_KERNEL_TILER_H
#define GRAFT_KERNEL_TILER_H

#include "compiler/kernel/lowerer.h"

typedef struct graft_tiled_axis {
  graft_kir_value size;
  graft_kir_value loop_sizes[GRAFT_MAX_RANK], reciprocals[GRAFT_MAX_RANK]; /* But the first. */
  graft_kir_value strides[GRAFT_MAX_CONTRACTION_ACCESSES][GRAFT_MAX_RANK]; /* By access. */
  const graft_kir_variable *tables[GRAFT_MAX_CONTRACTION_ACCESSES]; /* NULL if it does not move. */
  graft_kir_value first, count;                                     /* Of the block at hand. */
} graft_tiled_axis;

typedef struct graft_tiler {
  graft_lowerer *lowerer;
  graft_kir_builder *kir;
  const graft_contraction *plan;
  const graft_domain *domain;
  graft_dtype dtype; /* Of the sums. */
  graft_tiled_axis axes[GRAFT_AXIS_COUNT];
  graft_kir_value batch_offsets[GRAFT_MAX_CONTRACTION_ACCESSES];
} graft_tiler;

/* ------------------------------------------------------------------------ lower_axes.c */

/* Declares the axes' arguments. */
void graft_tiler_begin(graft_lowerer *lowerer, graft_tiler *out_tiler);

/* Finds the block with that number, among those of that many rows and columns. */
void graft_tiler_find_block(graft_tiler *tiler, graft_kir_value number, graft_kir_value rows,
                            graft_kir_value columns);

/* Sets the block at hand along the axis: `length` positions from `first`, or up to its end. */
void graft_tiler_set_block(graft_tiler *tiler, graft_axis axis, graft_kir_value first,
                           graft_kir_value length);

/* Gives, by access, the offset of that position of the axis, or NULL if it does not move. */
void graft_tiler_offsets(const graft_tiler *tiler, graft_axis axis, graft_kir_value position,
                         graft_kir_value *out_offsets);

/* Where the axis's tables have that position of the block. */
graft_kir_value graft_tiler_entry(const graft_tiler *tiler, graft_axis axis,
                                  graft_kir_value position);

/* Points the matrix's accesses at an element of the block, for graft_lower_value and the stores. */
void graft_tiler_locate(const graft_tiler *tiler, const graft_matrix *matrix, graft_kir_value along,
                        graft_kir_value across);

/* Tiles multiply padding like any zero, which makes a NaN of an infinite factor. So where the terms
 * are `mul_padded`, a sum that is NaN is added up again, term by term. */
static inline bool graft_tiler_has_padding(const graft_tiler *tiler) {
  return tiler->plan->result.value->operands[0]->primitive == GRAFT_PRIMITIVE_mul_padded;
}

/* Returns the right sum for that element of the block, given the tiles'. It moves the accesses of
 * the factors. */
graft_kir_value graft_tiler_mend(const graft_tiler *tiler, graft_kir_value row,
                                 graft_kir_value column, graft_kir_value sum);

/* Runs the epilogue on that sum, for the element that the result was last pointed at. */
void graft_tiler_finish(const graft_tiler *tiler, graft_kir_value sum);

/* ------------------------------------------------------------------------ lower_tiles.c
 * For groups of several lanes, whose tables are in workgroup memory. */

/* The depth's tables have room for so many blocks. */
void graft_tiler_declare_shared_tables(graft_tiler *tiler, int32_t depth_blocks);

/* Has the lanes fill in a block of the axis from position `first`, at entry `start` of its tables,
 * or at 0 if that is NULL. Past the end of the axis, the tables repeat its last position. */
void graft_tiler_share_tables(const graft_tiler *tiler, graft_axis axis, graft_kir_value first,
                              graft_kir_value start);

/* ------------------------------------------------------------------------ lower_packing.c
 * For groups of one lane. */

/* The positions from `first` up to `end`, counted from the start of the block. */
typedef struct graft_tiled_range {
  graft_kir_value first, end;
} graft_tiled_range;

/* A matrix in private memory. Its elements lie side by side along one axis, and each line of them
 * starts `pitch` after the last. */
typedef struct graft_packed {
  const graft_kir_variable *array;
  graft_kir_value pitch;
} graft_packed;

/* Fills the axis's tables for the block at hand. */
void graft_tiler_fill_tables(const graft_tiler *tiler, graft_axis axis);

/* Computes that part of a factor into `packed`, with its lines along the factor's `along`. */
void graft_tiler_pack(const graft_tiler *tiler, const graft_matrix *factor, graft_tiled_range along,
                      graft_tiled_range across, graft_packed packed);

/* Runs the epilogue on that part of the result, whose sums `packed` has in the same way. */
void graft_tiler_unpack(const graft_tiler *tiler, graft_tiled_range along, graft_tiled_range across,
                        graft_packed packed);

#endif
