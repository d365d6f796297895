/* Convolutions as products with the image's windows, laid out in columns.
 *
 * XLA's CPU plugin copies the weights into another order for each convolution, with a loop that
 * misses the cache. That takes longer than the convolution itself if the filters are many and the
 * images small, as in the last layers of a network. A product reads the weights as they lie. */
#include "pjrt/ops/columns.h"

#include "pjrt/pjrt.h"

enum { MAX_TAPS = 27, MAX_PLACES_PER_FILTER = 2 };

static int64_t count_from(const hlo_shape *shape, int32_t first) {
  int64_t count = 1;
  for (int32_t d = first; d < shape->rank; d++) count *= shape->sizes[d];
  return count;
}

static int64_t count_places(const hlo_columns *conv) {
  return conv->output.sizes[0] * count_from(&conv->output, 2);
}

bool hlo_columns_are_faster(const hlo_columns *conv) {
  return pjrt.is_xla_cpu && conv->settings->groups == 1 &&
         count_from(&conv->weight, 2) <= MAX_TAPS &&
         count_places(conv) <= MAX_PLACES_PER_FILTER * conv->weight.sizes[0];
}

/* Images are [channel, spatial sizes, batch] here, so that a window's row is a long run. */
static hlo_shape batch_last(const hlo_shape *shape) {
  hlo_shape made = {shape->rank, {0}};
  for (int32_t d = 0; d < shape->rank; d++) made.sizes[d] = shape->sizes[(d + 1) % shape->rank];
  return made;
}

static hlo_value rotated(hlo *code, hlo_value value, int32_t by) {
  int64_t order[HLO_MAX_RANK];
  for (int32_t d = 0; d < value.shape.rank; d++) order[d] = (d + by) % value.shape.rank;
  return hlo_transpose(code, value, order);
}

static hlo_value as_matrix(hlo *code, hlo_value value) {
  const hlo_shape shape = {2, {value.shape.sizes[0], count_from(&value.shape, 1)}};
  return hlo_reshape(code, value, shape);
}

/* Sums over these dimensions of two matrices. XLA would make a copy for a transpose. */
static hlo_value product(hlo *code, const hlo_columns *conv, hlo_value left, int32_t left_dim,
                         hlo_value right, int32_t right_dim) {
  const hlo_shape shape = {2, {left.shape.sizes[1 - left_dim], right.shape.sizes[1 - right_dim]}};
  return hlo_op(code, "dot_general", (hlo_value){conv->type, shape, 0}, HLO_OPERANDS(left, right),
                "dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [%d], "
                "rhs_contracting_dimensions = [%d]>, " HLO_PRECISIONS,
                left_dim, right_dim, conv->precision, conv->precision);
}

/* Where the first window has that tap, by dimension of an image with no padding. */
static void find_tap(const hlo_columns *conv, int64_t tap, int64_t *out_starts) {
  for (int32_t d = conv->weight.rank - 3; d >= 0; d--) {
    const int64_t size = conv->weight.sizes[2 + d];
    out_starts[1 + d] = tap % size * conv->settings->dilation[d] - conv->settings->padding[d];
    tap /= size;
  }
}

