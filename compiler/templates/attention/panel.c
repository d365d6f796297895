#include "compiler/templates/attention/panel.h"

#include <assert.h>

#include "compiler/kernel/fragments.h"
#include "compiler/templates/attention/panel_registers.h"
#include "runtime/base/heap.h"

enum {
  MIN_WIDTH = 64,
  MAX_WIDTH = 256,
  MAX_TILE_ROWS = 6,
  MAX_TILE_VECTORS = 4,
  MAX_COLUMN_ARRAYS = 8,      /* Of graft_panel_by_column, in one kernel. */
  WORKGROUP_BYTES = 32 << 10, /* OpenCL promises no more. */

  /* With one lane, this keeps a streamed panel's rows out of each other's cache sets. It also takes
   * the last register tile of a width that is no multiple of the tile's rows. */
  CACHE_LINE_ELEMENTS = 16,
};

/* ------------------------------------------------------------------------ Sizes */

/* An odd stride spreads a column over the banks of workgroup memory. */
static int32_t column_stride_of(const graft_panel_sizes *sizes, bool has_lanes) {
  return sizes->columns + has_lanes;
}

static int32_t streamed_stride_of(const graft_panel_sizes *sizes, bool has_lanes) {
  return sizes->width + (has_lanes ? 1 : CACHE_LINE_ELEMENTS);
}

static int32_t resident_rows_of(const graft_panel_sizes *sizes) {
  return (int32_t)graft_template_divide_up(sizes->width, sizes->tile_rows) * sizes->tile_rows;
}

static bool fit(const graft_target *target, const graft_panel_sizes *sizes,
                graft_panel_counts counts) {
  const bool has_lanes = target->lanes > 1;
  const int64_t rows = (int64_t)counts.resident * resident_rows_of(sizes) +
                       (int64_t)counts.scores * sizes->rows + MAX_COLUMN_ARRAYS;
  const int64_t elements =
      rows * column_stride_of(sizes, has_lanes) +
      (int64_t)counts.streamed * sizes->rows * streamed_stride_of(sizes, has_lanes);
  return (uint64_t)(elements + 2 * (int64_t)target->lanes) * sizeof(float) <=
         (has_lanes ? WORKGROUP_BYTES : target->private_bytes);
}

bool graft_panel_choose_sizes(const graft_target *target, graft_dtype dtype, int64_t width,
                              graft_panel_counts counts, graft_panel_sizes *out_sizes) {
  if (graft_fragment_panel_choose_sizes(target, dtype, width, counts, out_sizes)) return true;
  if (graft_scalar_panel_choose_sizes(target, width, out_sizes)) return true;
  if (width > MAX_WIDTH) return false;
  graft_panel_sizes sizes = {.width = MIN_WIDTH, .vector = 1, .tile_rows = 4, .tile_vectors = 4};
  while (sizes.width < width) sizes.width *= 2;
  if (target->lanes == 1 && target->vector_bytes) {
    sizes.vector = (int32_t)(target->vector_bytes / sizeof(float));
    sizes.tile_rows = MAX_TILE_ROWS;
    sizes.tile_vectors = target->vector_registers < 32 ? 2 : MAX_TILE_VECTORS;
  }

  /* In rows and columns. With one lane, the first fills most of a level 1 cache. */
  static const int32_t for_one_lane[][2] = {{48, 64}, {24, 64}, {24, 32}, {24, 16}, {24, 8}};
  static const int32_t for_lanes[][2] = {{32, 32}, {16, 32}, {16, 16}, {8, 16}, {8, 8}};
  for (size_t i = 0; i < GRAFT_COUNT_OF(for_lanes); i++) {
    const int32_t *choice = target->lanes > 1 ? for_lanes[i] : for_one_lane[i];
    sizes.rows = choice[0];
    sizes.columns = choice[1];
    if (sizes.columns < sizes.vector) break;
    while (sizes.tile_vectors * sizes.vector > sizes.columns) sizes.tile_vectors /= 2;
    *out_sizes = sizes;
    if (fit(target, &sizes, counts)) return true;
  }
  return false;
}

/* ------------------------------------------------------------------------ Loops */

static graft_kir_value number(const graft_panels *panels, int64_t integer) {
  return graft_kir_number(panels->kir, integer);
}

static graft_kir_value times(const graft_panels *panels, graft_kir_value value, int64_t integer) {
  return integer == 1 ? value : graft_kir_mul(panels->kir, value, number(panels, integer));
}

