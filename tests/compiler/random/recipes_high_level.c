/* Recipes for the high-level ops. Those that need operands of several shapes make their own, and so
 * only start a program. */
#include "tests/compiler/random/recipes.h"

enum { MAX_FACTOR = 20 };

static graft_dtype draw_half(generator *g) {
  return one_in(g, 2) ? GRAFT_DTYPE_FLOAT16 : GRAFT_DTYPE_BFLOAT16;
}

graft_dtype draw_float(generator *g) {
  if (one_in(g, 3)) return draw_half(g);
  return one_in(g, 6) ? GRAFT_DTYPE_FLOAT64 : GRAFT_DTYPE_FLOAT32;
}

static graft_expr widened(generator *g, graft_expr x) {
  return x ? graft_build_convert(&g->program, x, graft_dtype_widen(x->dtype)) : NULL;
}

/* ------------------------------------------------------------------------ Products */

/* Some are computed, so that a kernel can fuse that. */
static graft_expr factor(generator *g, graft_dtype dtype, const graft_shape *shape,
                         bool is_finite) {
  if (is_finite || one_in(g, 2)) {
    graft_expr input = whole_input(g, dtype, shape, -9, 10);
    if (!one_in(g, 4)) return input;
    graft_expr wide = widened(g, input);
    return graft_build_convert(&g->program, APPLY(max, wide, number(g, wide->dtype, -2)), dtype);
  }
  return small_whole(g, operand(g, dtype, shape), MAX_FACTOR);
}

graft_expr dot(generator *g, graft_expr x) {
  graft_dtype dtype = draw_float(g);
  if (one_in(g, 5))
    dtype = DRAW_FROM(g, graft_dtype, GRAFT_DTYPE_INT8, GRAFT_DTYPE_INT8, GRAFT_DTYPE_UINT8,
                      GRAFT_DTYPE_INT32, GRAFT_DTYPE_INT64);
  const graft_dtype wide =
      graft_dtype_size_bytes(dtype) == 1 ? GRAFT_DTYPE_INT32 : graft_dtype_widen(dtype);
  const graft_dtype result = one_in(g, 2) ? dtype : wide;

  const graft_shape sizes = draw_shape(g, 3, DRAW_FROM(g, int64_t, 2000, 20000, 60000));
  const int64_t batch = draw_size(g, 3), m = sizes.sizes[0], k = sizes.sizes[1], n = sizes.sizes[2];
  const graft_shape left_shape = {3, {one_in(g, 5) ? 1 : batch, m, k}};
  const graft_shape right_shape = {3, {one_in(g, 4) ? 1 : batch, k, n}};
  graft_expr left = factor(g, dtype, &left_shape, false);
  graft_expr right = factor(g, dtype, &right_shape, false);
  graft_expr bias = one_in(g, 3) ? factor(g, result, &(graft_shape){1, {n}}, false) : NULL;
  g->has_open_zeros = true;
  return widened(g, graft_build_dot(&g->program, left, right, bias, result));
}

/* Most sizes are multiples of 8, so that a device with matrix fragments moves chunks. */
static int64_t draw_chunks(generator *g, int64_t most) {
  return one_in(g, 5) ? 1 + draw(g, 8 * most) : 8 * (1 + draw(g, most));
}

graft_expr half_dot(generator *g, graft_expr x) {
  const graft_dtype dtype = draw_half(g);
  int64_t batch, m, n, k;
  do {
    batch = 1 + draw(g, 2);
    m = draw_chunks(g, 20);
    n = draw_chunks(g, 20);
    k = draw_chunks(g, 13);
  } while (batch * m * n * (k + 16) > 400000);
  graft_expr factors[2];
  for (int32_t i = 0; i < 2; i++) {
    const int64_t rows = i ? k : m, columns = i ? n : k;
    const bool is_turned = one_in(g, 2);
    const graft_shape stored = {3, {batch, is_turned ? columns : rows, is_turned ? rows : columns}};
    factors[i] = factor(g, dtype, &stored, !one_in(g, 4));
    if (is_turned)
      factors[i] = graft_build_permute(&g->program, factors[i], (const int32_t[]){0, 2, 1});
  }
  graft_expr bias = one_in(g, 2) ? factor(g, dtype, &(graft_shape){1, {n}}, false) : NULL;
  g->has_open_zeros = true;
  return widened(g, graft_build_dot(&g->program, factors[0], factors[1], bias, dtype));
}

