/* A contraction: a region whose one reduction sums the products of two factors, each of which is
 * broadcast along some loop of the other. Matrix products and all three passes of convolution are
 * contractions, and differ only in their strides. Whatever computes a factor's elements, and
 * whatever follows from the sum, is fused. */
#ifndef GRAFT_SCHEDULE_CONTRACTION_H
#define GRAFT_SCHEDULE_CONTRACTION_H

#include "compiler/schedule/analysis.h"
#include "compiler/schedule/tuning.h"

/* result[batch, row, column] follows from the sum over the depth of
 * left[batch, row, depth] * right[batch, depth, column]. */
typedef enum graft_axis {
  GRAFT_AXIS_BATCH,
  GRAFT_AXIS_ROW,
  GRAFT_AXIS_COLUMN,
  GRAFT_AXIS_DEPTH,
  GRAFT_AXIS_COUNT,
} graft_axis;

/* An axis counts through several loops of the domain in row-major order, as a convolution's rows
 * count through images, heights and widths. */
typedef struct graft_axis_loops {
  int32_t rank;
  int32_t loops[GRAFT_MAX_RANK]; /* Outermost first. -1 is padding, of size 1. */
  int64_t size;
} graft_axis_loops;

/* The left factor, the right one or the result, and the order in which a kernel goes through it. */
typedef struct graft_matrix {
  const graft_node *value; /* The factor, or the sum. */
  uint32_t accesses;       /* A bit for each of the domain's that it loads or stores. */
  graft_axis along, across;

  /* How many consecutive positions along `along` are evenly spaced in all its accesses. An
   * argument. */
  int64_t run_length;
  bool is_contiguous; /* Whether that spacing is 1 or 0 in each. */
  bool is_plain;      /* Whether the factor is just a load. */

  /* With fragments. These accesses can move so many elements along `along` at once, if the launch
   * finds their starts aligned. `is_aligned` says that their strides allow it, and is an argument.
   */
  uint32_t chunked_accesses;
  int32_t chunk_length;
  bool is_aligned;
} graft_matrix;

typedef struct graft_contraction {
  graft_axis_loops axes[GRAFT_AXIS_COUNT];
  graft_matrix left, right, result;

  /* The left factor has its own element for each column too, side by side in memory. That is so in
   * a depthwise convolution, whose columns are the channels. Only for a target with vectors. */
  bool is_depthwise;

  /* A group computes one block of rows and columns of the result, and takes one block of the depth
   * at a time. With one lane these are arguments. */
  int64_t block[GRAFT_AXIS_COUNT];

  /* The sums that a lane keeps in registers. Each of those holds `vector_width` columns. */
  int32_t tile_rows, tile_vectors, vector_width;

  /* With matrix fragments in place of such tiles, each 32 lanes keep the sums of one part of the
   * block. `pitch` is then that of the sums on their way out, and no argument. */
  bool has_fragments;
  graft_dtype fragment_dtype;
  int32_t part_rows, part_columns;

  /* With one lane. */
  int32_t max_block[GRAFT_AXIS_COUNT];
  int32_t block_elements;   /* Of the array of sums, and of that of the packed right factor. */
  int64_t pitch;            /* Of their lines, which should not share cache sets. An argument. */
  int32_t staging_elements; /* Of the array for a strip of the left factor, or to transpose. */
  int32_t strip_rows;       /* Of the left factor, if it is packed. Otherwise 0. */
} graft_contraction;

/* Fills in the axes and the matrices. False if the region is no contraction, or too small to gain
 * from tiles. */
bool graft_contraction_find(const graft_analysis *analysis, const graft_target *target,
                            graft_contraction *out_contraction);

/* The same product, with rows for columns and the right factor on the left. */
graft_contraction graft_contraction_transposed(const graft_contraction *contraction);

/* Makes the kernel traverse the matrix along that one of its two axes. */
void graft_matrix_orient(graft_matrix *matrix, const graft_contraction *contraction,
                         const graft_domain *domain, graft_axis along);

/* Pads the axis to that rank, so that one kernel serves several. */
void graft_axis_pad(graft_axis_loops *axis, int32_t rank);

/* The size of the axis's loop with that index, and an access's stride in it. */
int64_t graft_axis_loop_size(const graft_axis_loops *axis, const graft_domain *domain,
                             int32_t loop);
int64_t graft_axis_stride(const graft_axis_loops *axis, const graft_domain *domain, int32_t access,
                          int32_t loop);

bool graft_axis_moves(const graft_axis_loops *axis, const graft_domain *domain, int32_t access);

/* One for each block of the result. */
int64_t graft_contraction_count_groups(const graft_contraction *contraction);

/* Chooses the blocks and tiles for the target, as near to `wanted` as fits, and returns the number
 * of groups.
 */
uint64_t graft_contraction_tile(graft_contraction *contraction, const graft_domain *domain,
                                const graft_target *target, graft_tiling wanted);

/* ------------------------------------------------------------------------ tiling_fragments.c */

/* Whether both factors are widened from one of the target's fragment_dtypes. */
bool graft_contraction_takes_fragments(const graft_contraction *contraction,
                                       const graft_target *target);

/* For such a contraction, once its matrices are oriented. */
void graft_contraction_choose_fragments(graft_contraction *contraction, const graft_domain *domain,
                                        const graft_target *target, int32_t wanted_rows);

#endif
