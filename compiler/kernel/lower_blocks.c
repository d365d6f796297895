/* Lowering: a contraction for groups of one lane, as on a CPU.
 *
 * A group keeps the sums of its block in private memory. For each block of the depth it packs the
 * right factor there too, and then goes through the block tile by tile. A tile's sums stay in
 * vector registers, while it streams vectors of the right factor from the core's cache and
 * multiplies them by single elements of the left one. */
#include <assert.h>

#include "compiler/kernel/tiler.h"

#define ROW GRAFT_AXIS_ROW
#define COLUMN GRAFT_AXIS_COLUMN
#define DEPTH GRAFT_AXIS_DEPTH

enum { MAX_TILE_ROWS = 6, MAX_TILE_VECTORS = 4 };

typedef struct block_nest {
  graft_tiler tiler;
  graft_kir_builder *kir;
  const graft_contraction *plan;
  graft_packed sums, right; /* Both have their lines along the columns. */
  const graft_kir_variable *staging;
} block_nest;

static graft_tiled_range whole_block(const block_nest *nest, graft_axis axis) {
  return (graft_tiled_range){graft_kir_number(nest->kir, 0), nest->tiler.axes[axis].count};
}

/* Opens a loop over the block in strips of that length, and returns the strip. */
static graft_tiled_range open_strips(const block_nest *nest, graft_axis axis, int32_t length) {
  graft_kir_builder *kir = nest->kir;
  const graft_tiled_range block = whole_block(nest, axis);
  graft_kir_value first = graft_kir_open_range(kir, "strip", block.first, block.end, length);
  graft_kir_value next = graft_kir_add(kir, first, graft_kir_number(kir, length));
  return (graft_tiled_range){first,
                             graft_kir_let(kir, "stop", graft_kir_least(kir, next, block.end))};
}

static graft_kir_value packed_index(graft_kir_builder *kir, graft_packed packed,
                                    graft_kir_value line, graft_kir_value position) {
  return graft_kir_add(kir, graft_kir_mul(kir, line, packed.pitch), position);
}

static graft_kir_value zeros(const block_nest *nest) {
  graft_kir_value zero = graft_kir_constant(nest->kir, nest->tiler.dtype, 0);
  return graft_kir_splat(nest->kir, zero, nest->plan->vector_width);
}

/* ------------------------------------------------------------------------ Packing */

/* The staging array, with its lines along that axis. A vector of padding after each line avoids
 * cache set conflicts. */
static graft_packed staged(const block_nest *nest, graft_axis along) {
  const int32_t pitch = nest->plan->max_block[along] + nest->plan->vector_width;
  return (graft_packed){nest->staging, graft_kir_number(nest->kir, pitch)};
}

/* Moves a square of `vector_width` lines. Past `line_count` it repeats the last line. */
static void transpose_square(const block_nest *nest, graft_packed from, graft_kir_value from_start,
                             graft_kir_value line_count, graft_packed to,
                             graft_kir_value to_start) {
  graft_kir_builder *kir = nest->kir;
  const int32_t width = nest->plan->vector_width;
  graft_kir_value last = graft_kir_let(kir, "last", graft_kir_plus(kir, line_count, -1));
  graft_kir_value lines[GRAFT_KIR_MAX_WIDTH];
  for (int32_t i = 0; i < width; i++) {
    graft_kir_value line = graft_kir_least(kir, graft_kir_number(kir, i), last);
    graft_kir_value at = packed_index(kir, from, line, from_start);
    lines[i] = graft_kir_let(kir, "line", graft_kir_load_vector(kir, from.array, at, width));
  }
  graft_kir_transpose(kir, lines, width);
  for (int32_t i = 0; i < width; i++)
    graft_kir_store(kir, to.array, packed_index(kir, to, graft_kir_number(kir, i), to_start),
                    lines[i]);
}

