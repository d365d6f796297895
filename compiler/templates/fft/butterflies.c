/* The arithmetic of a tile: a mixed-radix FFT by decimation in frequency, in place.
 *
 * A stage of radix r cuts each block of `span` points into r parts, transforms across them, and
 * multiplies by twiddle factors. The parts are the next stage's blocks. That leaves a frequency at
 * the point whose digits are its own in reverse. The inverse transform is the forward one with
 * frequency k taken for -k, so only the table of places differs. */
#include <math.h>

#include "compiler/templates/fft/tile.h"

enum { MAX_UNROLLED_RADIX = 5 };

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)
#define READ(variable) graft_kir_read(kir, variable)

/* ------------------------------------------------------------------------ Roots of unity */

/* The Taylor series of cos(x) if `first` is 0, and of sin(x) / x if it is 1, for |x| <= pi / 4. */
static graft_kir_value series(const graft_fft_tile *tile, graft_kir_value square, int32_t first) {
  graft_kir_builder *kir = tile->context->kir;
  const graft_dtype dtype = tile->pass->dtype;
  graft_kir_value sum = NULL;
  for (int32_t term = dtype == GRAFT_DTYPE_FLOAT32 ? 5 : 8; term >= 0; term--) {
    double factorial = term % 2 ? -1 : 1;
    for (int32_t k = 2; k <= 2 * term + first; k++) factorial *= k;
    graft_kir_value factor = graft_real_constant(tile->context, dtype, 1 / factorial);
    sum = sum ? graft_kir_multiply_add(kir, sum, square, factor) : factor;
  }
  return sum;
}

/* exp(-2 pi i turn / period), for 0 <= turn < period. Whole quarters of a circle are taken off in
 * integers, so the error stays below one ULP of 1, for any period and with any device's sin. */
static graft_element unit_root(const graft_fft_tile *tile, graft_kir_value turn, int64_t whole) {
  graft_kir_builder *kir = tile->context->kir;
  graft_kir_value period = graft_template_size(tile->context, "period", whole);
  graft_kir_value step = graft_fft_real(tile, "step", M_PI / 2 / (double)whole);
  graft_kir_value eighths = graft_kir_let(kir, "eighths", graft_kir_times(kir, turn, 8));
  graft_kir_value quarters = graft_kir_number(kir, 0);
  for (int64_t bound = 1; bound < 8; bound += 2) {
    graft_kir_value is_past = graft_kir_less(kir, graft_kir_times(kir, period, bound), eighths);
    quarters = graft_kir_add(kir, quarters, graft_kir_convert(kir, is_past, turn->type.dtype));
  }
  quarters = graft_kir_let(kir, "quarters", quarters);
  graft_kir_value rest =
      graft_kir_sub(kir, graft_kir_times(kir, turn, 4), graft_kir_mul(kir, quarters, period));
  graft_kir_value angle = graft_kir_let(
      kir, "angle", APPLY(mul, graft_kir_convert(kir, rest, tile->pass->dtype), step));
  graft_kir_value square = graft_kir_let(kir, "square", APPLY(mul, angle, angle));
  graft_element root = {series(tile, square, 0),
                        APPLY(neg, APPLY(mul, angle, series(tile, square, 1)), NULL)};

  for (int64_t bit = 1; bit <= 2; bit++) {
    root = graft_element_let(kir, "root", root);
    const graft_element turned = bit == 1 ? (graft_element){root.im, APPLY(neg, root.re, NULL)}
                                          : graft_element_neg(kir, root);
    graft_kir_value has_bit = graft_kir_compare_zero(
        kir, GRAFT_PRIMITIVE_ne, APPLY(bit_and, quarters, graft_kir_number(kir, bit)));
    root = graft_element_select(kir, has_bit, turned, root);
  }
  return graft_element_let(kir, "root", root);
}

