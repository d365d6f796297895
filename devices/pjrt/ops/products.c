/* Matrix products and convolutions. 16-bit factors stay so, and give float32 sums, since that is
 * the form for which a compiler uses matrix units. */
#include <inttypes.h>
#include <math.h>

#include "pjrt/arithmetic.h"
#include "pjrt/ops/columns.h"

/* By default, accelerators round the factors to bfloat16. HIGH keeps all bits of a float16. */
static const char *precision_of(const hlo_whole_op *op) {
  switch (op->operand_dtype) {
    case GRAFT_DTYPE_BFLOAT16: return "DEFAULT";
    case GRAFT_DTYPE_FLOAT16: return "HIGH";
    case GRAFT_DTYPE_FLOAT32:
      return op->precision == GRAFT_PRECISION_HIGHEST ? "HIGHEST"
             : op->precision == GRAFT_PRECISION_HIGH  ? "HIGH"
                                                      : "DEFAULT";
    default: return "HIGHEST";
  }
}

static hlo_value factor(hlo *code, const hlo_whole_op *op, int32_t index) {
  const pjrt_type *half = pjrt_type_half(op->operand_dtype);
  return half ? hlo_bitcast(code, op->in[index], half) : op->in[index];
}

static const pjrt_type *type_of_sums(const hlo_whole_op *op) {
  return pjrt_type_half(op->operand_dtype) ? &pjrt_f32 : op->like.type;
}

static hlo_value rounded(hlo *code, const hlo_whole_op *op, hlo_value sums) {
  const graft_dtype dtype = op->step->dtype;
  return pjrt_type_half(dtype) ? hlo_conversion(code, sums, GRAFT_DTYPE_FLOAT32, dtype) : sums;
}

hlo_value hlo_product(hlo *code, const pjrt_type *type, hlo_value left, hlo_value right,
                      const char *precision) {
  const hlo_shape shape = {3, {left.shape.sizes[0], left.shape.sizes[1], right.shape.sizes[2]}};
  return hlo_op(code, "dot_general", (hlo_value){type, shape, 0}, HLO_OPERANDS(left, right),
                "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0], "
                "rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], "
                "rhs_contracting_dimensions = [1]>, " HLO_PRECISIONS,
                precision, precision);
}

hlo_value hlo_matmul(hlo *code, const hlo_whole_op *op) {
  const hlo_value left = factor(code, op, 0), right = factor(code, op, 1);
  return rounded(code, op, hlo_product(code, type_of_sums(op), left, right, precision_of(op)));
}

/* ------------------------------------------------------------------ Convolutions
 * Each pass is one convolution of [batch, spatial sizes, channel] by [spatial sizes, input channel,
 * output channel], between transposes that a compiler cancels or folds. */

typedef struct convolution {
  hlo_value like;
  const int64_t *strides, *image_dilations, *filter_dilations;
  int64_t before[3], groups;
  const char *precision;
} convolution;

static const int64_t ones[3] = {1, 1, 1};

static int64_t dilated(int64_t size, int64_t dilation) { return (size - 1) * dilation + 1; }

/* The padding after the image, which may be negative, is what gives the result its sizes. */
static int64_t padding_after(const convolution *conv, const hlo_value *image,
                             const hlo_value *filter, int32_t d) {
  // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it misreads `ones`.
  return (conv->like.shape.sizes[1 + d] - 1) * conv->strides[d] +
         dilated(filter->shape.sizes[d], conv->filter_dilations[d]) -
         dilated(image->shape.sizes[1 + d], conv->image_dilations[d]) - conv->before[d];
}

static hlo_value convolve(hlo *code, const convolution *conv, hlo_value image, hlo_value filter) {
  const int32_t count = image.shape.rank - 2;
  const char *spatial = count == 1 ? "0" : count == 2 ? "0, 1" : "0, 1, 2";
  int64_t after[3];
  for (int32_t d = 0; d < count; d++) after[d] = padding_after(conv, &image, &filter, d);
  return hlo_op(
      code, "convolution", conv->like, HLO_OPERANDS(image, filter),
      "dimension_numbers = #stablehlo.conv<[b, %s, f]x[%s, i, o]->[b, %s, f]>, "
      "window_strides = %s, padding = %s, lhs_dilation = %s, rhs_dilation = %s, "
      "feature_group_count = %" PRId64 " : i64, batch_group_count = 1 : i64, " HLO_PRECISIONS,
      spatial, spatial, spatial, hlo_array(conv->strides, count).text,
      hlo_pairs(conv->before, after, count).text, hlo_array(conv->image_dilations, count).text,
      hlo_array(conv->filter_dilations, count).text, conv->groups, conv->precision,
      conv->precision);
}