/* ------------------------------------------------------------------------ Windows */

/* Along one dimension of an input. */
typedef struct sliding {
  int64_t window, stride, padding, dilation, count;
} sliding;

static sliding draw_sliding(generator *g, int64_t size) {
  for (;;) {
    sliding made = {.window = DRAW_FROM(g, int64_t, 1, 2, 3, 3, 3, 4, 5)};
    made.stride = DRAW_FROM(g, int64_t, 1, 1, 1, 2, 2, 3);
    made.dilation = DRAW_FROM(g, int64_t, 1, 1, 1, 1, 2, 3);
    made.padding = one_in(g, 8) ? draw(g, 5) : draw(g, made.window / 2 + 1);
    const int64_t room = size + 2 * made.padding - made.dilation * (made.window - 1) - 1;
    made.count = room / made.stride + 1;
    if (room >= 0) return made;
  }
}

/* In PyTorch's order of dimensions, but half of them with the channels last in memory. */
static graft_expr conv_operand(generator *g, graft_dtype dtype, const graft_shape *shape,
                               bool is_channels_last, bool is_finite) {
  if (!is_channels_last) return factor(g, dtype, shape, is_finite);
  graft_shape stored = *shape;
  int32_t order[GRAFT_MAX_RANK] = {0};
  for (int32_t d = 1; d < shape->rank; d++) {
    order[d] = d == 1 ? shape->rank - 1 : d - 1;
    stored.sizes[order[d]] = shape->sizes[d];
  }
  return graft_build_permute(&g->program, factor(g, dtype, &stored, is_finite), order);
}

graft_expr conv(generator *g, graft_expr x) {
  const graft_dtype dtype = draw_float(g);
  const int32_t rank = DRAW_FROM(g, int32_t, 3, 4, 4, 4, 5);
  graft_conv settings = {.struct_size = sizeof settings};
  graft_shape input = {.rank = rank}, weight = input, output = input;
  do {
    const bool is_depthwise = one_in(g, 5);
    settings.groups = is_depthwise ? draw_size(g, 24) : DRAW_FROM(g, int64_t, 1, 1, 1, 2, 3);
    input.sizes[0] = output.sizes[0] = draw_size(g, 3);
    weight.sizes[1] = is_depthwise ? 1 : draw_size(g, 17);
    weight.sizes[0] = output.sizes[1] = settings.groups * draw_size(g, is_depthwise ? 2 : 33);
    input.sizes[1] = settings.groups * weight.sizes[1];
    for (int32_t d = 0; d < rank - 2; d++) {
      input.sizes[2 + d] = draw_size(g, 33);
      const sliding along = draw_sliding(g, input.sizes[2 + d]);
      weight.sizes[2 + d] = along.window;
      output.sizes[2 + d] = along.count;
      settings.stride[d] = along.stride;
      settings.padding[d] = along.padding;
      settings.dilation[d] = along.dilation;
    }
  } while (graft_shape_count(&output) * graft_shape_count(&weight) / weight.sizes[0] > 50000 ||
           graft_shape_count(&input) > 10000);

  /* Whether NaN times the padding counts is left open, so what meets the padding is finite. */
  const graft_primitive pass = GRAFT_PRIMITIVE_conv + (graft_primitive)draw(g, 3);
  const bool is_forward = pass == GRAFT_PRIMITIVE_conv;
  const bool is_for_weight = pass == GRAFT_PRIMITIVE_conv_weight_gradient;
  const bool is_channels_last = one_in(g, 2);
  const graft_shape *result = is_forward ? &output : is_for_weight ? &weight : &input;
  graft_expr first =
      conv_operand(g, dtype, is_forward ? &input : &output, is_channels_last, is_for_weight);
  graft_expr second =
      conv_operand(g, dtype, is_for_weight ? &input : &weight, is_channels_last, !is_for_weight);
  graft_expr bias = NULL;
  if (!is_for_weight && one_in(g, 2))
    bias = factor(g, dtype, &(graft_shape){1, {result->sizes[1]}}, false);
  g->has_open_zeros = true;
  return widened(
      g, graft_build_conv(&g->program, pass, first, second, bias, &settings, dtype, result));
}

