/* Lowering: a contraction for groups of several lanes, as on a GPU.
 *
 * For each block of the depth, the lanes together load both factors into workgroup memory, and then
 * each multiplies its own tile in registers. A tile's rows are adjacent, and its columns lie a row
 * of lanes apart, so that lanes side by side read and store elements side by side.
 *
 * If the plugin lowers the number of lanes, several groups share a block. Each then loads all of
 * it, and computes the tiles of its own lanes. */
#include <assert.h>

#include "compiler/kernel/tiler.h"

#define ROW GRAFT_AXIS_ROW
#define COLUMN GRAFT_AXIS_COLUMN
#define DEPTH GRAFT_AXIS_DEPTH

enum {
  MAX_TILE_SIDE = 8,
  SPARE_ELEMENTS = 4, /* After each line, so that lanes which go across lines use other banks. */
};

typedef struct tile_nest {
  graft_tiler tiler;
  graft_kir_builder *kir;
  const graft_contraction *plan;
  const graft_kir_variable *left, *right; /* Each has a line for each position of the depth. */
  graft_kir_value row, column;            /* The first of the lane's tile, in the block. */
  int32_t column_step;
  const graft_kir_variable *sums[MAX_TILE_SIDE][MAX_TILE_SIDE];
} tile_nest;

static int32_t pitch_of(const tile_nest *nest, graft_axis axis) {
  return (int32_t)nest->plan->block[axis] + SPARE_ELEMENTS;
}

/* Opens two blocks, in which the lanes share out the numbers below `count`. The loop is the same in
 * all lanes, so that it can be unrolled. */
static graft_kir_value open_shares(const graft_tiler *tiler, int64_t count) {
  graft_kir_builder *kir = tiler->kir;
  graft_kir_value end = graft_kir_number(kir, count);
  graft_kir_value first = graft_kir_counter(kir, "share", end->type.dtype);
  graft_kir_value next = graft_kir_add(kir, first, graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT));
  graft_kir_open_for(kir, first, graft_kir_number(kir, 0), graft_kir_less(kir, first, end), next);
  graft_kir_value lane = graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX);
  graft_kir_value i = graft_kir_let(kir, "i", graft_kir_add(kir, first, lane));
  if (count % tiler->lowerer->schedule->lanes)
    graft_kir_open_if(kir, graft_kir_less(kir, i, end));
  else
    graft_kir_open_block(kir);
  return i;
}

static void close_shares(const graft_tiler *tiler) {
  graft_kir_close(tiler->kir);
  graft_kir_close(tiler->kir);
}

void graft_tiler_declare_shared_tables(graft_tiler *tiler, int32_t depth_blocks) {
  const graft_dtype index_dtype = tiler->lowerer->schedule->index_dtype;
  for (graft_axis axis = ROW; axis < GRAFT_AXIS_COUNT; axis++) {
    const int32_t length = (int32_t)tiler->plan->block[axis] * (axis == DEPTH ? depth_blocks : 1);
    for (int32_t i = 0; i < tiler->domain->access_count; i++)
      if (tiler->axes[axis].strides[i][0])
        tiler->axes[axis].tables[i] =
            graft_kir_group_array(tiler->kir, "offsets", index_dtype, length);
  }
}

void graft_tiler_share_tables(const graft_tiler *tiler, graft_axis axis, graft_kir_value first,
                              graft_kir_value start) {
  graft_kir_builder *kir = tiler->kir;
  const graft_tiled_axis *lowered = &tiler->axes[axis];
  graft_kir_value i = open_shares(tiler, tiler->plan->block[axis]);
  graft_kir_value position =
      graft_kir_least(kir, graft_kir_add(kir, first, i), graft_kir_plus(kir, lowered->size, -1));
  graft_kir_value offsets[GRAFT_MAX_CONTRACTION_ACCESSES];
  graft_tiler_offsets(tiler, axis, position, offsets);
  i = graft_tiler_entry(tiler, axis, i);
  if (start) i = graft_kir_add(kir, start, i);
  for (int32_t access = 0; access < tiler->domain->access_count; access++)
    if (offsets[access]) graft_kir_store(kir, lowered->tables[access], i, offsets[access]);
  close_shares(tiler);
}

