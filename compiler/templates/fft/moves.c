/* Loads a tile's signals, or stores them. A signal is a list of real numbers here, in which the
 * parts of complex points alternate. */
#include <stdlib.h>

#include "compiler/templates/fft/tile.h"

/* How a full tile moves. With several lanes, it only says which numbers adjacent lanes take. */
enum {
  BY_SCALARS,
  ALONG,       /* Each signal is contiguous. */
  ACROSS_REAL, /* Each point lies beside that of the next signal. */
  ACROSS_COMPLEX,
};

typedef struct mover {
  const graft_fft_tile *tile;
  graft_kir_builder *kir;
  const graft_kir_variable *memory;
  graft_kir_value start, stride, column_stride;
  graft_kir_value is_complex, count; /* The second counts real numbers. */
  graft_kir_value scale;             /* NULL while loading. */
} mover;

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

static int32_t choose_way(const graft_fft_tile *tile, int32_t side) {
  const graft_fft_side *signal = &tile->pass->sides[side];
  const graft_fft_loop *columns = &tile->pass->loops[0];
  const int64_t parts = 1 + signal->is_complex;
  if (tile->has_lanes)
    return llabs(signal->stride) <= llabs(columns->strides[side]) ? ALONG : BY_SCALARS;
  if (signal->stride == parts && signal->count * parts >= tile->width) return ALONG;
  if (columns->strides[side] != parts) return BY_SCALARS;
  return signal->is_complex ? ACROSS_COMPLEX : ACROSS_REAL;
}

static graft_kir_value index_of_point(const mover *state, graft_kir_value point) {
  graft_kir_builder *kir = state->kir;
  if (state->scale)
    point =
        graft_kir_convert(kir, graft_kir_load(kir, state->tile->places, point), point->type.dtype);
  return graft_kir_mul(kir, point, state->tile->pitch);
}

/* Where a signal's number is in the tile's first column. */
static graft_kir_value index_in_tile(const mover *state, graft_kir_value number) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value part = graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, number, state->is_complex);
  return graft_kir_add(kir, index_of_point(state, APPLY(shift_right, number, state->is_complex)),
                       graft_kir_times(kir, part, state->tile->imaginary));
}

/* Copies vectors from the memory to the tile, or back. `shuffle` rearranges them on the way. */
static void move_vectors(const mover *state, const graft_kir_value *in_memory,
                         const graft_kir_value *in_tile, int32_t count,
                         void (*shuffle)(const mover *state, graft_kir_value *vectors)) {
  graft_kir_builder *kir = state->kir;
  const graft_fft_tile *tile = state->tile;
  graft_kir_value vectors[GRAFT_KIR_MAX_WIDTH];
  for (int32_t i = 0; i < count; i++) {
    graft_kir_value vector =
        state->scale ? APPLY(mul, graft_kir_load_vector(kir, tile->points, in_tile[i], tile->width),
                             graft_kir_splat(kir, state->scale, tile->width))
                     : graft_kir_load_vector(kir, state->memory, in_memory[i], tile->width);
    vectors[i] = graft_kir_let(kir, "v", vector);
  }
  if (shuffle) shuffle(state, vectors);
  for (int32_t i = 0; i < count; i++)
    graft_kir_store(kir, state->scale ? state->memory : tile->points,
                    state->scale ? in_memory[i] : in_tile[i], vectors[i]);
}

static void transpose(const mover *state, graft_kir_value *vectors) {
  graft_kir_transpose(state->kir, vectors, state->tile->width);
}

/* For two vectors, graft_kir_transpose is one perfect shuffle. That rotates the bits of an
 * element's place by one, so enough of them undo one. */
static void pair_or_split(const mover *state, graft_kir_value *vectors) {
  const int32_t rounds = state->scale ? 1 : __builtin_ctz((uint32_t)state->tile->width);
  for (int32_t round = 0; round < rounds; round++) graft_kir_transpose(state->kir, vectors, 2);
}

/* The last square overlaps the one before it, so that no number is left to move by itself. */
static void move_squares(const mover *state) {
  graft_kir_builder *kir = state->kir;
  const int32_t width = state->tile->width;
  graft_kir_value first =
      graft_kir_open_range(kir, "i", graft_kir_number(kir, 0), state->count, width);
  first = graft_kir_let(kir, "first",
                        graft_kir_least(kir, first, graft_kir_plus(kir, state->count, -width)));
  graft_kir_value in_memory[GRAFT_KIR_MAX_WIDTH], in_tile[GRAFT_KIR_MAX_WIDTH];
  for (int32_t i = 0; i < width; i++) {
    in_memory[i] = graft_kir_add(kir, graft_kir_add(kir, state->start, first),
                                 graft_kir_times(kir, state->column_stride, i));
    in_tile[i] = index_in_tile(state, graft_kir_plus(kir, first, i));
  }
  move_vectors(state, in_memory, in_tile, width, transpose);
  graft_kir_close(kir);
}

static void move_rows(const mover *state, int32_t parts) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value point =
      graft_fft_open_each(state->tile, graft_kir_over(kir, state->count, parts));
  graft_kir_value offset =
      graft_kir_add(kir, state->start, graft_kir_mul(kir, point, state->stride));
  graft_kir_value index = index_of_point(state, point);
  const graft_kir_value in_memory[] = {offset, graft_kir_plus(kir, offset, state->tile->width)};
  const graft_kir_value in_tile[] = {index, graft_kir_plus(kir, index, state->tile->imaginary)};
  move_vectors(state, in_memory, in_tile, parts, parts == 2 ? pair_or_split : NULL);
  graft_kir_close(kir);
}