/* `root` is a scalar. */
static graft_element rotate(graft_kir_builder *kir, graft_element value, graft_element root) {
  const int32_t width = value.re->type.width ? value.re->type.width : 1;
  graft_kir_value minus = graft_kir_splat(kir, APPLY(neg, root.im, NULL), width);
  root = graft_element_splat(kir, root, width);
  return (graft_element){
      graft_kir_multiply_add(kir, value.re, root.re, APPLY(mul, value.im, minus)),
      graft_kir_multiply_add(kir, value.im, root.re, APPLY(mul, value.re, root.im))};
}

static graft_element root_at(const graft_fft_tile *tile, graft_kir_value turn) {
  graft_kir_builder *kir = tile->context->kir;
  graft_kir_value index = graft_kir_let(kir, "at", graft_kir_times(kir, turn, 2));
  const graft_element root = {graft_kir_load(kir, tile->roots, index),
                              graft_kir_load(kir, tile->roots, graft_kir_plus(kir, index, 1))};
  return graft_element_let(kir, "root", root);
}

/* As graft_fft_open_each, for a compiler to vectorise. */
static graft_kir_value open_vector_loop(const graft_fft_tile *tile, graft_kir_value count) {
  graft_kir_builder *kir = tile->context->kir;
  if (tile->has_lanes) return graft_fft_open_each(tile, count);
  graft_kir_value i = graft_kir_counter(kir, "i", count->type.dtype);
  graft_kir_open_for(kir, i, graft_kir_number(kir, 0), graft_kir_less(kir, i, count),
                     graft_kir_plus(kir, i, 1))
      ->vectorization = GRAFT_KIR_VECTOR;
  return i;
}

void graft_fft_twiddle(const graft_fft_tile *tile, graft_kir_value turn) {
  graft_template *context = tile->context;
  graft_kir_builder *kir = context->kir;
  const graft_fft_pass *pass = tile->pass;
  graft_kir_value rows =
      graft_template_size(context, "twiddle_count", pass->period ? pass->length : 0);
  graft_kir_value turns = graft_template_size(context, "turns", pass->loops[0].turns);
  graft_kir_value sign = graft_fft_real(tile, "sign", pass->is_inverse ? -1 : 1);
  graft_kir_value i = open_vector_loop(
      tile, graft_kir_let(kir, "count", APPLY(shift_left, rows, tile->column_bits)));
  graft_fft_point point = {graft_kir_let(kir, "row", APPLY(shift_right, i, tile->column_bits)),
                           NULL};
  point.column = graft_kir_let(
      kir, "column", graft_kir_sub(kir, i, APPLY(shift_left, point.row, tile->column_bits)));
  graft_kir_value column = graft_kir_least(kir, point.column, graft_kir_plus(kir, tile->used, -1));
  turn = graft_kir_mul(kir, point.row, graft_kir_add(kir, turn, graft_kir_mul(kir, column, turns)));
  graft_element root =
      unit_root(tile, graft_kir_let(kir, "turn", turn), pass->period ? pass->period : 1);
  root.im = APPLY(mul, root.im, sign);

  graft_fft_tile scalars = *tile;
  scalars.width = 1;
  graft_kir_value index = tile->has_lanes ? graft_fft_index(tile, point) : i;
  graft_fft_set(&scalars, index, rotate(kir, graft_fft_get(&scalars, index), root));
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Stages */

/* Opens a loop over the stages, and gives the radix of each. The radices come as the digits of one
 * argument. */
static graft_kir_value open_stages(const graft_fft_tile *tile) {
  graft_kir_builder *kir = tile->context->kir;
  graft_scalar_arg radices = {.value = 0};
  int64_t rest = tile->pass->length;
  while (rest > 1) {
    int64_t radix = rest % 4 ? 2 : 4;
    while (rest % radix) radix++;
    radices.value = radices.value << GRAFT_FFT_RADIX_BITS | (uint64_t)radix;
    rest /= radix;
  }
  const graft_dtype dtype = GRAFT_DTYPE_UINT64;
  graft_kir_value all = graft_lower_argument(tile->context->lowerer, "radices", dtype, radices);
  graft_kir_value left = graft_kir_counter(kir, "left", dtype);
  graft_kir_open_for(
      kir, left, all, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, left),
      APPLY(shift_right, left, graft_kir_constant(kir, dtype, GRAFT_FFT_RADIX_BITS)));
  graft_kir_value mask = graft_kir_constant(kir, dtype, (1 << GRAFT_FFT_RADIX_BITS) - 1);
  return graft_kir_let(
      kir, "radix", graft_kir_convert(kir, APPLY(bit_and, left, mask), tile->length->type.dtype));
}

