#include "compiler/templates/fft/tile.h"

enum {
  MAX_PRIVATE_LENGTH = 2048,
  MIN_PRIVATE_BYTES = 64 << 10,

  /* With the tables, these keep a group within OpenCL's least workgroup memory of 32 KiB. */
  GROUP_SIGNAL_BYTES = 4 << 10,
  GROUP_PLANE_BYTES = 10 << 10,

  PLANE_GAP = 16,         /* Keeps a point's two parts in different banks and cache sets. */
  MIN_LOOPS = 3,          /* Fewer are padded, so that most tensors share the kernel. */
  POINTS_PER_ELEMENT = 8, /* A group fills its tables first, so it takes more work than others. */
};

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

graft_fft_room graft_fft_find_room(const graft_target *target, graft_dtype dtype) {
  const int32_t size_bytes = (int32_t)graft_dtype_size_bytes(dtype);
  if (target->lanes > 1)
    return (graft_fft_room){.width = 1,
                            .max_length = GROUP_SIGNAL_BYTES / size_bytes,
                            .plane_count = GROUP_PLANE_BYTES / size_bytes};
  const int32_t width = target->vector_bytes ? (int32_t)target->vector_bytes / size_bytes : 1;
  const int64_t room_bytes =
      graft_template_clamp((int64_t)target->private_bytes, MIN_PRIVATE_BYTES, INT32_MAX);
  const int64_t rows = room_bytes / ((int64_t)(2 * width + 3) * size_bytes) - GRAFT_FFT_MAX_RADIX;
  const int32_t max_length = (int32_t)graft_template_clamp(rows, 1, MAX_PRIVATE_LENGTH);
  return (graft_fft_room){
      .width = width, .max_length = max_length, .plane_count = max_length * width};
}

/* ------------------------------------------------------------------------ The tile's points */

graft_kir_value graft_fft_open_each(const graft_fft_tile *tile, graft_kir_value count) {
  graft_kir_builder *kir = tile->context->kir;
  if (!tile->has_lanes) return graft_kir_open_range(kir, "i", graft_kir_number(kir, 0), count, 1);
  graft_kir_value i = graft_kir_counter(kir, "i", count->type.dtype);
  graft_kir_open_for(kir, i, graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX),
                     graft_kir_less(kir, i, count),
                     graft_kir_add(kir, i, graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT)));
  return i;
}

graft_fft_point graft_fft_open_rows(const graft_fft_tile *tile, graft_kir_value count) {
  graft_kir_builder *kir = tile->context->kir;
  if (!tile->has_lanes)
    return (graft_fft_point){graft_fft_open_each(tile, count), graft_kir_number(kir, 0)};
  graft_kir_value i = graft_fft_open_each(tile, APPLY(shift_left, count, tile->column_bits));
  graft_kir_value row = graft_kir_let(kir, "row", APPLY(shift_right, i, tile->column_bits));
  graft_kir_value column = graft_kir_sub(kir, i, APPLY(shift_left, row, tile->column_bits));
  return (graft_fft_point){row, graft_kir_let(kir, "column", column)};
}

graft_kir_value graft_fft_index(const graft_fft_tile *tile, graft_fft_point point) {
  graft_kir_builder *kir = tile->context->kir;
  graft_kir_value index = graft_kir_mul(kir, point.row, tile->pitch);
  if (!graft_kir_is_constant(point.column, 0)) index = graft_kir_add(kir, index, point.column);
  return graft_kir_let(kir, "at", index);
}

graft_element graft_fft_get(const graft_fft_tile *tile, graft_kir_value index) {
  graft_kir_builder *kir = tile->context->kir;
  graft_kir_value other = graft_kir_plus(kir, index, tile->imaginary);
  const graft_element value = {graft_kir_load_vector(kir, tile->points, index, tile->width),
                               graft_kir_load_vector(kir, tile->points, other, tile->width)};
  return graft_element_let(kir, "x", value);
}

void graft_fft_set(const graft_fft_tile *tile, graft_kir_value index, graft_element value) {
  graft_kir_builder *kir = tile->context->kir;
  graft_kir_store(kir, tile->points, index, value.re);
  graft_kir_store(kir, tile->points, graft_kir_plus(kir, index, tile->imaginary), value.im);
}

graft_kir_value graft_fft_real(const graft_fft_tile *tile, const char *name, double number) {
  const graft_dtype dtype = tile->pass->dtype;
  const graft_scalar_arg bits = {.value = graft_real_bits(dtype, number)};
  return graft_kir_bitcast(
      tile->context->kir,
      graft_lower_argument(tile->context->lowerer, name, graft_kir_bits_dtype(dtype), bits), dtype);
}

