/* The high-level ops, straight from their definitions. */
#include "compiler/ir/high_level.h"

#include <math.h>

#include "runtime/base/testing.h"
#include "tests/compiler/interpreter/points.h"

/* ------------------------------------------------------------------------ Products */

static void add_product(accumulator *sum, graft_dtype dtype, scalar a, scalar b) {
  const graft_dtype wide = accumulator_dtype(sum->dtype);
  a = scalar_convert(dtype, wide, a);
  b = scalar_convert(dtype, wide, b);
  accumulator_add(sum, wide, scalar_apply(GRAFT_PRIMITIVE_mul, wide, a, b));
}

/* Adds the bias, if there is one, and rounds. */
static scalar finish_sum(const interpreter *state, const graft_node *op, accumulator sum,
                         point in_bias) {
  if (op->operand_count > 2) accumulator_add(&sum, op->dtype, operand_at(state, op, 2, &in_bias));
  return scalar_convert(sum.dtype, op->dtype, accumulator_result(&sum));
}

static void dot(const interpreter *state, const graft_node *op, scalar *out) {
  FOR_EACH_POINT (p, &op->shape) {
    accumulator sum = {.combiner = GRAFT_PRIMITIVE_add, .dtype = op->accumulator};
    point left = p, right = p;
    for (int64_t k = 0; k < op->operands[0]->shape.sizes[2]; k++) {
      left.at[2] = right.at[1] = k;
      add_product(&sum, op->operands[0]->dtype, operand_at(state, op, 0, &left),
                  operand_at(state, op, 1, &right));
    }
    out[p.position] = finish_sum(state, op, sum, p);
  }
}

enum { INPUT, WEIGHT, OUTPUT };

/* A convolution links each element of the output and each tap of its filter to one element of the
 * input. Each of the three passes multiplies two of those elements, and adds that to the third. */
static void conv(const interpreter *state, const graft_node *op, int first, int second, int summed,
                 scalar *out) {
  const graft_conv *settings = op->attributes;
  const int32_t rank = op->shape.rank;
  graft_shape shapes[3];
  shapes[first] = op->operands[0]->shape;
  shapes[second] = op->operands[1]->shape;
  shapes[summed] = op->shape;
  for (int32_t d = 1; op->is_channels_last && d < rank; d++)
    shapes[summed].sizes[d] = op->shape.sizes[d == 1 ? rank - 1 : d - 1];

  const int64_t count = graft_shape_count(&op->shape);
  accumulator *sums = interpreter_allocate(count, sizeof *sums);
  for (int64_t i = 0; i < count; i++)
    sums[i] = (accumulator){.combiner = GRAFT_PRIMITIVE_add, .dtype = op->accumulator};
  const graft_shape filter = graft_shape_reduced(&shapes[WEIGHT], 1);
  const int64_t group_outputs = shapes[WEIGHT].sizes[0] / settings->groups;
  FOR_EACH_POINT (output, &shapes[OUTPUT]) {
    FOR_EACH_POINT (tap, &filter) {
      point at[] = {[INPUT] = output, [WEIGHT] = tap, [OUTPUT] = output};
      at[WEIGHT].at[0] = output.at[1];
      at[INPUT].at[1] = output.at[1] / group_outputs * filter.sizes[1] + tap.at[1];
      for (int32_t d = 0; d < rank - 2; d++)
        at[INPUT].at[2 + d] = output.at[2 + d] * settings->stride[d] - settings->padding[d] +
                              tap.at[2 + d] * settings->dilation[d];
      if (!point_is_inside(&at[INPUT], &shapes[INPUT])) continue;
      add_product(&sums[point_position_in(&at[summed], &shapes[summed])], op->operands[0]->dtype,
                  operand_at(state, op, 0, &at[first]), operand_at(state, op, 1, &at[second]));
    }
  }

  FOR_EACH_POINT (p, &shapes[summed]) {
    point stored = p;
    for (int32_t d = 1; op->is_channels_last && d < rank; d++)
      stored.at[d == 1 ? rank - 1 : d - 1] = p.at[d];
    out[point_position_in(&stored, &op->shape)] =
        finish_sum(state, op, sums[p.position], (point){.at = {p.at[1]}});
  }
  free(sums);
}