static void load_factor(const tile_nest *nest, const graft_matrix *factor,
                        const graft_kir_variable *array) {
  graft_kir_builder *kir = nest->kir;
  const int64_t *block = nest->plan->block;
  graft_kir_value i = open_shares(&nest->tiler, block[factor->along] * block[factor->across]);
  graft_kir_value length = graft_kir_number(kir, block[factor->along]);
  graft_kir_value along = graft_kir_let(kir, "along", graft_kir_rem(kir, i, length));
  graft_kir_value across = graft_kir_let(kir, "across", graft_kir_div(kir, i, length));
  graft_tiler_locate(&nest->tiler, factor, along, across);
  graft_kir_value value = graft_lower_value(nest->tiler.lowerer, factor->value);

  const bool is_along_depth = factor->along == DEPTH;
  graft_kir_value k = is_along_depth ? along : across;
  const int32_t pitch = pitch_of(nest, is_along_depth ? factor->across : factor->along);
  graft_kir_value at =
      graft_kir_add(kir, graft_kir_times(kir, k, pitch), is_along_depth ? across : along);
  graft_kir_value is_inside = graft_kir_less(kir, k, nest->tiler.axes[DEPTH].count);
  graft_kir_value zero = graft_kir_constant(kir, nest->tiler.dtype, 0);
  graft_kir_store(kir, array, at, graft_kir_select(kir, is_inside, value, zero));
  close_shares(&nest->tiler);
}

static void multiply_tile(const tile_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  graft_kir_value depth = graft_kir_number(kir, plan->block[DEPTH]);
  graft_kir_value k = graft_kir_open_range(kir, "k", graft_kir_number(kir, 0), depth, 1);
  graft_kir_value left =
      graft_kir_add(kir, graft_kir_times(kir, k, pitch_of(nest, ROW)), nest->row);
  graft_kir_value right =
      graft_kir_add(kir, graft_kir_times(kir, k, pitch_of(nest, COLUMN)), nest->column);
  graft_kir_value columns[MAX_TILE_SIDE];
  for (int32_t c = 0; c < plan->tile_vectors; c++) {
    graft_kir_value at = graft_kir_plus(kir, right, c * nest->column_step);
    columns[c] = graft_kir_let(kir, "b", graft_kir_load(kir, nest->right, at));
  }
  for (int32_t r = 0; r < plan->tile_rows; r++) {
    graft_kir_value a =
        graft_kir_let(kir, "a", graft_kir_load(kir, nest->left, graft_kir_plus(kir, left, r)));
    for (int32_t c = 0; c < plan->tile_vectors; c++) {
      graft_kir_value sum = graft_kir_read(kir, nest->sums[r][c]);
      graft_kir_assign(kir, nest->sums[r][c], graft_kir_multiply_add(kir, a, columns[c], sum));
    }
  }
  graft_kir_close(kir);
}

/* Registers cannot be indexed. So each round takes the tile's first row and moves the others up,
 * and the source has the epilogue once for each column, not for each element. */
static void finish_tile(const tile_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  const graft_tiled_axis *axes = nest->tiler.axes;
  graft_kir_value end =
      graft_kir_least(kir, graft_kir_plus(kir, nest->row, plan->tile_rows), axes[ROW].count);
  graft_kir_value row =
      graft_kir_open_range(kir, "row", nest->row, graft_kir_let(kir, "end", end), 1);
  for (int32_t c = 0; c < plan->tile_vectors; c++) {
    graft_kir_value column = graft_kir_plus(kir, nest->column, c * nest->column_step);
    graft_kir_open_if(kir, graft_kir_less(kir, column, axes[COLUMN].count));
    graft_kir_value sum =
        graft_tiler_mend(&nest->tiler, row, column, graft_kir_read(kir, nest->sums[0][c]));
    graft_tiler_locate(&nest->tiler, &plan->result, column, row);
    graft_tiler_finish(&nest->tiler, sum);
    graft_kir_close(kir);
    for (int32_t r = 1; r < plan->tile_rows; r++)
      graft_kir_assign(kir, nest->sums[r - 1][c], graft_kir_read(kir, nest->sums[r][c]));
  }
  graft_kir_close(kir);
}