void graft_fft_sync(const graft_fft_tile *tile) {
  if (tile->has_lanes) graft_kir_barrier(tile->context->kir);
}

/* ------------------------------------------------------------------------ Real signals */

/* Each of the next three loops has no turns unless the pass needs it. */
static graft_fft_point open_rows_if(const graft_fft_tile *tile, bool is_needed, const char *name,
                                    int64_t count) {
  return graft_fft_open_rows(tile, graft_template_size(tile->context, name, is_needed ? count : 0));
}

static void clear_imaginary(const graft_fft_tile *tile, graft_fft_point point) {
  graft_kir_builder *kir = tile->context->kir;
  graft_kir_value index = graft_kir_plus(kir, graft_fft_index(tile, point), tile->imaginary);
  graft_kir_value zero = graft_kir_constant(kir, tile->pass->dtype, 0);
  graft_kir_store(kir, tile->points, index, graft_kir_splat(kir, zero, tile->width));
}

static void complete_real_signals(const graft_fft_tile *tile) {
  const bool is_real = !tile->pass->sides[GRAFT_FFT_SOURCE].is_complex;
  clear_imaginary(tile, open_rows_if(tile, is_real, "real_count", tile->pass->length));
  graft_kir_close(tile->context->kir);
}

/* The upper half of a real signal's spectrum is the conjugate of the lower half, reversed. */
static void complete_half_spectra(const graft_fft_tile *tile) {
  graft_kir_builder *kir = tile->context->kir;
  const bool is_half = !tile->pass->sides[GRAFT_FFT_SINK].is_complex;
  graft_fft_point point = open_rows_if(tile, is_half, "half_count", (tile->pass->length - 1) / 2);
  point.row = graft_kir_plus(kir, point.row, 1);
  const graft_element value = graft_fft_get(tile, graft_fft_index(tile, point));
  point.row = graft_kir_sub(kir, tile->length, point.row);
  graft_fft_set(tile, graft_fft_index(tile, point), graft_element_conj(kir, value));
  graft_kir_close(kir);
}

/* The frequencies 0 and length / 2 of a real signal are real, whatever rounding or a caller says.
 */