/* ------------------------------------------------------------------------ Windows */

static double identity_of(graft_primitive combiner) {
  if (combiner == GRAFT_PRIMITIVE_max) return -INFINITY;
  if (combiner == GRAFT_PRIMITIVE_min) return INFINITY;
  return combiner == GRAFT_PRIMITIVE_mul;
}

/* The result has the operand's dimensions, with a size of 1 in the last few, and then one for the
 * windows along each of those. What lies outside the operand is left out. */
static void reduce_window(const interpreter *state, const graft_node *op, scalar *out) {
  const graft_windows *windows = op->attributes;
  const graft_shape *operand = &op->operands[0]->shape;
  graft_shape window = {.rank = op->shape.rank - operand->rank};
  for (int32_t d = 0; d < window.rank; d++) window.sizes[d] = windows->window[d];
  FOR_EACH_POINT (p, &op->shape) {
    accumulator result = {.combiner = op->combiner, .dtype = op->dtype};
    accumulator_add(&result, op->dtype, scalar_of_real(op->dtype, identity_of(op->combiner)));
    FOR_EACH_POINT (tap, &window) {
      point source = p;
      for (int32_t d = 0; d < window.rank; d++)
        source.at[operand->rank - window.rank + d] = p.at[operand->rank + d] * windows->stride[d] -
                                                     windows->padding[d] +
                                                     tap.at[d] * windows->dilation[d];
      if (point_is_inside(&source, operand))
        accumulator_add(&result, op->dtype, operand_at(state, op, 0, &source));
    }
    out[p.position] = accumulator_result(&result);
  }
}

static void pad(const interpreter *state, const graft_node *op, scalar *out) {
  const graft_padding *padding = op->attributes;
  FOR_EACH_POINT (p, &op->shape) {
    point source = p;
    for (int32_t d = 0; d < op->shape.rank; d++) source.at[d] -= padding->before[d];
    const bool is_inside = point_is_inside(&source, &op->operands[0]->shape);
    out[p.position] = operand_at(state, op, is_inside ? 0 : 1, &source);
  }
}

/* ------------------------------------------------------------------------ Scans and sorts */

/* A scan by `log`, whose terms are logarithms. */
static void add_logarithm(accumulator *into, scalar term) {
  const double a = into->has_terms ? scalar_to_real(GRAFT_DTYPE_FLOAT64, into->value) : -INFINITY;
  const double b = scalar_to_real(into->dtype, term), larger = a > b ? a : b;
  const double sum = a == b && isinf(a) ? a : larger + log1p(exp(-fabs(a - b)));
  into->value = scalar_of_real(GRAFT_DTYPE_FLOAT64, sum);
  into->has_terms = true;
}

static void scan(const interpreter *state, const graft_node *op, scalar *out) {
  const int32_t dim = __builtin_ctz(op->mask);
  const graft_shape rows = graft_shape_reduced(&op->shape, op->mask);
  FOR_EACH_POINT (row, &rows) {
    accumulator running = {.combiner = op->combiner, .dtype = op->accumulator};
    for (point p = row; p.at[dim] < op->shape.sizes[dim]; p.at[dim]++) {
      const scalar term =
          scalar_convert(op->operands[0]->dtype, running.dtype, operand_at(state, op, 0, &p));
      if (op->combiner == GRAFT_PRIMITIVE_log)
        add_logarithm(&running, term);
      else
        accumulator_add(&running, running.dtype, term);
      out[point_position_in(&p, &op->shape)] =
          scalar_convert(running.dtype, op->dtype, accumulator_result(&running));
    }
  }
}

typedef struct sort_key {
  const graft_node *op;
  scalar value;
  int64_t index;
} sort_key;