static graft_kir_value open_serial(graft_panels *panels, const char *name, graft_kir_value end,
                                   int64_t step) {
  return graft_kir_open_range(panels->kir, name, number(panels, 0), end, step);
}

/* Each pass reads the lane's index anew from workgroup memory. Otherwise a compiler keeps
 * conditions such as `lane < 32` from one pass to the next, and PoCL 3.1 then vectorises the lanes
 * wrongly. */
static graft_kir_value read_lane(graft_panels *panels) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value lane = graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX);
  if (!panels->lane_indices) {
    assert(kir->depth == 1); /* Every later pass comes after this store. */
    panels->lane_indices =
        graft_kir_kernel_array(kir, GRAFT_KIR_WORKGROUP, "lanes", kir->kernel->index_dtype, 1);
    graft_kir_store(kir, panels->lane_indices, lane, lane);
  }
  /* The mask tells the compiler the range again. */
  return graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and,
                         graft_kir_load(kir, panels->lane_indices, lane),
                         number(panels, panels->lanes - 1));
}

/* A loop of independent turns, which go to the lanes, or else to the elements of vectors. */
static graft_kir_value open_parallel(graft_panels *panels, const char *name, graft_kir_value end) {
  graft_kir_builder *kir = panels->kir;
  const bool has_lanes = panels->lanes > 1;
  graft_kir_value counter = graft_kir_counter(kir, name, kir->kernel->index_dtype);
  graft_kir_value first = has_lanes ? read_lane(panels) : number(panels, 0);
  graft_kir_value step =
      has_lanes ? graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT) : number(panels, 1);
  graft_kir_statement *loop = graft_kir_open_for(
      kir, counter, first, graft_kir_less(kir, counter, end), graft_kir_add(kir, counter, step));
  if (!has_lanes) loop->vectorization = GRAFT_KIR_VECTOR;
  return counter;
}

static void begin_pass(graft_panels *panels) { panels->pass_depth = panels->kir->depth; }

void graft_panel_close(graft_panels *panels) {
  while (panels->kir->depth > panels->pass_depth) graft_kir_close(panels->kir);
  if (panels->lanes > 1 && !panels->sizes.in_registers) graft_kir_barrier(panels->kir);
}

/* Shares `row_count` rows of `length` elements among the lanes. Returns the row. */
static graft_kir_value open_shared(graft_panels *panels, graft_kir_value row_count, int32_t length,
                                   graft_kir_value *out_column) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value at = open_parallel(panels, "at", times(panels, row_count, length));
  *out_column = graft_kir_let(kir, "column", graft_kir_rem(kir, at, number(panels, length)));
  return graft_kir_let(kir, "row", graft_kir_div(kir, at, number(panels, length)));
}

graft_kir_value graft_panel_open_columns(graft_panels *panels) {
  begin_pass(panels);
  if (panels->sizes.in_registers) return graft_register_panel_open_columns(panels);
  return open_parallel(panels, "column", number(panels, panels->sizes.columns));
}

void graft_panel_open_sweep(graft_panels *panels, int32_t max_rows, graft_kir_value row_count,
                            graft_kir_value *out_row, graft_kir_value *out_column) {
  if (panels->sizes.in_registers) {
    *out_column = graft_panel_open_columns(panels);
    *out_row = graft_register_panel_open_rows(panels, max_rows, row_count);
  } else if (panels->lanes > 1) {
    *out_column = graft_panel_open_columns(panels);
    *out_row = open_serial(panels, "row", row_count, 1);
  } else {
    *out_row = graft_panel_open_rows(panels, row_count, out_column);
    *out_column = graft_panel_open_row(panels, NULL);
  }
}

void graft_panel_combine(graft_panels *panels, const graft_kir_variable *by_column,
                         graft_primitive combiner) {
  if (panels->sizes.in_registers) graft_register_panel_combine(panels, by_column, combiner);
}

graft_kir_value graft_panel_open_rows(graft_panels *panels, graft_kir_value row_count,
                                      graft_kir_value *out_lanes_column) {
  begin_pass(panels);
  *out_lanes_column = NULL;
  if (panels->sizes.in_registers)
    return graft_register_panel_open_rows(panels, panels->sizes.rows, row_count);
  if (panels->lanes == 1) return open_serial(panels, "row", row_count, 1);
  return open_shared(panels, row_count, panels->sizes.columns, out_lanes_column);
}