static void make_ends_real(const graft_fft_tile *tile, int32_t spectrum) {
  graft_kir_builder *kir = tile->context->kir;
  const bool is_real = !tile->pass->sides[1 - spectrum].is_complex;
  graft_fft_point point = open_rows_if(tile, is_real, "end_count", 2 - tile->pass->length % 2);
  point.row = graft_kir_mul(kir, point.row, graft_kir_over(kir, tile->length, 2));
  if (spectrum == GRAFT_FFT_SINK)
    point.row =
        graft_kir_convert(kir, graft_kir_load(kir, tile->places, point.row), point.row->type.dtype);
  clear_imaginary(tile, point);
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ The kernel */

/* With several lanes, rows are an odd distance apart, so that a column crosses all the banks. */
static int32_t choose_column_bits(const graft_fft_pass *pass, graft_fft_room room, bool has_lanes) {
  if (!has_lanes) return __builtin_ctz((uint32_t)room.width);
  int32_t bits = 0;
  while (1 << bits < pass->loops[0].size && pass->length * ((2 << bits) + 1) <= room.plane_count)
    bits++;
  return bits;
}

static const graft_kir_variable *declare_array(const graft_fft_tile *tile, const char *name,
                                               graft_dtype dtype, int32_t length) {
  graft_kir_builder *kir = tile->context->kir;
  return tile->has_lanes ? graft_kir_group_array(kir, name, dtype, length)
                         : graft_kir_vector_array(kir, name, dtype, length, tile->width);
}

static void declare_tile(graft_fft_tile *tile, graft_fft_room room, int32_t column_bits) {
  graft_template *context = tile->context;
  const graft_dtype dtype = tile->pass->dtype;
  tile->imaginary = room.plane_count + PLANE_GAP;
  tile->points = declare_array(tile, "points", dtype, 2 * tile->imaginary);
  tile->roots = declare_array(tile, "roots", dtype, 2 * room.max_length);
  tile->places = declare_array(tile, "places", GRAFT_DTYPE_INT16, room.max_length);
  tile->length = graft_template_size(context, "length", tile->pass->length);
  if (tile->has_lanes) {
    tile->column_bits = graft_template_size(context, "column_bits", column_bits);
    tile->pitch = graft_template_size(context, "pitch", 1 << column_bits | 1);
  } else {
    tile->column_bits = graft_kir_number(context->kir, column_bits);
    tile->pitch = graft_kir_number(context->kir, room.width);
  }
}

/* Where a tile's first column is. */
typedef struct origin {
  graft_kir_value starts[2], turn;
} origin;

/* Also sets `used`. */
static origin locate_tile(graft_fft_tile *tile, graft_kir_value number, int64_t block_count) {
  graft_template *context = tile->context;
  graft_kir_builder *kir = context->kir;
  graft_kir_value zero = graft_kir_number(kir, 0);
  origin found = {.starts = {zero, zero}, .turn = zero};
  for (int32_t i = 0; i < tile->pass->loop_count; i++) {
    const graft_fft_loop *loop = &tile->pass->loops[i];
    graft_kir_value count = graft_template_size(context, "size", i ? loop->size : block_count);
    graft_kir_value at = graft_kir_let(kir, "c", graft_kir_rem(kir, number, count));
    number = graft_kir_let(kir, "outer", graft_kir_div(kir, number, count));
    if (i == 0) {
      at = graft_kir_let(kir, "c", APPLY(shift_left, at, tile->column_bits));
      graft_kir_value left =
          graft_kir_sub(kir, graft_template_size(context, "size", loop->size), at);
      graft_kir_value columns = APPLY(shift_left, graft_kir_number(kir, 1), tile->column_bits);
      tile->used = graft_kir_let(kir, "used", graft_kir_least(kir, left, columns));
    }
    for (int32_t side = 0; side < 2; side++) {
      graft_kir_value stride = graft_template_size(context, "stride", loop->strides[side]);
      found.starts[side] = graft_kir_add(kir, found.starts[side], graft_kir_mul(kir, at, stride));
    }
    graft_kir_value turns = graft_template_size(context, "turns", loop->turns);
    found.turn = graft_kir_add(kir, found.turn, graft_kir_mul(kir, at, turns));
  }
  for (int32_t side = 0; side < 2; side++)
    found.starts[side] = graft_kir_let(kir, "start", found.starts[side]);
  found.turn = graft_kir_let(kir, "turn", found.turn);
  return found;
}

graft_status graft_fft_add_pass(graft_template *context, const graft_fft_pass *planned) {
  graft_kir_builder *kir = context->kir;
  graft_fft_pass pass = *planned;
  while (pass.loop_count < MIN_LOOPS) pass.loops[pass.loop_count++] = (graft_fft_loop){.size = 1};
  const graft_fft_room room = graft_fft_find_room(context->target, pass.dtype);
  graft_fft_tile tile = {.context = context,
                         .pass = &pass,
                         .has_lanes = context->target->lanes > 1,
                         .width = room.width};

  const int32_t column_bits = choose_column_bits(&pass, room, tile.has_lanes);
  const int64_t block_count = graft_template_divide_up(pass.loops[0].size, 1 << column_bits);
  int64_t tile_count = block_count;
  for (int32_t i = 1; i < pass.loop_count; i++) tile_count *= pass.loops[i].size;
  const int64_t work = graft_template_divide_up(pass.length << column_bits, POINTS_PER_ELEMENT);
  const int64_t group_count =
      tile.has_lanes ? tile_count : graft_template_count_groups(context, tile_count, work);

  graft_kir_value number = graft_template_begin_groups(context, "fft", group_count);
  declare_tile(&tile, room, column_bits);
  graft_fft_fill_tables(&tile);
  if (!tile.has_lanes) {
    graft_kir_value share = graft_template_size(context, "group_tiles",
                                                graft_template_divide_up(tile_count, group_count));
    graft_kir_value first = graft_kir_let(kir, "first_tile", graft_kir_mul(kir, number, share));
    graft_kir_value end = graft_kir_least(kir, graft_kir_add(kir, first, share),
                                          graft_template_size(context, "tile_count", tile_count));
    number = graft_kir_open_range(kir, "tile", first, end, 1);
  }

  const origin at = locate_tile(&tile, number, block_count);
  graft_fft_move(&tile, GRAFT_FFT_SOURCE, at.starts[GRAFT_FFT_SOURCE]);
  graft_fft_sync(&tile);
  /* A pass needs no two of these that touch the same point. */
  complete_real_signals(&tile);
  complete_half_spectra(&tile);
  make_ends_real(&tile, GRAFT_FFT_SOURCE);
  graft_fft_twiddle(&tile, at.turn);
  graft_fft_sync(&tile);
  graft_fft_run_butterflies(&tile);
  make_ends_real(&tile, GRAFT_FFT_SINK);
  graft_fft_sync(&tile);
  graft_fft_move(&tile, GRAFT_FFT_SINK, at.starts[GRAFT_FFT_SINK]);
  return graft_template_launch(context);
}