void graft_fft_fill_tables(const graft_fft_tile *tile) {
  graft_kir_builder *kir = tile->context->kir;
  graft_kir_value j = open_vector_loop(tile, tile->length);
  const graft_element root = unit_root(tile, j, tile->pass->length);
  graft_kir_store(kir, tile->roots, graft_kir_times(kir, j, 2), root.re);
  graft_kir_store(kir, tile->roots, graft_kir_plus(kir, graft_kir_times(kir, j, 2), 1), root.im);
  graft_kir_close(kir);

  graft_kir_value is_inverse =
      graft_template_size(tile->context, "is_inverse", tile->pass->is_inverse);
  graft_kir_value k = graft_fft_open_each(tile, tile->length);
  graft_kir_value is_mirrored =
      graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, graft_kir_mul(kir, is_inverse, k));
  const graft_kir_variable *digits = graft_kir_mutable(
      kir, "digits", graft_kir_select(kir, is_mirrored, graft_kir_sub(kir, tile->length, k), k));
  const graft_kir_variable *place = graft_kir_mutable(kir, "place", graft_kir_number(kir, 0));
  graft_kir_value radix = open_stages(tile);
  graft_kir_assign(kir, place,
                   graft_kir_add(kir, graft_kir_mul(kir, READ(place), radix),
                                 graft_kir_rem(kir, READ(digits), radix)));
  graft_kir_assign(kir, digits, graft_kir_div(kir, READ(digits), radix));
  graft_kir_close(kir);
  graft_kir_store(kir, tile->places, k, graft_kir_convert(kir, READ(place), GRAFT_DTYPE_INT16));
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Butterflies */

typedef struct stage {
  const graft_fft_tile *tile;
  graft_kir_builder *kir;
  graft_kir_value radix, span, part_length, block_count;
} stage;

typedef struct butterfly {
  graft_kir_value index, step; /* Of its points, in the tile. */
  graft_kir_value turn;        /* Output q is multiplied by the root q * turn. */
} butterfly;

static butterfly open_butterflies(const stage *state) {
  graft_kir_builder *kir = state->kir;
  const graft_fft_tile *tile = state->tile;
  graft_fft_point point;
  graft_kir_value block;
  if (tile->has_lanes) {
    point = graft_fft_open_rows(tile, graft_kir_mul(kir, state->block_count, state->part_length));
    block = graft_kir_let(kir, "block", graft_kir_div(kir, point.row, state->part_length));
    point.row = graft_kir_let(
        kir, "j", graft_kir_sub(kir, point.row, graft_kir_mul(kir, block, state->part_length)));
  } else {
    block = graft_fft_open_each(tile, state->block_count);
    point = graft_fft_open_rows(tile, state->part_length);
  }
  butterfly opened = {.step = graft_kir_mul(kir, state->part_length, tile->pitch)};
  opened.turn = graft_kir_let(kir, "turn", graft_kir_mul(kir, point.row, state->block_count));
  point.row = graft_kir_add(kir, graft_kir_mul(kir, block, state->span), point.row);
  opened.index = graft_fft_index(tile, point);
  return opened;
}