graft_kir_value graft_panel_open_row(graft_panels *panels, graft_kir_value lanes_column) {
  if (panels->sizes.in_registers) return graft_register_panel_open_columns(panels);
  if (lanes_column) return lanes_column;
  return open_parallel(panels, "column", number(panels, panels->sizes.columns));
}

graft_kir_value graft_panel_open_grid(graft_panels *panels, graft_kir_value row_count,
                                      int32_t max_length, graft_kir_value length,
                                      graft_kir_value *out_place) {
  begin_pass(panels);
  if (panels->lanes == 1) {
    graft_kir_value row = open_serial(panels, "row", row_count, 1);
    *out_place = open_parallel(panels, "place", length);
    return row;
  }
  graft_kir_value row = open_shared(panels, row_count, max_length, out_place);
  graft_kir_open_if(panels->kir, graft_kir_less(panels->kir, *out_place, length));
  return row;
}

/* The elements of so many rows of a matrix, in the order of its memory. Returns the row. */
static graft_kir_value open_matrix(graft_panels *panels, graft_kir_value row_count,
                                   graft_kir_value width, graft_kir_value *out_place) {
  return graft_panel_open_grid(panels, row_count, panels->sizes.width, width, out_place);
}

/* ------------------------------------------------------------------------ Memory */

const graft_kir_variable *graft_panel_array(graft_panels *panels, const char *name,
                                            graft_dtype dtype, int32_t length) {
  if (panels->lanes > 1) return graft_kir_group_array(panels->kir, name, dtype, length);
  return graft_kir_vector_array(panels->kir, name, dtype, length, panels->sizes.vector);
}

static graft_panel declare_panel(graft_panels *panels, const char *name, int32_t rows,
                                 int32_t row_stride) {
  return (graft_panel){
      .memory = graft_panel_array(panels, name, GRAFT_DTYPE_FLOAT32, rows * row_stride),
      .row_stride = row_stride};
}

static graft_kir_value zero(const graft_panels *panels) {
  return graft_kir_constant(panels->kir, GRAFT_DTYPE_FLOAT32, 0);
}

static void clear_elements(graft_panels *panels, graft_panel panel, graft_kir_value count) {
  begin_pass(panels);
  graft_kir_store(panels->kir, panel.memory, open_parallel(panels, "at", count), zero(panels));
  graft_panel_close(panels);
}

graft_panel graft_panel_resident(graft_panels *panels, const char *name) {
  if (panels->sizes.in_registers)
    return graft_register_panel_declare(panels, name, panels->sizes.width);
  return declare_panel(panels, name, resident_rows_of(&panels->sizes),
                       column_stride_of(&panels->sizes, panels->lanes > 1));
}

/* A product's last register tile reads past the rows or the width that were loaded. */
graft_panel graft_panel_streamed(graft_panels *panels, const char *name) {
  if (panels->sizes.in_registers) return panels->sizes.in_registers->streamed(panels, name);
  const graft_panel panel = declare_panel(panels, name, panels->sizes.rows,
                                          streamed_stride_of(&panels->sizes, panels->lanes > 1));
  clear_elements(panels, panel, number(panels, (int64_t)panels->sizes.rows * panel.row_stride));
  return panel;
}

graft_panel graft_panel_scores(graft_panels *panels, const char *name) {
  if (panels->sizes.in_registers)
    return graft_register_panel_declare(panels, name, panels->sizes.rows);
  return declare_panel(panels, name, panels->sizes.rows,
                       column_stride_of(&panels->sizes, panels->lanes > 1));
}

const graft_kir_variable *graft_panel_by_column(graft_panels *panels, const char *name,
                                                graft_dtype dtype) {
  if (panels->sizes.in_registers) return graft_kir_array(panels->kir, name, dtype, 2);
  return graft_panel_array(panels, name, dtype, panels->sizes.columns);
}

void graft_panel_clear(graft_panels *panels, graft_panel resident, graft_kir_value width) {
  if (panels->sizes.in_registers) {
    graft_fragments_clear(panels->kir, resident.memory);
    return;
  }
  graft_kir_value rows = graft_kir_plus(panels->kir, width, panels->sizes.tile_rows - 1);
  rows = graft_kir_apply(panels->kir, GRAFT_PRIMITIVE_min, rows,
                         number(panels, resident_rows_of(&panels->sizes)));
  clear_elements(panels, resident, times(panels, rows, resident.row_stride));
}