static void move_scalar(const mover *state, graft_kir_value number, graft_kir_value column) {
  graft_kir_builder *kir = state->kir;
  const graft_fft_tile *tile = state->tile;
  graft_kir_value point = APPLY(shift_right, number, state->is_complex);
  graft_kir_value part = graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, number, state->is_complex);
  graft_kir_value offset = graft_kir_add(kir, graft_kir_mul(kir, point, state->stride),
                                         graft_kir_mul(kir, column, state->column_stride));
  offset = graft_kir_add(kir, graft_kir_add(kir, state->start, part), offset);
  graft_kir_value index = graft_kir_add(kir, index_in_tile(state, number), column);

  graft_kir_open_if(kir, graft_kir_less(kir, column, tile->used));
  if (state->scale)
    graft_kir_store(kir, state->memory, offset,
                    APPLY(mul, graft_kir_load(kir, tile->points, index), state->scale));
  else
    graft_kir_store(kir, tile->points, index, graft_kir_load(kir, state->memory, offset));
  graft_kir_close(kir);
}

static void clear_rows(const mover *state) {
  graft_kir_builder *kir = state->kir;
  const graft_fft_tile *tile = state->tile;
  const graft_fft_point point = graft_fft_open_rows(tile, tile->length);
  graft_kir_value zero =
      graft_kir_splat(kir, graft_kir_constant(kir, tile->pass->dtype, 0), tile->width);
  graft_fft_set(tile, graft_fft_index(tile, point), (graft_element){zero, zero});
  graft_kir_close(kir);
}

static void move_by_lanes(const mover *state, graft_kir_value way) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value bits = state->tile->column_bits;
  graft_kir_value i = graft_fft_open_each(state->tile, APPLY(shift_left, state->count, bits));
  graft_kir_value whole = graft_kir_let(kir, "whole", APPLY(shift_right, i, state->is_complex));
  graft_kir_value point = graft_kir_let(kir, "point", APPLY(shift_right, whole, bits));
  graft_kir_value is_along = APPLY(eq, way, graft_kir_number(kir, ALONG));
  graft_kir_value column =
      graft_kir_let(kir, "column",
                    graft_kir_select(kir, is_along, graft_kir_div(kir, i, state->count),
                                     graft_kir_sub(kir, whole, APPLY(shift_left, point, bits))));
  graft_kir_value part = graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, i, state->is_complex);
  graft_kir_value number = graft_kir_select(
      kir, is_along, graft_kir_sub(kir, i, graft_kir_mul(kir, column, state->count)),
      graft_kir_add(kir, APPLY(shift_left, point, state->is_complex), part));
  move_scalar(state, graft_kir_let(kir, "number", number), column);
  graft_kir_close(kir);
}

static void move_by_scalars(const mover *state) {
  graft_kir_builder *kir = state->kir;
  /* Stale numbers in the spare columns could be subnormal, and so slow to compute with. */
  if (!state->scale && state->tile->width > 1) clear_rows(state);
  graft_kir_value number = graft_fft_open_each(state->tile, state->count);
  move_scalar(state, number, graft_fft_open_each(state->tile, state->tile->used));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

void graft_fft_move(const graft_fft_tile *tile, int32_t side, graft_kir_value start) {
  graft_template *context = tile->context;
  graft_kir_builder *kir = context->kir;
  const graft_fft_pass *pass = tile->pass;
  const graft_fft_side *signal = &pass->sides[side];
  mover state = {.tile = tile, .kir = kir, .start = start};
  state.memory = graft_lower_separate_memory(context->lowerer, &signal->place, pass->dtype);
  state.stride = graft_template_size(context, "stride", signal->stride);
  state.column_stride = graft_template_size(context, "column_stride", pass->loops[0].strides[side]);
  state.is_complex = graft_template_size(context, "is_complex", signal->is_complex);
  state.count = graft_template_size(context, "count", signal->count << signal->is_complex);
  if (side == GRAFT_FFT_SINK) state.scale = graft_fft_real(tile, "scale", pass->scale);
  if (!tile->has_lanes && tile->width == 1) {
    move_by_scalars(&state);
    return;
  }
  graft_kir_value way = graft_template_size(context, "way", choose_way(tile, side));
  if (tile->has_lanes) {
    move_by_lanes(&state, way);
    return;
  }

  graft_kir_value is_full = APPLY(eq, tile->used, tile->pitch);
  way = graft_kir_let(kir, "way",
                      graft_kir_select(kir, is_full, way, graft_kir_number(kir, BY_SCALARS)));
  for (int32_t each = BY_SCALARS; each <= ACROSS_COMPLEX; each++) {
    graft_kir_open_if(kir, APPLY(eq, way, graft_kir_number(kir, each)));
    if (each == BY_SCALARS) move_by_scalars(&state);
    if (each == ALONG) move_squares(&state);
    if (each >= ACROSS_REAL) move_rows(&state, each == ACROSS_REAL ? 1 : 2);
    graft_kir_close(kir);
  }
}