static void close_butterflies(const stage *state) {
  graft_kir_close(state->kir);
  if (!state->tile->has_lanes) graft_kir_close(state->kir);
}

static graft_kir_value index_of(graft_kir_builder *kir, const butterfly *at, graft_kir_value q) {
  return graft_kir_let(kir, "at", graft_kir_add(kir, at->index, graft_kir_mul(kir, q, at->step)));
}

static void set_output(const stage *state, const butterfly *at, graft_kir_value q,
                       graft_element value) {
  graft_kir_builder *kir = state->kir;
  if (!graft_kir_is_constant(q, 0))
    value = rotate(kir, graft_element_let(kir, "y", value),
                   root_at(state->tile, graft_kir_mul(kir, q, at->turn)));
  graft_fft_set(state->tile, index_of(kir, at, q), value);
}

/* a - ib and a + ib */
static void cross(graft_kir_builder *kir, graft_element a, graft_element b,
                  graft_element *out_minus, graft_element *out_plus) {
  a = graft_element_let(kir, "even", a);
  b = graft_element_let(kir, "odd", b);
  *out_minus = (graft_element){APPLY(add, a.re, b.im), APPLY(sub, a.im, b.re)};
  *out_plus = (graft_element){APPLY(sub, a.re, b.im), APPLY(add, a.im, b.re)};
}

static void transform_four(graft_kir_builder *kir, const graft_element *x, graft_element *y) {
  const graft_element even = graft_element_let(kir, "even", graft_element_add(kir, x[0], x[2]));
  const graft_element odd = graft_element_let(kir, "odd", graft_element_add(kir, x[1], x[3]));
  y[0] = graft_element_add(kir, even, odd);
  y[2] = graft_element_sub(kir, even, odd);
  cross(kir, graft_element_sub(kir, x[0], x[2]), graft_element_sub(kir, x[1], x[3]), &y[1], &y[3]);
}

static graft_element constant(const graft_fft_tile *tile, double number) {
  graft_kir_value real = graft_real_constant(tile->context, tile->pass->dtype, number);
  return graft_element_of_real(graft_kir_splat(tile->context->kir, real, tile->width));
}

/* Points j and -j have the same cosine and opposite sines, so their sum and difference serve both.
 */
static void transform_odd(const graft_fft_tile *tile, int32_t radix, const graft_element *x,
                          graft_element *y) {
  graft_kir_builder *kir = tile->context->kir;
  graft_element sums[MAX_UNROLLED_RADIX], differences[MAX_UNROLLED_RADIX];
  y[0] = x[0];
  for (int32_t j = 1; 2 * j < radix; j++) {
    sums[j] = graft_element_let(kir, "sum", graft_element_add(kir, x[j], x[radix - j]));
    differences[j] =
        graft_element_let(kir, "difference", graft_element_sub(kir, x[j], x[radix - j]));
    y[0] = graft_element_add(kir, y[0], sums[j]);
  }
  for (int32_t q = 1; 2 * q < radix; q++) {
    graft_element even = x[0], odd = {NULL, NULL};
    for (int32_t j = 1; 2 * j < radix; j++) {
      const long double angle = 2 * acosl(-1) * (q * j % radix) / radix;
      const graft_element sine = constant(tile, (double)sinl(angle));
      even = graft_element_multiply_add(kir, sums[j], constant(tile, (double)cosl(angle)), even);
      odd = j == 1 ? graft_element_mul(kir, differences[j], sine)
                   : graft_element_multiply_add(kir, differences[j], sine, odd);
    }
    cross(kir, even, odd, &y[q], &y[radix - q]);
  }
}