static graft_kir_value index_of(const graft_panels *panels, graft_panel panel, graft_kir_value row,
                                graft_kir_value column) {
  if (panels->sizes.in_registers) return graft_register_panel_index(panels);
  return graft_kir_add(panels->kir, times(panels, row, panel.row_stride), column);
}

graft_kir_value graft_panel_get(graft_panels *panels, graft_panel panel, graft_kir_value row,
                                graft_kir_value column) {
  return graft_kir_load(panels->kir, panel.memory, index_of(panels, panel, row, column));
}

void graft_panel_set(graft_panels *panels, graft_panel panel, graft_kir_value row,
                     graft_kir_value column, graft_kir_value value) {
  graft_kir_store(panels->kir, panel.memory, index_of(panels, panel, row, column), value);
}

graft_kir_value graft_head_index(graft_kir_builder *kir, const graft_head *matrix,
                                 graft_kir_value row, graft_kir_value column) {
  graft_kir_value index = matrix->start;
  if (matrix->row_stride)
    index = graft_kir_add(kir, index, graft_kir_mul(kir, row, matrix->row_stride));
  if (matrix->column_stride)
    index = graft_kir_add(kir, index, graft_kir_mul(kir, column, matrix->column_stride));
  return index;
}

graft_kir_value graft_head_get(graft_kir_builder *kir, const graft_head *matrix,
                               graft_kir_value row, graft_kir_value column) {
  graft_kir_value stored =
      graft_kir_load(kir, matrix->memory, graft_head_index(kir, matrix, row, column));
  return graft_kir_convert(kir, stored, GRAFT_DTYPE_FLOAT32);
}

/* ------------------------------------------------------------------------ Loading and storing */

void graft_panel_load_streamed(graft_panels *panels, graft_panel streamed, const graft_head *from,
                               graft_kir_value first, graft_kir_value count) {
  if (panels->sizes.in_registers) {
    panels->sizes.in_registers->load_streamed(panels, streamed, from, first, count);
    return;
  }
  graft_kir_builder *kir = panels->kir;
  graft_kir_value place, row = open_matrix(panels, count, from->width, &place);
  graft_kir_value value = graft_head_get(kir, from, graft_kir_add(kir, first, row), place);
  graft_panel_set(panels, streamed, row, place, value);
  graft_panel_close(panels);
}

/* Between the first rows of `spare`, one for each element of a vector, and as many columns of
 * `resident` from `column`. */
static void transpose_strip(graft_panels *panels, graft_panel resident, graft_panel spare,
                            graft_kir_value column, graft_kir_value width, bool is_to_resident) {
  graft_kir_builder *kir = panels->kir;
  const int32_t vector = panels->sizes.vector;
  graft_kir_value place = open_serial(panels, "place", width, vector);
  graft_kir_value in_spare[GRAFT_KIR_MAX_WIDTH], in_resident[GRAFT_KIR_MAX_WIDTH];
  graft_kir_value square[GRAFT_KIR_MAX_WIDTH];
  for (int32_t i = 0; i < vector; i++) {
    in_spare[i] = graft_kir_plus(panels->kir, place, (int64_t)i * spare.row_stride);
    in_resident[i] = index_of(panels, resident, graft_kir_plus(panels->kir, place, i), column);
    graft_kir_value line =
        is_to_resident ? graft_kir_load_vector(kir, spare.memory, in_spare[i], vector)
                       : graft_kir_load_vector(kir, resident.memory, in_resident[i], vector);
    square[i] = graft_kir_let(kir, "line", line);
  }
  graft_kir_transpose(kir, square, vector);
  for (int32_t i = 0; i < vector; i++)
    graft_kir_store(kir, is_to_resident ? resident.memory : spare.memory,
                    is_to_resident ? in_resident[i] : in_spare[i], square[i]);
  graft_kir_close(kir);
}

/* With vectors, the columns go through `spare` in strips. Otherwise they are all one strip. */
static int32_t strip_of(const graft_panels *panels) {
  return panels->sizes.vector > 1 ? panels->sizes.vector : panels->sizes.columns;
}

