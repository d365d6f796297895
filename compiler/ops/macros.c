/* The functions of formulas that are formulas themselves, and that several tables use. */
#include <pthread.h>
#include <string.h>

#include "compiler/lang/name_index.h"
#include "compiler/ops/lowering.h"

const graft_lowering graft_common_macros[] = {
    GRAFT_MACRO("rank(x) len(shape(x))"),
    GRAFT_MACRO("size(x, d) count(x, d)"),
    GRAFT_MACRO("numel(x) count(x, none)"),
    GRAFT_MACRO("most_of(list) fold(list, 0, 'max(so_far, it)')"),
    GRAFT_MACRO("zeros(x) expand(cast(0, x), shape(x))"),
    GRAFT_MACRO("truth(x) cast(x, bool)"),
    GRAFT_MACRO("is_nan(x) x != x"),
    GRAFT_MACRO("sign(x) cast(x > 0, x) - cast(x < 0, x)"),
    GRAFT_MACRO("sigmoid(x) 1 / (1 + exp(-x))"),
    GRAFT_MACRO("clamp(x, low, high)"
                " raised = given(low) ? max(x, low) : x;"
                " given(high) ? min(raised, high) : raised"),
    GRAFT_MACRO("scaled(x, factor) factor == 1 ? x : factor * x"),
    /* As in a BLAS, a factor of 0 hides even a NaN. */
    GRAFT_MACRO("added_to(x, product, beta, alpha)"
                " y = alpha == 0 ? zeros(product) : scaled(product, alpha);"
                " beta == 0 ? y : y + scaled(x, beta)"),
    GRAFT_MACRO("same_dtype(a, b) dtype_of(a) == dtype_of(b)"),
    /* Whether arithmetic in the dtype of x takes that Scalar as it is. */
    GRAFT_MACRO("takes_factor(x, factor)"
                " holds(x, factor) & dtype_of(factor) != bool"
                " & (is_floating(x) | !is_floating(factor))"),
    GRAFT_MACRO("by_precision(x, single, double) dtype_of(x) == float64 ? double : single"),
    GRAFT_MACRO("divisor(x) is_floating(x) ? x : check(x, x != 0, 'ZeroDivisionError')"),
    GRAFT_MACRO("modulo(a, b) r = a % divisor(b); where(r != 0 & (r < 0) != (b < 0), r + b, r)"),
    GRAFT_MACRO("floor_of_real_quotient(a, b)"
                " r = a % b;"
                " q = (a - r) / b - cast(r != 0 & (r < 0) != (b < 0), a);"
                " f = floor(q);"
                " nearest = where(q - f > 0.5, f + 1, f);"
                " where(b == 0, a / b, where(q == 0, copysign(q, a / b), nearest))"),
    GRAFT_MACRO("floor_of_quotient(a, b) is_floating(a) ? floor_of_real_quotient(a, b)"
                " : a / divisor(b) - cast(a % b != 0 & (a < 0) != (b < 0), a)"),
    GRAFT_MACRO("logaddexp(a, b)"
                " where(a == b & abs(a) == inf, a, max(a, b) + log1p(exp(-abs(a - b))))"),
    GRAFT_MACRO("lerp(a, b, w) where(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))"),

    GRAFT_MACRO("sum(x, dims) reduce(x, dims, 'add')"),
    GRAFT_MACRO("mean(x, dims) sum(x, dims) / count(x, dims)"),
    GRAFT_MACRO("amax(x, dims) reduce(x, dims, 'max')"),
    GRAFT_MACRO("amin(x, dims) reduce(x, dims, 'min')"),
    GRAFT_MACRO("any(x, dims) reduce(truth(x), dims, 'add')"),
    GRAFT_MACRO("all(x, dims) reduce(truth(x), dims, 'mul')"),
    GRAFT_MACRO("others(x, d) range(0, axis(x, d)) + range(axis(x, d) + 1, rank(x))"),
    GRAFT_MACRO("sum_if_any(x, dims) dims ? sum(x, dims) : x"),
    GRAFT_MACRO("first_of(x, dims, best)"
                " amin(where(x == best | is_nan(x), positions(x, dims), count(x, dims)), dims)"),
    GRAFT_MACRO("with_first(x, dims, best) best, first_of(x, dims, best)"),
    /* A power of two, by which so many terms can be multiplied and added without overflow. */
    GRAFT_MACRO("headroom_for(n) pow(0.5, len(halvings(n)) + 1)"),
    /* A power of two that brings a magnitude near enough to 1 for sums of squares. */
    GRAFT_MACRO("scale_for(magnitude)"
                " step = by_precision(magnitude, 40, 320);"
                " scale = cast(1, magnitude);"
                " for k in [2 * step, step] {"
                "   now = magnitude * scale;"
                "   limit = pow(2.0, k - step / 2);"
                "   upward = where(now < 1 / limit, cast(pow(2.0, k), scale), 1);"
                "   scale = scale * where(now > limit, pow(0.5, k), upward);"
                " }"
                " scale"),
    /* The variance, the mean and the standard deviation. The second pass also finds how far the
     * first one's mean is off, or a row of equal values would have a spread, which a normalisation
     * magnifies. Terms are scaled, so that a result overflows or vanishes only if it has to. */
    GRAFT_MACRO("moments(x, dims, correction)"
                " n = count(x, dims);"
                " small = x * headroom_for(n);"
                " rough = clamp(sum(small, dims) / (n * headroom_for(n)), -largest(x), largest(x));"
                " scale = scale_for(sum(abs(small), dims));"
                " d = x * scale - rough * scale;"
                " excess = sum(d, dims);"
                " error = excess / n;"
                " freedom = n - (given(correction) ? correction : 1);"
                " v = max(sum(d * d, dims) - excess * error, 0) / max(freedom, 0.0);"
                " v / scale / scale, rough + error / scale, sqrt(v) / scale"),
    /* What a normalisation divides by, given the moments. */
    GRAFT_MACRO("deviation(of, eps) where(of[0] < inf, sqrt(of[0] + eps), of[2])"),
    GRAFT_MACRO("vector_norm(x, p, dims)"
                " p != 0 & count(x, dims) == 1 ? abs(x)"
                " : p == 2 ? sqrt(sum(x * x, dims))"
                " : p == 1 ? sum(abs(x), dims)"
                " : p == 0 ? sum(cast(x != 0, x), dims)"
                " : p == inf ? amax(abs(x), dims)"
                " : p == -inf ? amin(abs(x), dims)"
                " : pow(sum(pow(abs(x), p), dims), 1.0 / p)"),
    /* PyTorch's numbers for a loss's reduction: none, mean and sum. */
    GRAFT_MACRO("reduced(x, reduction)"
                " reduction == 0 ? x : reduction == 1 ? mean(x, none) : sum(x, none)"),
    GRAFT_MACRO("share(x, reduction) reduction == 1 ? 1.0 / numel(x) : 1.0"),

    GRAFT_MACRO("is_index(x) dtype_of(x) == int64 | dtype_of(x) == int32"),
    GRAFT_MACRO("below(index, n)"
                " _ = require(is_index(index));"
                " i = cast(index, int64);"
                " check(i, i >= 0 & i < n, 'an index is out of range')"),
    GRAFT_MACRO("wrapped(index, n) below(where(index < 0, cast(index, int64) + n, index), n)"),
    GRAFT_MACRO("take_along(x, d, index) gather(x, replacing(index, d, index))"),
    GRAFT_MACRO("on_axis(x, d, vector)"
                " before = part(shape(x), 0, axis(x, d));"
                " after = part(shape(x), axis(x, d) + 1, rank(x));"
                " along(expand(0, before + [numel(vector)] + after), d, vector)"),
    GRAFT_MACRO("selecting(x, d, vector) replacing(x, d, on_axis(x, d, vector))"),
    GRAFT_MACRO("counting(start, step)"
                " i = iota(out, 0);"
                " is_floating(out) ? cast(i, widest(out)) * step + start"
                " : i * cast(step, int64) + cast(start, int64)"),
    GRAFT_MACRO("fitting(x, value) _ = require(holds(x, value)); cast(value, x)"),
    /* The CPU reads a tensor of one element as a number, which then has to fit too. */
    GRAFT_MACRO("checked_to_fit(x, value)"
                " v = is_floating(value) ? widen(value) : cast(value, int64);"
                " least = -largest(x) - (!is_floating(x) & holds(x, -1) ? 1 : 0);"
                " fits = v <= largest(x) & v >= least | !(abs(v) < inf);"
                " cast(check(v, fits, 'the value cannot be converted without overflow'), x)"),
    GRAFT_MACRO("filler(x, value)"
                " _ = require(is_number(value) | !is_floating(value) | is_floating(x));"
                " is_number(value) | same_dtype(x, value) ? fitting(x, value)"
                " : holds(x, largest(value)) ? cast(value, x) : checked_to_fit(x, value)"),
    GRAFT_MACRO("scatter_along(x, d, index, src, combiner)"
                " _ = require(fits_within(index, d, x));"
                " !numel(index) ? x"
                " : scatter(x, replacing(index, d, below(index, size(x, d))), src, combiner)"),
    {0},
};

static graft_name_index macros;

static void index_macros(void) {
  for (size_t i = 0; graft_lowering_tables[i]; i++)
    for (const graft_lowering *row = graft_lowering_tables[i]; row->ops; row++)
      if (!*row->ops)
        graft_name_index_add(&macros, row->formula, strcspn(row->formula, "("), row->formula);
}

const char *graft_macro_find(const char *name, size_t length) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, index_macros);
  return graft_name_index_find(&macros, name, length);
}