/* Begins with the sizes of the result, whose dimension `feature` comes last. */
static convolution begin_convolution(const hlo_whole_op *op, int32_t feature) {
  const graft_conv *settings = op->attributes;
  const hlo_shape *shape = &op->like.shape;
  convolution conv = {.like = {type_of_sums(op), *shape, 0},
                      .image_dilations = ones,
                      .groups = settings->groups,
                      .precision = precision_of(op)};
  conv.like.shape.sizes[0] = shape->sizes[1 - feature];
  conv.like.shape.sizes[shape->rank - 1] = shape->sizes[feature];
  for (int32_t d = 0; d < shape->rank - 2; d++) {
    conv.like.shape.sizes[1 + d] = shape->sizes[2 + d];
    conv.before[d] = settings->padding[d];
  }
  return conv;
}

/* `leading` lists the dimensions before the spatial ones, as digits in their new order, with an `s`
 * where the spatial ones go. "0s1" puts an image's channels last. */
static hlo_value arranged(hlo *code, hlo_value value, const char *leading) {
  int32_t leading_count = 0, count = 0;
  for (const char *at = leading; *at; at++) leading_count += *at != 's';
  int64_t order[HLO_MAX_RANK];
  for (const char *at = leading; *at; at++) {
    if (*at != 's') order[count++] = *at - '0';
    for (int32_t d = leading_count; *at == 's' && d < value.shape.rank; d++) order[count++] = d;
  }
  return hlo_transpose(code, value, order);
}

/* Undoes the order of begin_convolution. */
static hlo_value end_convolution(hlo *code, const hlo_whole_op *op, hlo_value sums,
                                 int32_t feature) {
  int64_t order[HLO_MAX_RANK];
  order[1 - feature] = 0;
  order[feature] = sums.shape.rank - 1;
  for (int32_t d = 2; d < sums.shape.rank; d++) order[d] = d - 1;
  return hlo_transpose(code, rounded(code, op, sums), order);
}

/* Splits a dimension into the groups, and what each has of it. */
static hlo_value split_groups(hlo *code, hlo_value value, int32_t dim, int64_t groups) {
  hlo_shape shape = {value.shape.rank + 1, {0}};
  for (int32_t d = 0; d < shape.rank; d++) shape.sizes[d] = value.shape.sizes[d - (d > dim)];
  shape.sizes[dim] = groups;
  shape.sizes[dim + 1] /= groups;
  return hlo_reshape(code, value, shape);
}

static hlo_value merge_last_two(hlo *code, hlo_value value) {
  hlo_shape shape = value.shape;
  shape.rank--;
  shape.sizes[shape.rank - 1] *= shape.sizes[shape.rank];
  return hlo_reshape(code, value, shape);
}

static hlo_columns as_columns(const hlo_whole_op *op, hlo_shape input, hlo_shape weight,
                              hlo_shape output) {
  return (hlo_columns){input, weight, output, op->attributes, type_of_sums(op), precision_of(op)};
}

static hlo_value by_columns(hlo *code, const hlo_whole_op *op, const hlo_columns *columns,
                            hlo_value (*pass)(hlo *, const hlo_columns *, hlo_value, hlo_value)) {
  const hlo_value first = factor(code, op, 0), second = factor(code, op, 1);
  return rounded(code, op, pass(code, columns, first, second));
}

hlo_value hlo_conv(hlo *code, const hlo_whole_op *op) {
  const hlo_columns columns = as_columns(op, op->in[0].shape, op->in[1].shape, op->like.shape);
  if (hlo_columns_are_faster(&columns)) return by_columns(code, op, &columns, hlo_columns_forward);
  const graft_conv *settings = op->attributes;
  convolution conv = begin_convolution(op, 1);
  conv.strides = settings->stride;
  conv.filter_dilations = settings->dilation;
  const hlo_value image = arranged(code, factor(code, op, 0), "0s1");
  const hlo_value filter = arranged(code, factor(code, op, 1), "s10");
  return end_convolution(code, op, convolve(code, &conv, image, filter), 1);
}

/* The output's gradient is the filter, and the batch is what is summed over. */
hlo_value hlo_conv_weight_gradient(hlo *code, const hlo_whole_op *op) {
  const hlo_columns columns = as_columns(op, op->in[1].shape, op->like.shape, op->in[0].shape);
  if (hlo_columns_are_faster(&columns))
    return by_columns(code, op, &columns, hlo_columns_weight_gradient);
  const graft_conv *settings = op->attributes;
  convolution conv = begin_convolution(op, 0);
  conv.strides = settings->dilation;
  conv.filter_dilations = settings->stride;
  const hlo_value filter = arranged(code, factor(code, op, 0), "s01");
  hlo_value image = factor(code, op, 1);
  image =
      conv.groups == 1
          ? arranged(code, image, "1s0")
          : merge_last_two(code, arranged(code, split_groups(code, image, 1, conv.groups), "2s10"));
  return end_convolution(code, op, convolve(code, &conv, image, filter), 0);
}