void graft_panel_load_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                               const graft_head *from, graft_kir_value first) {
  if (panels->sizes.in_registers) {
    panels->sizes.in_registers->load_resident(panels, resident, spare, from, first);
    return;
  }
  graft_kir_builder *kir = panels->kir;
  const int32_t strip = strip_of(panels);
  graft_kir_value column =
      open_serial(panels, "strip", number(panels, panels->sizes.columns), strip);
  graft_kir_value place, row = open_matrix(panels, number(panels, strip), from->width, &place);
  graft_kir_value position = graft_kir_add(kir, graft_kir_add(kir, first, column), row);
  position = graft_kir_apply(kir, GRAFT_PRIMITIVE_min, position,
                             graft_kir_plus(panels->kir, from->row_count, -1));
  graft_kir_value value = graft_head_get(kir, from, position, place);
  if (panels->sizes.vector > 1)
    graft_panel_set(panels, spare, row, place, value);
  else
    graft_panel_set(panels, resident, place, row, value);
  graft_panel_close(panels);
  if (panels->sizes.vector > 1) transpose_strip(panels, resident, spare, column, from->width, true);
  graft_kir_close(kir);
}

void graft_panel_store_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                                const graft_kir_variable *factors, const graft_head *to,
                                graft_kir_value first) {
  if (panels->sizes.in_registers) {
    panels->sizes.in_registers->store_resident(panels, resident, spare, factors, to, first);
    return;
  }
  graft_kir_builder *kir = panels->kir;
  const int32_t strip = strip_of(panels);
  graft_kir_value column =
      open_serial(panels, "strip", number(panels, panels->sizes.columns), strip);
  if (panels->sizes.vector > 1) transpose_strip(panels, resident, spare, column, to->width, false);
  graft_kir_value start = graft_kir_let(kir, "start", graft_kir_add(kir, first, column));
  graft_kir_value count = graft_kir_apply(
      kir, GRAFT_PRIMITIVE_min, graft_kir_sub(kir, to->row_count, start), number(panels, strip));
  graft_kir_value place, row = open_matrix(panels, count, to->width, &place);
  graft_kir_value value = panels->sizes.vector > 1 ? graft_panel_get(panels, spare, row, place)
                                                   : graft_panel_get(panels, resident, place, row);
  value = graft_kir_apply(kir, GRAFT_PRIMITIVE_mul, value,
                          graft_kir_load(kir, factors, graft_kir_add(kir, column, row)));
  graft_kir_store(kir, to->memory, graft_head_index(kir, to, graft_kir_add(kir, start, row), place),
                  graft_kir_convert(kir, value, to->memory->type.dtype));
  graft_panel_close(panels);
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Products */

/* out[row, column] is the sum over k of left[row * left_row_stride + k * left_depth_stride] times
 * right[k, column]. */
typedef struct product {
  graft_panel out, right;
  const graft_kir_variable *left;
  int32_t left_row_stride, left_depth_stride;
  graft_kir_value row_count, depth;
  int32_t max_rows;
  bool accumulates;
  const graft_kir_variable *factors;
} product;

/* The elements of `out` that one lane sums in registers. */
typedef struct register_tile {
  int32_t rows, vectors, vector_stride;
  graft_kir_value row, column; /* The first. */
} register_tile;

static register_tile open_tiles(graft_panels *panels, const product *plan) {
  const graft_panel_sizes *sizes = &panels->sizes;
  begin_pass(panels);
  if (panels->lanes == 1) {
    register_tile tile = {
        .rows = sizes->tile_rows, .vectors = sizes->tile_vectors, .vector_stride = sizes->vector};
    tile.column = open_serial(panels, "column", number(panels, sizes->columns),
                              (int64_t)tile.vectors * sizes->vector);
    tile.row = open_serial(panels, "row", plan->row_count, tile.rows);
    return tile;
  }

  /* Each lane gets about one tile. Neighbouring lanes read neighbouring columns. */
  const int32_t share = plan->max_rows * sizes->columns / panels->lanes;
  register_tile tile = {.vectors = share >= 16 ? 4 : share >= 4 ? 2 : 1};
  tile.rows = (int32_t)graft_template_clamp(share / tile.vectors, 1, sizes->tile_rows);
  tile.vector_stride = sizes->columns / tile.vectors;
  graft_kir_value bands =
      graft_kir_div(panels->kir, graft_kir_plus(panels->kir, plan->row_count, tile.rows - 1),
                    number(panels, tile.rows));
  graft_kir_value band = open_shared(panels, bands, tile.vector_stride, &tile.column);
  tile.row = graft_kir_let(panels->kir, "row", times(panels, band, tile.rows));
  return tile;
}

typedef const graft_kir_variable *tile_sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];