/* [channel and tap, place] */
static hlo_value columns_of(hlo *code, const hlo_columns *conv, hlo_value input) {
  const graft_conv *settings = conv->settings;
  const int32_t rank = input.shape.rank;
  hlo_shape padded = batch_last(&conv->input), taken = batch_last(&conv->output);
  int64_t before[HLO_MAX_RANK] = {0}, steps[HLO_MAX_RANK] = {1, 1, 1, 1, 1};
  for (int32_t d = 0; d < rank - 2; d++) {
    before[1 + d] = settings->padding[d];
    steps[1 + d] = settings->stride[d];
    padded.sizes[1 + d] += 2 * settings->padding[d];
  }
  const hlo_value zero = hlo_constant(code, input.type, HLO_SCALAR, 0);
  const hlo_value image = hlo_pad(code, rotated(code, input, 1), zero, before, padded);

  const int64_t tap_count = count_from(&conv->weight, 2), channels = conv->input.sizes[1];
  taken.sizes[0] = channels;
  hlo_value rows[MAX_TAPS];
  for (int64_t tap = 0; tap < tap_count; tap++) {
    int64_t starts[HLO_MAX_RANK] = {0};
    find_tap(conv, tap, starts);
    for (int32_t d = 0; d < rank; d++) starts[d] += before[d];
    rows[tap] = hlo_reshape(code, hlo_slice(code, image, starts, steps, taken),
                            (hlo_shape){3, {channels, 1, count_places(conv)}});
  }
  const hlo_value like = {input.type, {3, {channels, tap_count, count_places(conv)}}, 0};
  const hlo_value all =
      hlo_op(code, "concatenate", like, rows, (int32_t)tap_count, "dimension = 1 : i64");
  return hlo_reshape(code, all, (hlo_shape){2, {channels * tap_count, count_places(conv)}});
}

hlo_value hlo_columns_forward(hlo *code, const hlo_columns *conv, hlo_value input,
                              hlo_value weight) {
  const hlo_value columns = columns_of(code, conv, input);
  const hlo_value sums = product(code, conv, as_matrix(code, weight), 1, columns, 0);
  return rotated(code, hlo_reshape(code, sums, batch_last(&conv->output)), input.shape.rank - 1);
}

hlo_value hlo_columns_weight_gradient(hlo *code, const hlo_columns *conv, hlo_value gradient,
                                      hlo_value input) {
  const hlo_value rows = as_matrix(code, rotated(code, gradient, 1));
  const hlo_value columns = columns_of(code, conv, input);
  return hlo_reshape(code, product(code, conv, rows, 1, columns, 1), conv->weight);
}

/* Puts one tap's terms where the tap was, with zeros between. */
static hlo_value spread(hlo *code, const hlo_columns *conv, hlo_value terms, int64_t tap) {
  const int32_t rank = terms.shape.rank;
  const hlo_value like = {terms.type, batch_last(&conv->input), 0};
  int64_t before[HLO_MAX_RANK] = {0}, after[HLO_MAX_RANK] = {0}, gaps[HLO_MAX_RANK] = {0};
  find_tap(conv, tap, before);
  for (int32_t d = 1; d < rank - 1; d++) {
    gaps[d] = conv->settings->stride[d - 1] - 1;
    after[d] = like.shape.sizes[d] - before[d] - ((terms.shape.sizes[d] - 1) * (gaps[d] + 1) + 1);
  }
  const hlo_value zero = hlo_constant(code, terms.type, HLO_SCALAR, 0);
  return hlo_op(code, "pad", like, HLO_OPERANDS(terms, zero),
                "edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s",
                hlo_array(before, rank).text, hlo_array(after, rank).text,
                hlo_array(gaps, rank).text);
}

/* Only real terms are ever multiplied, so an infinite weight needs no care. */
hlo_value hlo_columns_input_gradient(hlo *code, const hlo_columns *conv, hlo_value gradient,
                                     hlo_value weight) {
  const int64_t tap_count = count_from(&conv->weight, 2), channels = conv->input.sizes[1];
  const hlo_value rows = as_matrix(code, rotated(code, gradient, 1));
  const hlo_value all = hlo_reshape(code, product(code, conv, as_matrix(code, weight), 0, rows, 0),
                                    (hlo_shape){3, {channels, tap_count, count_places(conv)}});
  hlo_shape taken = batch_last(&conv->output);
  taken.sizes[0] = channels;
  hlo_value sums = {0};
  for (int64_t tap = 0; tap < tap_count; tap++) {
    hlo_value terms = hlo_slice(code, all, (const int64_t[]){0, tap, 0}, NULL,
                                (hlo_shape){3, {channels, 1, count_places(conv)}});
    terms = spread(code, conv, hlo_reshape(code, terms, taken), tap);
    sums = tap ? hlo_binary(code, "add", sums, terms) : terms;
  }
  return rotated(code, sums, sums.shape.rank - 1);
}
