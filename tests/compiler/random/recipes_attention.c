/* The recipe for attention and its gradient. Neither is exact, so each result is an output. */
#include <math.h>

#include "compiler/ir/attention.h"
#include "runtime/base/testing.h"
#include "tests/compiler/random/recipes.h"

static graft_expr head_tensor(generator *g, graft_dtype dtype, graft_shape shape,
                              bool has_heads_inside) {
  if (!has_heads_inside) return whole_input(g, dtype, &shape, -2, 3);
  const graft_shape stored = {4, {shape.sizes[0], shape.sizes[2], shape.sizes[1], shape.sizes[3]}};
  return graft_build_permute(&g->program, whole_input(g, dtype, &stored, -2, 3),
                             (const int32_t[]){0, 2, 1, 3});
}

/* Half of them hide some keys, and may hide all of a row. */
static graft_expr draw_bias(generator *g, graft_dtype dtype, const graft_shape *scores) {
  const graft_shape shape = graft_shape_reduced(scores, (graft_dims)draw(g, 16));
  const int64_t count = graft_shape_count(&shape);
  scalar *elements = graft_program_take(&g->program, (size_t)count, sizeof *elements);
  GRAFT_EXPECT(elements);
  const bool hides = one_in(g, 2);
  for (int64_t i = 0; i < count; i++)
    elements[i] = scalar_of_real(dtype, hides && one_in(g, 3) ? -INFINITY : (double)draw(g, 5) - 2);
  return input_of(g, dtype, &shape, elements);
}

/* An input with the value's elements, so that the kernels and the interpreter get the same. */
static graft_expr as_input(generator *g, graft_expr value) {
  return input_of(g, value->dtype, &value->shape, interpreter_value(&g->interpreter, value));
}

/* Terms cancel, so the error goes with the largest element, or with `least` if that is larger. */
static void add_inexact_output(generator *g, graft_expr value, graft_dtype dtype, double least) {
  const scalar *elements = interpreter_value(&g->interpreter, value);
  double largest = least;
  for (int64_t i = 0; i < count_of(value); i++)
    largest = fmax(largest, fabs(scalar_to_real(value->dtype, elements[i])));
  const double error = dtype == GRAFT_DTYPE_FLOAT64   ? 0x1p-46
                       : dtype == GRAFT_DTYPE_FLOAT32 ? 0x1p-17
                       : dtype == GRAFT_DTYPE_FLOAT16 ? 0x1p-9
                                                      : 0x1p-6;
  add_output(g, value, (tolerance){.relative = error, .absolute = error * largest});
}

graft_expr attention(generator *g, graft_expr x) {
  const graft_dtype dtype = draw_float(g);
  graft_shape query = {.rank = 4}, key = query, value, scores;
  const int64_t extra = one_in(g, 2) ? 23 : 0; /* The fused kernels need 24 positions. */
  const bool decodes = one_in(g, 4);
  do {
    query.sizes[0] = key.sizes[0] = draw_size(g, 2);
    key.sizes[1] = draw_size(g, 2);
    query.sizes[1] = key.sizes[1] * draw_size(g, 3);
    query.sizes[2] = extra + draw_size(g, 150);
    key.sizes[2] = one_in(g, 3) ? query.sizes[2] : extra + draw_size(g, 601);
    if (decodes) {
      query.sizes[2] = draw_size(g, 5);
      key.sizes[2] = 24 + draw(g, 1500);
    }
    query.sizes[3] = key.sizes[3] = draw_size(g, 64);
    value = key;
    if (one_in(g, 3)) value.sizes[3] = draw_size(g, 64);
    scores = query;
    scores.sizes[3] = key.sizes[2];
  } while (graft_shape_count(&scores) * (key.sizes[3] + value.sizes[3] + 4) > 60000);

  graft_attention settings = {.scale = 1 / sqrt((double)key.sizes[3]), .is_causal = one_in(g, 2)};
  settings.dropout_p = DRAW_FROM(g, double, 0, 0, 0, 0, 0, 0.1, 0.5, 0.5, 1);
  const bool has_heads_inside = one_in(g, 2);
  graft_attention_operands in = {.query = head_tensor(g, dtype, query, has_heads_inside)};
  in.key = head_tensor(g, dtype, key, has_heads_inside);
  in.value = head_tensor(g, dtype, value, has_heads_inside);
  if (one_in(g, 2)) in.bias = draw_bias(g, one_in(g, 3) ? GRAFT_DTYPE_FLOAT32 : dtype, &scores);
  if (settings.dropout_p != 0) {
    in.seed = whole_input(g, GRAFT_DTYPE_INT64, &(graft_shape){0}, -1000000, 1000000);
    in.offset = whole_input(g, GRAFT_DTYPE_INT64, &(graft_shape){0}, 0, 1000000);
  }

  graft_expr results[GRAFT_MAX_RESULTS];
  int32_t count = graft_build_attention(&g->program, in, settings, false, results);
  if (count && one_in(g, 2)) {
    in.grad_output = head_tensor(g, dtype, results[0]->shape, has_heads_inside);
    in.output = as_input(g, results[0]);
    in.logsumexp = as_input(g, results[1]);
    count = graft_build_attention(&g->program, in, settings, in.bias && one_in(g, 2), results);
  }
  /* Backward may take the rounded output, or compute it again. */
  const double least = in.grad_output ? 2 * sqrt((double)(value.sizes[3] * query.sizes[2])) : 1;
  for (int32_t i = 0; i < count; i++) add_inexact_output(g, results[i], dtype, least);
  return x;
}