static void sum_tile(graft_panels *panels, const product *plan, const register_tile *tile,
                     tile_sums out_sums) {
  graft_kir_builder *kir = panels->kir;
  const int32_t vector = panels->sizes.vector;
  for (int32_t i = 0; i < tile->rows; i++)
    for (int32_t j = 0; j < tile->vectors; j++)
      out_sums[i][j] = graft_kir_mutable(kir, "sum", graft_kir_splat(kir, zero(panels), vector));

  graft_kir_value k = open_serial(panels, "k", plan->depth, 1);
  graft_kir_value right[MAX_TILE_VECTORS];
  graft_kir_value right_start = index_of(panels, plan->right, k, tile->column);
  for (int32_t j = 0; j < tile->vectors; j++) {
    graft_kir_value index =
        graft_kir_plus(panels->kir, right_start, (int64_t)j * tile->vector_stride);
    right[j] =
        graft_kir_let(kir, "right", graft_kir_load_vector(kir, plan->right.memory, index, vector));
  }
  graft_kir_value left_start = graft_kir_add(kir, times(panels, tile->row, plan->left_row_stride),
                                             times(panels, k, plan->left_depth_stride));
  for (int32_t i = 0; i < tile->rows; i++) {
    graft_kir_value index =
        graft_kir_plus(panels->kir, left_start, (int64_t)i * plan->left_row_stride);
    graft_kir_value left = graft_kir_splat(kir, graft_kir_load(kir, plan->left, index), vector);
    left = graft_kir_let(kir, "left", left);
    for (int32_t j = 0; j < tile->vectors; j++) {
      graft_kir_value sum = graft_kir_read(kir, out_sums[i][j]);
      graft_kir_assign(kir, out_sums[i][j], graft_kir_multiply_add(kir, left, right[j], sum));
    }
  }
  graft_kir_close(kir);
}

/* A block's sum starts from 0, and is added to the accumulator as one term. So the rounding error
 * grows with the count of blocks, and not of rows. */
static void multiply(graft_panels *panels, const product *plan) {
  graft_kir_builder *kir = panels->kir;
  const int32_t vector = panels->sizes.vector;
  const register_tile tile = open_tiles(panels, plan);
  tile_sums sums;
  sum_tile(panels, plan, &tile, sums);
  for (int32_t j = 0; j < tile.vectors; j++) {
    graft_kir_value column =
        graft_kir_plus(panels->kir, tile.column, (int64_t)j * tile.vector_stride);
    for (int32_t i = 0; i < tile.rows; i++) {
      graft_kir_value index =
          index_of(panels, plan->out, graft_kir_plus(panels->kir, tile.row, i), column);
      graft_kir_value old = graft_kir_load_vector(kir, plan->out.memory, index, vector);
      graft_kir_value value = graft_kir_read(kir, sums[i][j]);
      if (plan->factors)
        value = graft_kir_multiply_add(
            kir, old, graft_kir_load_vector(kir, plan->factors, column, vector), value);
      else if (plan->accumulates)
        value = graft_kir_apply(kir, GRAFT_PRIMITIVE_add, old, value);
      graft_kir_store(kir, plan->out.memory, index, value);
    }
  }
  graft_panel_close(panels);
}

void graft_panel_multiply(graft_panels *panels, graft_panel scores, graft_panel streamed,
                          graft_panel resident, graft_kir_value count, graft_kir_value width) {
  if (panels->sizes.in_registers) {
    panels->sizes.in_registers->multiply(panels, scores, streamed, resident);
    return;
  }
  multiply(panels, &(product){.out = scores,
                              .right = resident,
                              .left = streamed.memory,
                              .left_row_stride = streamed.row_stride,
                              .left_depth_stride = 1,
                              .row_count = count,
                              .depth = width,
                              .max_rows = panels->sizes.rows});
}

void graft_panel_accumulate(graft_panels *panels, graft_panel resident,
                            const graft_kir_variable *factors, graft_panel streamed,
                            graft_panel scores, graft_kir_value count, graft_kir_value width) {
  if (panels->sizes.in_registers) {
    if (factors) graft_register_panel_scale(panels, resident, factors);
    panels->sizes.in_registers->accumulate(panels, resident, streamed, scores, count);
    return;
  }
  multiply(panels, &(product){.out = resident,
                              .right = scores,
                              .left = streamed.memory,
                              .left_row_stride = 1,
                              .left_depth_stride = streamed.row_stride,
                              .row_count = width,
                              .depth = count,
                              .max_rows = panels->sizes.width,
                              .accumulates = true,
                              .factors = factors});
}