graft_expr reduce_window(generator *g, graft_expr x) {
  if (count_of(x) > 5000) return x;
  const int32_t rank = x->shape.rank;
  graft_shape counts = {.rank = 1 + draw(g, rank < 3 ? rank : 3)}, shape = x->shape;
  graft_windows windows = {.struct_size = sizeof windows};
  for (int32_t d = 0; d < counts.rank; d++) {
    const sliding along = draw_sliding(g, x->shape.sizes[rank - counts.rank + d]);
    windows.window[d] = along.window;
    windows.stride[d] = along.stride;
    windows.padding[d] = along.padding;
    windows.dilation[d] = along.dilation;
    /* In ceil mode the last window reaches past the padding. */
    shape.sizes[rank - counts.rank + d] = counts.sizes[d] = along.count + one_in(g, 4);
  }
  if (graft_shape_count(&shape) > 5000) return x;
  const graft_primitive combiner = draw_combiner(g);
  x = exact_terms(g, combiner, as_float(g, x), 5 * 5 * 5);
  graft_expr reduced = graft_build_reduce_window(&g->program, combiner, x, &windows, &counts);
  return graft_build_reshape(&g->program, reduced, &shape);
}

graft_expr pad(generator *g, graft_expr x) {
  graft_padding padding = {.struct_size = sizeof padding};
  graft_shape shape = x->shape;
  for (int32_t d = 0; d < shape.rank; d++) {
    if (one_in(g, 2)) continue;
    padding.before[d] = draw(g, 5) - 2;
    shape.sizes[d] += padding.before[d] + draw(g, 4) - 1;
    if (shape.sizes[d] < 1) shape.sizes[d] = 1;
  }
  return graft_build_pad(&g->program, x, number(g, x->dtype, draw(g, 3)), &padding, &shape);
}

/* ------------------------------------------------------------------------ Scans and sorts */

static graft_expr scan_along(generator *g, graft_expr x, int32_t dim) {
  const graft_primitive combiner = draw_combiner(g);
  x = exact_terms(g, combiner, x, x->shape.sizes[dim]);
  const graft_dtype dtype =
      x->dtype == GRAFT_DTYPE_FLOAT32 && one_in(g, 4) ? draw_half(g) : x->dtype;
  return widened(g, graft_build_scan(&g->program, combiner, x, dim, dtype));
}

static graft_expr sort_along(generator *g, graft_expr x, int32_t dim) {
  graft_program *program = &g->program;
  const bool is_descending = one_in(g, 2);
  if (x->dtype == GRAFT_DTYPE_FLOAT32 && one_in(g, 4))
    x = graft_build_convert(program, x, draw_half(g));
  if (one_in(g, 4)) return graft_build_argsort(program, x, dim, is_descending);
  const int64_t size = x->shape.sizes[dim], count = one_in(g, 2) ? size : draw_size(g, size);
  const graft_sorted sorted = graft_build_sort(program, x, dim, count, is_descending);
  if (one_in(g, 4)) return sorted.indices;
  if (!one_in(g, 4)) add_output(g, sorted.indices, exact);
  return widened(g, sorted.values);
}

graft_expr scan(generator *g, graft_expr x) { return scan_along(g, x, draw(g, x->shape.rank)); }

graft_expr sort(generator *g, graft_expr x) {
  const int32_t dim = draw(g, x->shape.rank);
  /* A sorting network makes many passes over all elements. */
  return count_of(x) > 2000 ? x : sort_along(g, x, dim);
}

/* Rows that one group may not hold. */
graft_expr long_scan_or_sort(generator *g, graft_expr x) {
  graft_shape shape = {2, {1, 1}};
  const int32_t dim = draw(g, 2);
  const bool sorts = one_in(g, 2);
  shape.sizes[dim] = 1000 + draw(g, sorts ? 4000 : 20000);
  shape.sizes[1 - dim] = 1 + one_in(g, 3);
  x = any_input(g, x->dtype, &shape);
  return sorts ? sort_along(g, x, dim) : scan_along(g, x, dim);
}
