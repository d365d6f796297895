/* Triangular solves. XLA inverts blocks of the triangle and multiplies by those. That is fast, but
 * leaves a large residual if the triangle is ill-conditioned, and spreads a NaN to rows that do not
 * depend on it. So its solution is checked, and a loop substitutes row by row if the check fails.
 */
#include <float.h>
#include <math.h>

#include "pjrt/ops/ops.h"

/* Of a real or complex type. */
static hlo_value number_like(hlo *code, hlo_value like, double number) {
  const hlo_value real =
      hlo_number_like(code, (hlo_value){.type = pjrt_type_real(like.type)}, number);
  return hlo_broadcast(code, hlo_convert(code, real, like.type), like.shape);
}

static hlo_value magnitude(hlo *code, hlo_value value) {
  return hlo_plain_op(code, "abs", (hlo_value){pjrt_type_real(value.type), value.shape, 0}, &value,
                      1);
}

static hlo_value triangle_of(hlo *code, hlo_value a, const graft_triangular *form) {
  const hlo_value row = hlo_iota(code, &pjrt_i32, a.shape, 1),
                  column = hlo_iota(code, &pjrt_i32, a.shape, 2);
  const hlo_value counts = hlo_compare(code, form->is_upper ? "LE" : "GE", row, column);
  a = hlo_select(code, counts, a, number_like(code, a, 0));
  if (!form->is_unit) return a;
  const hlo_value one = number_like(code, a, 1);
  return hlo_select(code, hlo_compare(code, "EQ", row, column), one, a);
}

/* Whether each element of the residual is as small as substitution would leave it. It is not, if
 * anything is infinite or NaN. */
static hlo_value solves(hlo *code, hlo_value a, hlo_value x, hlo_value b) {
  const pjrt_type *real = pjrt_type_real(a.type);
  const hlo_value residual =
      hlo_binary(code, "subtract", b, hlo_product(code, a.type, a, x, "HIGHEST"));
  const hlo_value size_of_a = magnitude(code, a), size_of_x = magnitude(code, x);
  const hlo_value terms = hlo_product(code, real, size_of_a, size_of_x, "HIGHEST");
  const double epsilon = real == &pjrt_f32 ? FLT_EPSILON : DBL_EPSILON;
  const double tolerance = epsilon * (4 + sqrt((double)a.shape.sizes[1]));
  const hlo_value bound =
      hlo_binary(code, "multiply", terms, hlo_number_like(code, terms, tolerance));
  const hlo_value is_small = hlo_compare(code, "LE", magnitude(code, residual), bound);
  return hlo_all(code, hlo_binary(code, "and", is_small, hlo_is_finite(code, bound)));
}

/* Row or column `at` of each matrix. */
static hlo_value line_at(hlo *code, hlo_value matrices, int32_t dim, hlo_value at) {
  const hlo_value zero = hlo_number_like(code, at, 0);
  hlo_value operands[] = {matrices, zero, zero, zero}, like = matrices;
  operands[1 + dim] = at;
  like.shape.sizes[dim] = 1;
  return hlo_op(code, "dynamic_slice", like, operands, 4, "slice_sizes = %s",
                hlo_array(like.shape.sizes, 3).text);
}

/* Finishes row `at` of x, and takes its terms off the rows that depend on it. */
static hlo_value substitute(hlo *code, hlo_value a, hlo_value x, hlo_value at,
                            const graft_triangular *form) {
  const hlo_value column = line_at(code, a, 2, at);
  hlo_value known = line_at(code, x, 1, at);
  if (!form->is_unit)
    known = hlo_binary(code, "divide", known,
                       hlo_broadcast(code, line_at(code, column, 1, at), known.shape));
  known = hlo_broadcast(code, known, x.shape);
  const hlo_value terms = hlo_binary(code, "multiply", hlo_broadcast(code, column, x.shape), known);
  const hlo_value rest = hlo_binary(code, "subtract", x, terms);
  const hlo_value row = hlo_iota(code, &pjrt_i32, x.shape, 1),
                  current = hlo_broadcast(code, at, x.shape);
  x = hlo_select(code, hlo_compare(code, form->is_upper ? "LT" : "GT", row, current), rest, x);
  return hlo_select(code, hlo_compare(code, "EQ", row, current), known, x);
}

hlo_value hlo_triangular_solve(hlo *code, const hlo_whole_op *op) {
  const graft_triangular *form = op->attributes;
  const hlo_value a = triangle_of(code, op->in[0], form), b = op->in[1];
  const hlo_value fast = hlo_op(code, "triangular_solve", b, HLO_OPERANDS(a, b),
                                "left_side = true, lower = %s, unit_diagonal = false, "
                                "transpose_a = #stablehlo<transpose NO_TRANSPOSE>",
                                form->is_upper ? "false" : "true");
  const hlo_value is_solved = solves(code, a, fast, b);

  enum { ROWS_LEFT, X, CARRIED_COUNT };
  const hlo_value none = hlo_constant(code, &pjrt_i32, HLO_SCALAR, 0);
  const hlo_value all = hlo_constant(code, &pjrt_i32, HLO_SCALAR, (uint64_t)a.shape.sizes[1]);
  hlo_value first[CARRIED_COUNT];
  first[ROWS_LEFT] = hlo_select(code, is_solved, none, all);
  first[X] = hlo_select(code, is_solved, fast, b);
  hlo_value last[] = {none, b}, now[] = {none, b};
  hlo_nest loop = hlo_begin_nest(code, "while", first, CARRIED_COUNT, last, CARRIED_COUNT);
  hlo_begin_region(code, &loop, now, CARRIED_COUNT);
  hlo_end_region(code, HLO_OPERANDS(hlo_compare(code, "GT", now[ROWS_LEFT], none)));
  hlo_begin_region(code, &loop, now, CARRIED_COUNT);
  const hlo_value left =
      hlo_binary(code, "subtract", now[ROWS_LEFT], hlo_number_like(code, none, 1));
  const hlo_value at = form->is_upper ? left : hlo_binary(code, "subtract", all, now[ROWS_LEFT]);
  hlo_end_region(code, HLO_OPERANDS(left, substitute(code, a, now[X], at, form)));
  hlo_end_nest(code, &loop, "");
  return last[X];
}