static void declare_arrays(tile_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  graft_tiler *tiler = &nest->tiler;
  const int64_t *block = nest->plan->block;
  const int32_t depth = (int32_t)block[DEPTH];
  nest->left = graft_kir_group_array(kir, "left", tiler->dtype, depth * pitch_of(nest, ROW));
  nest->right = graft_kir_group_array(kir, "right", tiler->dtype, depth * pitch_of(nest, COLUMN));
  graft_tiler_declare_shared_tables(tiler, 1);
}

static void find_tile(tile_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  const graft_lowerer *lowerer = nest->tiler.lowerer;
  graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  graft_kir_value sharers =
      graft_kir_div(kir, graft_kir_number(kir, lowerer->schedule->lanes), lanes);
  graft_kir_value block = graft_kir_let(kir, "block", graft_kir_div(kir, lowerer->group, sharers));
  graft_tiler_find_block(&nest->tiler, block, graft_kir_number(kir, plan->block[ROW]),
                         graft_kir_number(kir, plan->block[COLUMN]));

  graft_kir_value lane = graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX);
  graft_kir_value before = graft_kir_mul(kir, graft_kir_rem(kir, lowerer->group, sharers), lanes);
  graft_kir_value tile = graft_kir_let(kir, "tile", graft_kir_add(kir, before, lane));
  nest->column_step = (int32_t)plan->block[COLUMN] / plan->tile_vectors;
  graft_kir_value step = graft_kir_number(kir, nest->column_step);
  nest->row = graft_kir_let(kir, "row",
                            graft_kir_times(kir, graft_kir_div(kir, tile, step), plan->tile_rows));
  nest->column = graft_kir_let(kir, "column", graft_kir_rem(kir, tile, step));
}

void graft_lower_tiles(graft_lowerer *lowerer) {
  tile_nest nest = {.kir = &lowerer->builder, .plan = &lowerer->schedule->contraction};
  graft_kir_builder *kir = nest.kir;
  graft_tiler *tiler = &nest.tiler;
  const graft_contraction *plan = nest.plan;
  assert(plan->tile_rows <= MAX_TILE_SIDE && plan->tile_vectors <= MAX_TILE_SIDE);
  assert(plan->result.along == COLUMN);
  graft_tiler_begin(lowerer, tiler);
  declare_arrays(&nest);
  find_tile(&nest);
  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_tiler_share_tables(tiler, ROW, tiler->axes[ROW].first, NULL);
  graft_tiler_share_tables(tiler, COLUMN, tiler->axes[COLUMN].first, NULL);
  graft_tiler_share_tables(tiler, DEPTH, zero, NULL);
  for (int32_t r = 0; r < plan->tile_rows; r++)
    for (int32_t c = 0; c < plan->tile_vectors; c++)
      nest.sums[r][c] = graft_kir_mutable(kir, "sum", graft_kir_constant(kir, tiler->dtype, 0));

  const int32_t depth = (int32_t)plan->block[DEPTH];
  graft_kir_value first = graft_kir_open_range(kir, "depth", zero, tiler->axes[DEPTH].size, depth);
  graft_tiler_set_block(tiler, DEPTH, first, graft_kir_number(kir, depth));
  graft_kir_barrier(kir);
  load_factor(&nest, &plan->left, nest.left);
  load_factor(&nest, &plan->right, nest.right);
  graft_kir_barrier(kir);
  graft_tiler_share_tables(tiler, DEPTH, graft_kir_plus(kir, first, depth), NULL);
  multiply_tile(&nest);
  graft_kir_close(kir);
  finish_tile(&nest);
}