static void run_unrolled(const stage *state, int32_t radix) {
  graft_kir_builder *kir = state->kir;
  const butterfly at = open_butterflies(state);
  graft_element x[MAX_UNROLLED_RADIX] = {{0}}, y[MAX_UNROLLED_RADIX] = {{0}};
  for (int32_t j = 0; j < radix; j++)
    x[j] = graft_fft_get(state->tile, index_of(kir, &at, graft_kir_number(kir, j)));
  if (radix == 2) {
    y[0] = graft_element_add(kir, x[0], x[1]);
    y[1] = graft_element_sub(kir, x[0], x[1]);
  } else if (radix == 4) {
    transform_four(kir, x, y);
  } else {
    transform_odd(state->tile, radix, x, y);
  }
  for (int32_t q = 0; q < radix; q++) set_output(state, &at, graft_kir_number(kir, q), y[q]);
  close_butterflies(state);
}

/* Any radix, by the definition of the transform, from a private copy of the points. */
static void run_any_radix(const stage *state) {
  graft_kir_builder *kir = state->kir;
  const graft_fft_tile *tile = state->tile;
  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_fft_tile copy = *tile;
  copy.imaginary = GRAFT_FFT_MAX_RADIX * tile->width;
  copy.points =
      graft_kir_vector_array(kir, "copy", tile->pass->dtype, 2 * copy.imaginary, tile->width);
  graft_kir_value unit = graft_kir_let(kir, "unit", graft_kir_div(kir, tile->length, state->radix));

  const butterfly at = open_butterflies(state);
  graft_kir_value j = graft_kir_open_range(kir, "j", zero, state->radix, 1);
  graft_fft_set(&copy, graft_kir_times(kir, j, tile->width),
                graft_fft_get(tile, index_of(kir, &at, j)));
  graft_kir_close(kir);

  graft_kir_value q = graft_kir_open_range(kir, "q", zero, state->radix, 1);
  const graft_element_variable sum = graft_element_mutable(kir, "sum", graft_fft_get(&copy, zero));
  const graft_kir_variable *turn = graft_kir_mutable(kir, "turn", zero);
  j = graft_kir_open_range(kir, "j", graft_kir_number(kir, 1), state->radix, 1);
  graft_kir_value next =
      graft_kir_let(kir, "next", graft_kir_add(kir, READ(turn), graft_kir_mul(kir, q, unit)));
  graft_kir_assign(kir, turn,
                   graft_kir_select(kir, graft_kir_less(kir, next, tile->length), next,
                                    graft_kir_sub(kir, next, tile->length)));
  const graft_element point = graft_fft_get(&copy, graft_kir_times(kir, j, tile->width));
  const graft_element term = rotate(kir, point, root_at(tile, READ(turn)));
  graft_element_assign(kir, sum, graft_element_add(kir, graft_element_read(kir, sum), term));
  graft_kir_close(kir);
  set_output(state, &at, q, graft_element_read(kir, sum));
  graft_kir_close(kir);
  close_butterflies(state);
}

void graft_fft_run_butterflies(const graft_fft_tile *tile) {
  graft_kir_builder *kir = tile->context->kir;
  const graft_kir_variable *span = graft_kir_mutable(kir, "span", tile->length);
  stage state = {.tile = tile, .kir = kir, .radix = open_stages(tile), .span = READ(span)};
  state.part_length =
      graft_kir_let(kir, "part_length", graft_kir_div(kir, state.span, state.radix));
  state.block_count =
      graft_kir_let(kir, "block_count", graft_kir_div(kir, tile->length, state.span));
  for (int32_t radix = 2; radix <= MAX_UNROLLED_RADIX; radix++) {
    graft_kir_open_if(kir, APPLY(eq, state.radix, graft_kir_number(kir, radix)));
    run_unrolled(&state, radix);
    graft_kir_close(kir);
  }
  graft_kir_open_if(kir,
                    graft_kir_less(kir, graft_kir_number(kir, MAX_UNROLLED_RADIX), state.radix));
  run_any_radix(&state);
  graft_kir_close(kir);
  graft_kir_assign(kir, span, state.part_length);
  graft_fft_sync(tile);
  graft_kir_close(kir);
}