static void pack_right_along_depth(const block_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const int32_t width = nest->plan->vector_width;
  const graft_tiled_range depth = whole_block(nest, DEPTH);
  const graft_packed lines = staged(nest, DEPTH);
  const graft_tiled_range columns = open_strips(nest, COLUMN, width);
  graft_tiler_pack(&nest->tiler, &nest->plan->right, depth, columns, lines);
  graft_kir_value k = graft_kir_open_range(kir, "k", depth.first, depth.end, width);
  graft_kir_value to = graft_kir_let(kir, "to", packed_index(kir, nest->right, k, columns.first));
  transpose_square(nest, lines, k, graft_kir_sub(kir, columns.end, columns.first), nest->right, to);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

/* The columns that fill up the last vector are zeroed, since stale bits could be slow subnormals.
 */
static void pack_right_along_columns(const block_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const graft_tiled_range depth = whole_block(nest, DEPTH), columns = whole_block(nest, COLUMN);
  if (nest->plan->vector_width > 1) {
    graft_kir_value width = graft_kir_number(kir, nest->plan->vector_width);
    graft_kir_value tail = graft_kir_let(kir, "tail", graft_kir_rem(kir, columns.end, width));
    graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, tail));
    graft_kir_value k = graft_kir_open_range(kir, "k", depth.first, depth.end, 1);
    graft_kir_value at = packed_index(kir, nest->right, k, graft_kir_sub(kir, columns.end, tail));
    graft_kir_store(kir, nest->right.array, at, zeros(nest));
    graft_kir_close(kir);
    graft_kir_close(kir);
  }
  graft_tiler_pack(&nest->tiler, &nest->plan->right, columns, depth, nest->right);
}

/* ------------------------------------------------------------------------ Tiles */

/* Where a tile finds the left factor: in `memory`, at the row's offset plus the depth's. */
typedef struct left_rows {
  const graft_kir_variable *memory;
  graft_kir_value offsets[MAX_TILE_ROWS];
  const graft_kir_variable *depth_table; /* If this is NULL, the depth has this stride: */
  int32_t depth_stride;
} left_rows;

typedef struct tile {
  int32_t vector_count;
  const graft_kir_variable *sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
} tile;

static void multiply_step(const block_nest *nest, const left_rows *left, const tile *held,
                          graft_kir_value k, graft_kir_value column) {
  graft_kir_builder *kir = nest->kir;
  const int32_t width = nest->plan->vector_width;
  graft_kir_value start = graft_kir_let(kir, "at", packed_index(kir, nest->right, k, column));
  graft_kir_value vectors[MAX_TILE_VECTORS];
  for (int32_t v = 0; v < held->vector_count; v++) {
    graft_kir_value at = graft_kir_plus(kir, start, v * width);
    vectors[v] = graft_kir_let(kir, "b", graft_kir_load_vector(kir, nest->right.array, at, width));
  }
  graft_kir_value offset = left->depth_table
                               ? graft_kir_load(kir, left->depth_table, k)
                               : graft_kir_mul(kir, k, graft_kir_number(kir, left->depth_stride));
  if (nest->plan->is_depthwise)
    offset = graft_kir_add(kir, offset, graft_kir_add(kir, nest->tiler.axes[COLUMN].first, column));
  offset =
      graft_kir_let(kir, "offset",
                    graft_kir_convert(kir, offset, graft_lower_address_dtype(nest->tiler.lowerer)));
  for (int32_t r = 0; r < nest->plan->tile_rows; r++) {
    graft_kir_value at = graft_kir_add(kir, left->offsets[r], offset);
    graft_kir_value element = graft_kir_splat(kir, graft_kir_load(kir, left->memory, at), width);
    if (!nest->plan->is_depthwise) element = graft_kir_let(kir, "a", element);
    for (int32_t v = 0; v < held->vector_count; v++) {
      if (nest->plan->is_depthwise)
        element =
            graft_kir_load_vector(kir, left->memory, graft_kir_plus(kir, at, v * width), width);
      graft_kir_value sum = graft_kir_read(kir, held->sums[r][v]);
      graft_kir_assign(kir, held->sums[r][v],
                       graft_kir_multiply_add(kir, element, vectors[v], sum));
    }
  }
}