/* The zeros around and between the image's elements stand for no term, but would make a NaN of an
 * infinite weight. So this convolves with finite weights, and counts the real terms that the others
 * are in. The sum is infinite if all of those terms are infinities of one sign, and otherwise NaN.
 */
static hlo_value convolve_real_terms(hlo *code, const convolution *conv, hlo_value image,
                                     hlo_value filter) {
  image = hlo_convert(code, image, conv->like.type);
  filter = hlo_convert(code, filter, conv->like.type);
  const hlo_value zero = hlo_number_like(code, filter, 0), one = hlo_number_like(code, filter, 1);
  const hlo_value is_finite = hlo_is_finite(code, filter);
  const hlo_value signs = hlo_select(code, hlo_compare(code, "EQ", filter, filter),
                                     hlo_unary(code, "sign", filter), zero);
  const hlo_value sums = convolve(code, conv, image, hlo_select(code, is_finite, filter, signs));

  const hlo_value image_signs = hlo_unary(code, "sign", image);
  const hlo_value balance =
      convolve(code, conv, image_signs, hlo_select(code, is_finite, zero, signs));
  const hlo_value image_ones = hlo_number_like(code, image, 1);
  const hlo_value count = convolve(code, conv, image_ones, hlo_select(code, is_finite, zero, one));

  /* The margin is for libraries whose convolutions round even small integers. */
  const hlo_value margin = hlo_number_like(code, sums, 0.5);
  const hlo_value opposed = hlo_binary(code, "subtract", count, hlo_unary(code, "abs", balance));
  const hlo_value infinity =
      hlo_binary(code, "multiply", balance, hlo_number_like(code, sums, INFINITY));
  const hlo_value nan = hlo_number_like(code, sums, NAN);
  const hlo_value others =
      hlo_select(code, hlo_compare(code, "LT", opposed, margin), infinity, nan);
  const hlo_value total = hlo_binary(code, "add", sums, others);
  return hlo_select(code, hlo_compare(code, "LT", count, margin), sums, total);
}

/* A convolution with the flipped filters, over the gradient with zeros for what a stride skipped.
 */
hlo_value hlo_conv_input_gradient(hlo *code, const hlo_whole_op *op) {
  const hlo_columns columns = as_columns(op, op->like.shape, op->in[1].shape, op->in[0].shape);
  if (hlo_columns_are_faster(&columns))
    return by_columns(code, op, &columns, hlo_columns_input_gradient);
  const graft_conv *settings = op->attributes;
  convolution conv = begin_convolution(op, 1);
  conv.strides = ones;
  conv.image_dilations = settings->stride;
  conv.filter_dilations = settings->dilation;
  const hlo_value image = arranged(code, factor(code, op, 0), "0s1"), weight = factor(code, op, 1);
  hlo_value filter =
      conv.groups == 1
          ? arranged(code, weight, "s01")
          : merge_last_two(code,
                           arranged(code, split_groups(code, weight, 0, conv.groups), "s102"));
  const int32_t count = image.shape.rank - 2;
  filter = hlo_reverse(code, filter, (const int64_t[]){0, 1, 2}, count);

  bool has_zeros = false;
  for (int32_t d = 0; d < count; d++) {
    conv.before[d] = (filter.shape.sizes[d] - 1) * settings->dilation[d] - settings->padding[d];
    has_zeros |= settings->stride[d] > 1 || conv.before[d] > 0 ||
                 padding_after(&conv, &image, &filter, d) > 0;
  }
  if (!has_zeros) return end_convolution(code, op, convolve(code, &conv, image, filter), 1);

  const hlo_value is_usual = hlo_all(code, hlo_is_finite(code, weight));
  hlo_value sums = conv.like;
  hlo_nest branch = hlo_begin_nest(code, "if", &is_usual, 1, &sums, 1);
  hlo_begin_region(code, &branch, NULL, 0);
  hlo_end_region(code, HLO_OPERANDS(convolve(code, &conv, image, filter)));
  hlo_begin_region(code, &branch, NULL, 0);
  hlo_end_region(code, HLO_OPERANDS(convolve_real_terms(code, &conv, image, filter)));
  hlo_end_nest(code, &branch, "");
  return end_convolution(code, op, sums, 1);
}