/* NaN is the largest, and -0 equals 0. */
static bool is_smaller(graft_dtype dtype, scalar a, scalar b) {
  if (isnan(scalar_to_real(dtype, b))) return !isnan(scalar_to_real(dtype, a));
  return scalar_apply(GRAFT_PRIMITIVE_lt, dtype, a, b);
}

static int compare_keys(const void *first, const void *second) {
  const sort_key *a = first, *b = second;
  const graft_dtype dtype = a->op->operands[0]->dtype;
  const int order = is_smaller(dtype, b->value, a->value) - is_smaller(dtype, a->value, b->value);
  if (order == 0) return a->index < b->index ? -1 : 1;
  return a->op->combiner == GRAFT_PRIMITIVE_min ? order : -order;
}

/* Stably, and keeping as many as the op's shape has. */
static void sort(const interpreter *state, const graft_node *op, bool gives_indices, scalar *out) {
  const int32_t dim = __builtin_ctz(op->mask);
  const int64_t length = op->operands[0]->shape.sizes[dim];
  const graft_shape rows = graft_shape_reduced(&op->shape, op->mask);
  sort_key *keys = interpreter_allocate(length, sizeof *keys);
  FOR_EACH_POINT (row, &rows) {
    for (point p = row; p.at[dim] < length; p.at[dim]++)
      keys[p.at[dim]] = (sort_key){op, operand_at(state, op, 0, &p), p.at[dim]};
    qsort(keys, (size_t)length, sizeof *keys, compare_keys);
    for (point p = row; p.at[dim] < op->shape.sizes[dim]; p.at[dim]++) {
      const sort_key *key = &keys[p.at[dim]];
      out[point_position_in(&p, &op->shape)] = gives_indices ? (scalar)key->index : key->value;
    }
  }
  free(keys);
}

/* ------------------------------------------------------------------------ All of them */

void interpret_high_level(const interpreter *state, const graft_node *result, scalar *out) {
  const graft_node *op = result->result_index ? result->operands[0] : result;
  switch (op->primitive) {
    case GRAFT_PRIMITIVE_dot: dot(state, op, out); break;
    case GRAFT_PRIMITIVE_conv: conv(state, op, INPUT, WEIGHT, OUTPUT, out); break;
    case GRAFT_PRIMITIVE_conv_input_gradient: conv(state, op, OUTPUT, WEIGHT, INPUT, out); break;
    case GRAFT_PRIMITIVE_conv_weight_gradient: conv(state, op, OUTPUT, INPUT, WEIGHT, out); break;
    case GRAFT_PRIMITIVE_reduce_window: reduce_window(state, op, out); break;
    case GRAFT_PRIMITIVE_fft: interpret_fft(state, op, out); break;
    case GRAFT_PRIMITIVE_pad: pad(state, op, out); break;
    case GRAFT_PRIMITIVE_scan: scan(state, op, out); break;
    case GRAFT_PRIMITIVE_argsort: sort(state, op, true, out); break;
    case GRAFT_PRIMITIVE_sort:
    case GRAFT_PRIMITIVE_topk: sort(state, op, result->result_index == 1, out); break;
    case GRAFT_PRIMITIVE_eigh:
    case GRAFT_PRIMITIVE_svd:
    case GRAFT_PRIMITIVE_schur: interpret_spectral(state, op, result, out); break;
    case GRAFT_PRIMITIVE_attention:
    case GRAFT_PRIMITIVE_attention_backward: interpret_attention(state, op, result, out); break;
    case GRAFT_PRIMITIVE_triangular_solve:
    case GRAFT_PRIMITIVE_cholesky:
    case GRAFT_PRIMITIVE_lu:
    case GRAFT_PRIMITIVE_geqrf:
    case GRAFT_PRIMITIVE_ldl: interpret_matrix_op(state, op, result, out); break;
    case GRAFT_PRIMITIVE_permutation: interpret_permutation(state, op, out); break;
    default: scalar_refuse(op->primitive);
  }
}