/* A tile's sums start from zero in each block of the depth, which keeps rounding errors small. */
static void save_tile(const block_nest *nest, const tile *held, graft_kir_value start) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  graft_kir_value places[MAX_TILE_ROWS][MAX_TILE_VECTORS];
  for (int32_t r = 0; r < plan->tile_rows; r++) {
    graft_kir_value line = packed_index(kir, nest->sums, graft_kir_number(kir, r), start);
    line = graft_kir_let(kir, "line", line);
    for (int32_t v = 0; v < held->vector_count; v++)
      places[r][v] = graft_kir_plus(kir, line, v * plan->vector_width);
  }
  graft_kir_value first = nest->tiler.axes[DEPTH].first;
  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, first));
  for (int32_t r = 0; r < plan->tile_rows; r++) {
    for (int32_t v = 0; v < held->vector_count; v++) {
      graft_kir_value old =
          graft_kir_load_vector(kir, nest->sums.array, places[r][v], plan->vector_width);
      graft_lower_combine(nest->tiler.lowerer, GRAFT_PRIMITIVE_add, held->sums[r][v], old);
    }
  }
  graft_kir_close(kir);
  for (int32_t r = 0; r < plan->tile_rows; r++)
    for (int32_t v = 0; v < held->vector_count; v++)
      graft_kir_store(kir, nest->sums.array, places[r][v], graft_kir_read(kir, held->sums[r][v]));
}

/* Takes tiles of that many vectors from `cursor` on, for as long as each vector has some column. */
static void lower_tiles(const block_nest *nest, const left_rows *left, graft_kir_value row,
                        const graft_kir_variable *cursor, int32_t vector_count) {
  graft_kir_builder *kir = nest->kir;
  const int32_t width = nest->plan->vector_width;
  graft_kir_value column = graft_kir_read(kir, cursor);
  graft_kir_value last_vector = graft_kir_plus(kir, column, (vector_count - 1) * width);
  graft_kir_open_while(kir, graft_kir_less(kir, last_vector, nest->tiler.axes[COLUMN].count));

  tile held = {.vector_count = vector_count};
  for (int32_t r = 0; r < nest->plan->tile_rows; r++)
    for (int32_t v = 0; v < vector_count; v++)
      held.sums[r][v] = graft_kir_mutable(kir, "sum", zeros(nest));
  const graft_tiled_range depth = whole_block(nest, DEPTH);
  multiply_step(nest, left, &held, graft_kir_open_range(kir, "k", depth.first, depth.end, 1),
                column);
  graft_kir_close(kir);

  save_tile(nest, &held, graft_kir_let(kir, "at", packed_index(kir, nest->sums, row, column)));
  graft_kir_assign(kir, cursor, graft_kir_plus(kir, column, vector_count * width));
  graft_kir_close(kir);
}

/* A tile that reaches past the strip repeats its last row. */
static left_rows find_left_rows(const block_nest *nest, graft_tiled_range strip,
                                graft_kir_value row) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  const graft_tiler *tiler = &nest->tiler;
  const int32_t access = __builtin_ctz(plan->left.accesses);
  const bool is_along_rows = plan->left.along == ROW;
  left_rows left = {.memory = nest->staging, .depth_stride = is_along_rows ? plan->strip_rows : 1};
  if (!plan->strip_rows)
    left = (left_rows){.memory = tiler->lowerer->accesses[access].memory,
                       .depth_table = tiler->axes[DEPTH].tables[access]};

  for (int32_t r = 0; r < plan->tile_rows; r++) {
    graft_kir_value at =
        graft_kir_least(kir, graft_kir_plus(kir, row, r), graft_kir_plus(kir, strip.end, -1));
    if (plan->strip_rows) {
      at = graft_kir_sub(kir, at, strip.first);
      if (!is_along_rows) at = graft_kir_mul(kir, at, staged(nest, DEPTH).pitch);
    } else {
      at = graft_kir_load(kir, tiler->axes[ROW].tables[access], at);
      at = graft_kir_add(kir, tiler->batch_offsets[access], at);
    }
    left.offsets[r] = graft_kir_let(
        kir, "row", graft_kir_convert(kir, at, graft_lower_address_dtype(nest->tiler.lowerer)));
  }
  return left;
}

