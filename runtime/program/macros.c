/* The functions of formulas that are formulas themselves. */
#include "../heap.h"
#include "formula.h"

static const char *const macros[] = {
    "rank(x) len(shape(x))",
    "size(x, d) count(x, d)",
    "numel(x) count(x, none)",
    "zeros(x) expand(cast(0, x), shape(x))",
    "truth(x) cast(x, bool)",
    "is_nan(x) x != x",
    "sign(x) cast(x > 0, x) - cast(x < 0, x)",
    "sigmoid(x) 1 / (1 + exp(-x))",
    "clamp(x, low, high) raised = given(low) ? max(x, low) : x; given(high) ? min(raised, high) : "
    "raised",
    "scaled(x, factor) factor == 1 ? x : factor * x",
    /* As in a BLAS, a factor of 0 hides even a NaN. */
    "added_to(x, product, beta, alpha) y = alpha == 0 ? zeros(product) : scaled(product, alpha);"
    " beta == 0 ? y : y + scaled(x, beta)",
    "divisor(x) is_floating(x) ? x : check(x, x != 0, 'ZeroDivisionError')",
    "modulo(a, b) r = a % divisor(b); where(r != 0 & (r < 0) != (b < 0), r + b, r)",
    "floor_of_real_quotient(a, b) r = a % b; q = (a - r) / b - cast(r != 0 & (r < 0) != (b < 0), "
    "a);"
    " f = floor(q); where(b == 0, a / b, where(q == 0, copysign(q, a / b), where(q - f > 0.5, f + "
    "1, f)))",
    "floor_of_quotient(a, b) is_floating(a) ? floor_of_real_quotient(a, b)"
    " : a / divisor(b) - cast(a % b != 0 & (a < 0) != (b < 0), a)",
    "lerp(a, b, w) where(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))",

    "sum(x, dims) reduce(x, dims, 'add')",
    "mean(x, dims) sum(x, dims) / count(x, dims)",
    "amax(x, dims) reduce(x, dims, 'max')",
    "amin(x, dims) reduce(x, dims, 'min')",
    "any(x, dims) reduce(truth(x), dims, 'add')",
    "all(x, dims) reduce(truth(x), dims, 'mul')",
    "others(x, d) range(0, axis(x, d)) + range(axis(x, d) + 1, rank(x))",
    "sum_if_any(x, dims) dims ? sum(x, dims) : x",
    "first_of(x, dims, best) amin(where(x == best | is_nan(x), positions(x, dims), count(x, "
    "dims)), dims)",
    "with_first(x, dims, best) best, first_of(x, dims, best)",
    "variance(x, dims, centre, correction) d = x - centre;"
    " sum(d * d, dims) / max(count(x, dims) - (given(correction) ? correction : 1), 0.0)",
    /* PyTorch's numbers for a loss's reduction: none, mean and sum. */
    "reduced(x, reduction) reduction == 0 ? x : reduction == 1 ? mean(x, none) : sum(x, none)",
    "share(x, reduction) reduction == 1 ? 1.0 / numel(x) : 1.0",

    "is_index(x) dtype_of(x) == int64 | dtype_of(x) == int32",
    "below(index, n) _ = require(is_index(index)); i = cast(index, int64);"
    " check(i, i >= 0 & i < n, 'an index is out of range')",
    "wrapped(index, n) below(where(index < 0, cast(index, int64) + n, index), n)",
    "take_along(x, d, index) gather(x, replacing(index, d, index))",
    "on_axis(x, d, vector) along(expand(0, part(shape(x), 0, axis(x, d)) + [numel(vector)]"
    " + part(shape(x), axis(x, d) + 1, rank(x))), d, vector)",
    "selecting(x, d, vector) replacing(x, d, on_axis(x, d, vector))",
    "counting(start, step) i = iota(out, 0); is_floating(out) ? cast(i, widen(out)) * step + start"
    " : i * cast(step, int64) + cast(start, int64)",
    "fitting(x, value) _ = require(holds(x, value)); cast(value, x)",
    "scatter_along(x, d, index, src, combiner) _ = require(fits_within(index, d, x));"
    " numel(index) ? scatter(x, replacing(index, d, below(index, size(x, d))), src, combiner) : x",

    /* From 0 up to 1, in all the digits that the dtype has. A draw may use several turns. */
    "random_bits(x, turn) random(positions(x, none) * 2 + turn)",
    "uniform(x, turn) dtype_of(x) == float64"
    " ? cast(shift_right(random_bits(x, turn), 11), float64) / 9007199254740992"
    " : cast(shift_right(random_bits(x, turn), 40), float32) / 16777216",
    "normal(x) sqrt(-2 * log(1 - uniform(x, 0))) * cos(6.283185307179586 * uniform(x, 1))",
    /* Never 0, as it is divided by. */
    "exponential(x) -log1p(-max(uniform(x, 0), 0.00000001))",
    "integers(x, low, span) _ = require(span > 0); cast(random_bits(x, 0) % span, int64) + low",

    /* Convolutions, as products with the windows of a tensor laid out in columns. */
    "filters(n) w = reshape(weight, [1, groups, size(weight, 0) / groups, -1]);"
    " reshape(expand(w, [n] + part(shape(w), 1, 4)), [n * groups] + part(shape(w), 2, 4))",
    "filter_windows(x, places) _ = require(numel(x) > 0 & numel(places) > 0 & rank(x) == "
    "rank(weight)"
    " & size(x, 1) == size(weight, 1) * groups & size(places, 1) == size(weight, 0));"
    " windows(x, places, rank(x) - 2, part(shape(weight), 2, rank(x)), stride, padding, dilation)",
    "grouped(x) reshape(x, [size(x, 0) * groups, size(x, 1) / groups, -1])",
    "columns(x, places) reshape(gather(x, filter_windows(x, places)),"
    " [size(x, 0) * groups, -1, count(places, range(2, rank(x)))])",
    "convolve(x, places) reshape(matmul(filters(size(x, 0)), columns(x, places)), shape(places))",
    "spread(places, x) at = filter_windows(x, places);"
    " terms = matmul(transpose(filters(size(x, 0)), 1, 2), grouped(places));"
    " scatter(zeros(widen(x)), at, reshape(terms, shape(at[0])), 'add')",
    "correlate(places, x) sum(reshape(matmul(grouped(places), transpose(columns(x, places), 1, 2)),"
    " [size(x, 0), -1]), 0)",

    /* Pooling over the last k dimensions. Of equals the first wins, and of NaNs the last. */
    "max_pool(k) at = windows(self, out, k, kernel_size, stride, padding, dilation);"
    " dims = range(rank(self) - k, rank(self)); here = inside(self, at); place = position_of(self, "
    "at, k);"
    " v = where(here, gather(self, at), -inf); best = amax(v, dims); nan_at = "
    "amax(where(is_nan(v), place, -1), dims);"
    " best, where(nan_at >= 0, nan_at, amin(where(here & v == best, place, numel(self)), dims))",
    "max_unpool(k) n = count(self, range(rank(self) - k, rank(self))); flat = reshape(zeros(self), "
    "[-1, n]);"
    " scatter_along(flat, 1, reshape(indices, [size(flat, 0), -1]), reshape(grad_output, "
    "[size(flat, 0), -1]), 'add')",

    /* The class is dimension 1. Gives where the targets count, their classes, and their weights. */
    "targets(x) _ = require(dtype_of(target) == int64); t = reshape(target, [size(x, 0), 1, "
    "size(x, 2)]);"
    " counts = t != ignore_index; class = below(where(counts, t, 0), size(x, 1));"
    " counts, class, where(counts, given(weight) ? gather(reshape(weight, [size(x, 1)]), [class]) "
    ": cast(1, x), 0)",
    "by_class(x) _ = require(numel(x)); rank(x) == 1 ? reshape(x, [1, -1, 1]) : reshape(x, "
    "[size(x, 0), size(x, 1), -1])",

    "affine(x, dims) y = given(weight) ? x * along(x, dims, weight) : x; given(bias) ? y + "
    "along(x, dims, bias) : y",
    "normalized_gradient(g, unit, dims) g - mean(g, dims) - unit * mean(g * unit, dims)",
    "blend(running, x) given(running) ? (1 - momentum) * along(input, 1, running) + momentum * x : "
    "none",
};

const char *graft_macro_find(const char *name, size_t length) {
  for (size_t i = 0; i < GRAFT_COUNT_OF(macros); i++)
    if (!strncmp(macros[i], name, length) && macros[i][length] == '(') return macros[i];
  return NULL;
}