static void multiply_strip(const block_nest *nest, graft_tiled_range strip) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  graft_kir_value row = graft_kir_open_range(kir, "row", strip.first, strip.end, plan->tile_rows);
  const left_rows left = find_left_rows(nest, strip, row);
  const graft_kir_variable *cursor = graft_kir_mutable(kir, "column", graft_kir_number(kir, 0));
  for (int32_t count = plan->tile_vectors; count; count /= 2)
    lower_tiles(nest, &left, row, cursor, count);
  graft_kir_close(kir);
}

static void multiply_block(const block_nest *nest) {
  const graft_contraction *plan = nest->plan;
  if (!plan->strip_rows) {
    multiply_strip(nest, whole_block(nest, ROW));
    return;
  }
  const graft_tiled_range depth = whole_block(nest, DEPTH);
  const graft_tiled_range strip = open_strips(nest, ROW, plan->strip_rows);
  const graft_packed by_depth = {nest->staging, graft_kir_number(nest->kir, plan->strip_rows)};
  if (plan->left.along == ROW)
    graft_tiler_pack(&nest->tiler, &plan->left, strip, depth, by_depth);
  else
    graft_tiler_pack(&nest->tiler, &plan->left, depth, strip, staged(nest, DEPTH));
  multiply_strip(nest, strip);
  graft_kir_close(nest->kir);
}

/* ------------------------------------------------------------------------ The block */

/* A NaN is rare, so this first looks for one in the sum of all the block's vectors. */
static void mend_sums(const block_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const int32_t width = nest->plan->vector_width;
  const graft_tiled_range rows = whole_block(nest, ROW), columns = whole_block(nest, COLUMN);
  const graft_kir_variable *all = graft_kir_mutable(kir, "all", zeros(nest));
  graft_kir_value row = graft_kir_open_range(kir, "row", rows.first, rows.end, 1);
  graft_kir_value column = graft_kir_open_range(kir, "column", columns.first, columns.end, width);
  graft_kir_value at = packed_index(kir, nest->sums, row, column);
  graft_lower_combine(nest->tiler.lowerer, GRAFT_PRIMITIVE_add, all,
                      graft_kir_load_vector(kir, nest->sums.array, at, width));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_store(kir, nest->staging, rows.first, graft_kir_read(kir, all));
  graft_kir_value total = graft_kir_load(kir, nest->staging, rows.first);
  for (int32_t i = 1; i < width; i++)
    total = graft_kir_apply(kir, GRAFT_PRIMITIVE_add, total,
                            graft_kir_load(kir, nest->staging, graft_kir_number(kir, i)));
  total = graft_kir_let(kir, "total", total);

  graft_kir_open_if(kir, graft_kir_apply(kir, GRAFT_PRIMITIVE_ne, total, total));
  row = graft_kir_open_range(kir, "row", rows.first, rows.end, 1);
  column = graft_kir_open_range(kir, "column", columns.first, columns.end, 1);
  at = graft_kir_let(kir, "at", packed_index(kir, nest->sums, row, column));
  graft_kir_store(
      kir, nest->sums.array, at,
      graft_tiler_mend(&nest->tiler, row, column, graft_kir_load(kir, nest->sums.array, at)));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static void unpack_along_rows(const block_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const int32_t width = nest->plan->vector_width;
  const graft_tiled_range rows = whole_block(nest, ROW);
  const graft_packed lines = staged(nest, ROW);
  const graft_tiled_range columns = open_strips(nest, COLUMN, width);
  graft_kir_value row = graft_kir_open_range(kir, "row", rows.first, rows.end, width);
  graft_kir_value from =
      graft_kir_let(kir, "from", packed_index(kir, nest->sums, row, columns.first));
  transpose_square(nest, nest->sums, from, graft_kir_sub(kir, rows.end, row), lines, row);
  graft_kir_close(kir);
  graft_tiler_unpack(&nest->tiler, rows, columns, lines);
  graft_kir_close(kir);
}

static void declare_arrays(block_nest *nest, graft_kir_value pitch) {
  graft_kir_builder *kir = nest->kir;
  graft_tiler *tiler = &nest->tiler;
  const graft_contraction *plan = nest->plan;
  const int32_t width = plan->vector_width;
  const int32_t length = plan->block_elements;
  assert(width * (plan->max_block[ROW] + width) <= plan->staging_elements);
  nest->sums =
      (graft_packed){graft_kir_vector_array(kir, "sums", tiler->dtype, length, width), pitch};
  nest->right =
      (graft_packed){graft_kir_vector_array(kir, "right", tiler->dtype, length, width), pitch};
  nest->staging =
      graft_kir_vector_array(kir, "staging", tiler->dtype, plan->staging_elements, width);

  const graft_dtype index_dtype = tiler->lowerer->schedule->index_dtype;
  for (graft_axis axis = ROW; axis < GRAFT_AXIS_COUNT; axis++)
    for (int32_t i = 0; i < tiler->domain->access_count; i++)
      if (tiler->axes[axis].strides[i][0])
        tiler->axes[axis].tables[i] =
            graft_kir_array(kir, "offsets", index_dtype, plan->max_block[axis]);
}

void graft_lower_blocks(graft_lowerer *lowerer) {
  block_nest nest = {.kir = &lowerer->builder, .plan = &lowerer->schedule->contraction};
  graft_kir_builder *kir = nest.kir;
  graft_tiler *tiler = &nest.tiler;
  const graft_contraction *plan = nest.plan;
  assert(plan->tile_rows <= MAX_TILE_ROWS && plan->tile_vectors <= MAX_TILE_VECTORS);
  graft_tiler_begin(lowerer, tiler);
  graft_kir_value rows = graft_lower_size(lowerer, "block_rows", plan->block[ROW]);
  graft_kir_value columns = graft_lower_size(lowerer, "block_columns", plan->block[COLUMN]);
  graft_kir_value depth = graft_lower_size(lowerer, "block_depth", plan->block[DEPTH]);
  declare_arrays(&nest, graft_lower_size(lowerer, "pitch", plan->pitch));
  graft_tiler_find_block(tiler, lowerer->group, rows, columns);
  graft_tiler_fill_tables(tiler, ROW);
  graft_tiler_fill_tables(tiler, COLUMN);

  graft_kir_value first = graft_kir_counter(kir, "depth", lowerer->schedule->index_dtype);
  graft_kir_open_for(kir, first, graft_kir_number(kir, 0),
                     graft_kir_less(kir, first, tiler->axes[DEPTH].size),
                     graft_kir_add(kir, first, depth));
  graft_tiler_set_block(tiler, DEPTH, first, depth);
  graft_tiler_fill_tables(tiler, DEPTH);
  if (plan->right.along == DEPTH)
    pack_right_along_depth(&nest);
  else
    pack_right_along_columns(&nest);
  multiply_block(&nest);
  graft_kir_close(kir);

  if (graft_tiler_has_padding(tiler)) mend_sums(&nest);
  if (plan->result.along == ROW)
    unpack_along_rows(&nest);
  else
    graft_tiler_unpack(tiler, whole_block(&nest, COLUMN), whole_block(&nest, ROW), nest.sums);
}
