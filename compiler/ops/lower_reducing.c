/* Lowerings of reductions, scans and sorts. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_reducing_lowerings[] = {
    GRAFT_LOWER("sum.dim_IntList", RESULT, VALUES, "sum(self, dim)"),
    GRAFT_LOWER("nansum", MIXED, VALUES,
                "_ = require(is_floating(out) | !is_floating(self));"
                " sum(widen(cast(where(is_nan(self), 0, self), out)), dim)"),
    GRAFT_LOWER("count_nonzero.dim_IntList", WIDE, VALUES, "sum(cast(truth(self), int64), dim)"),
    /* Unlike a sum, it does not round its terms to a 16-bit result's dtype. */
    GRAFT_MACRO("mean_as_result(dims)"
                " _ = require(is_floating(out)); mean(cast(self, widen(out)), dims)"),
    GRAFT_LOWER("mean.dim", MIXED, VALUES, "mean_as_result(dim)"),
    GRAFT_LOWER("prod", RESULT, VALUES, "reduce(self, none, 'mul')"),
    GRAFT_LOWER("prod.dim_int", RESULT, VALUES, "reduce(self, dim, 'mul')"),
    GRAFT_LOWER("amax", RESULT, VALUES, "amax(self, dim)"),
    GRAFT_LOWER("amin", RESULT, VALUES, "amin(self, dim)"),
    GRAFT_LOWER("max", RESULT, VALUES, "amax(self, none)"),
    GRAFT_LOWER("min", RESULT, VALUES, "amin(self, none)"),
    GRAFT_LOWER("aminmax", RESULT, VALUES, "amin(self, dim), amax(self, dim)"),
    GRAFT_LOWER("max.dim", WIDE, VALUES, "with_first(self, dim, amax(self, dim))"),
    GRAFT_LOWER("min.dim", WIDE, VALUES, "with_first(self, dim, amin(self, dim))"),
    GRAFT_LOWER("argmax", WIDE, NUMBERS, "first_of(self, dim, amax(self, dim))"),
    GRAFT_LOWER("argmin", WIDE, NUMBERS, "first_of(self, dim, amin(self, dim))"),
    GRAFT_LOWER("any", WIDE, VALUES, "any(self, none)"),
    GRAFT_LOWER("all", WIDE, VALUES, "all(self, none)"),
    GRAFT_LOWER("any.dim any.dims", WIDE, VALUES, "dim == [] ? truth(self) : any(self, dim)"),
    GRAFT_LOWER("all.dim all.dims", WIDE, VALUES, "dim == [] ? truth(self) : all(self, dim)"),
    GRAFT_LOWER("var.correction", WIDE, FLOATS, "moments(self, dim, correction)[0]"),
    GRAFT_LOWER("std.correction", WIDE, FLOATS, "moments(self, dim, correction)[2]"),
    GRAFT_LOWER("var_mean.correction", WIDE, FLOATS,
                "both = moments(self, dim, correction); both[0], both[1]"),
    GRAFT_LOWER("std_mean.correction", WIDE, FLOATS,
                "both = moments(self, dim, correction); both[2], both[1]"),

    GRAFT_LOWER("linalg_vector_norm", RESULT, FLOATS, "vector_norm(self, ord, dim)"),
    GRAFT_LOWER("norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype", RAW, FLOATS,
                "order = given(p) ? p : 2;"
                " _ = require(same_dtype(self, out) | digits(out) >= max(digits(self), 24));"
                " _ = require(is_floating(out) & (numel(self) > 0 | order >= 0 & order < inf));"
                " vector_norm(cast(self, widen(out)), order, dim)"),
    GRAFT_LOWER("renorm", WIDE, FLOATS,
                "norm = vector_norm(self, p, others(self, dim));"
                " self * where(norm > maxnorm, maxnorm / (norm + 1e-7), 1)"),

    GRAFT_MACRO("is_among(x, candidates)"
                " _ = assume_unique;"
                " found = any(reshape(x, [-1, 1]) == reshape(candidates, [1, -1]), 1);"
                " invert ? !found : found"),
    GRAFT_LOWER("isin.Tensor_Tensor", COMMON, NUMBERS, "is_among(elements, test_elements)"),
    GRAFT_LOWER("isin.Tensor_Scalar", COMMON, NUMBERS, "is_among(elements, test_element)"),
    /* From ten candidates on the CPU sorts, and a real number then keeps all its digits. */
    GRAFT_LOWER_SHAPED("isin.Scalar_Tensor", RAW, NUMBERS,
                       "_ = require(takes_factor(test_elements, element)); blank(bool, [])",
                       "is_exact = numel(test_elements) >= 10 & is_floating(element);"
                       " like = is_exact ? float64 : test_elements;"
                       " is_among(widen(cast(element, like)), widen(cast(test_elements, like)))"),

    /* Each element of a scan joins its terms in an order of its own. So totals would fall by a
     * rounding, and a stretch could overflow although no prefix does. A wider dtype prevents both.
     */
    GRAFT_MACRO("has_no_wider(x) is_floating(x) & dtype_of(x) == widest(x) & numel(x) > 0"),
    /* Without one, each total carries what rounding took from it, by Knuth's two-sum. */
    GRAFT_MACRO("compensated_totals(x, d)"
                " headroom = headroom_for(size(x, d));"
                " scale = where(amax(abs(x), d) > largest(x) * headroom, cast(headroom, x), 1);"
                " total = stored(x * scale);"
                " lost = stored(zeros(x));"
                " for reach in halvings(size(x, d)) {"
                "   back = expand(iota(x, d), shape(x)) - reach;"
                "   earlier = take_along(total, d, back);"
                "   joined = earlier + total;"
                "   taken = joined - earlier;"
                "   rounding = (earlier - (joined - taken)) + (total - taken);"
                "   lost = stored(take_along(lost, d, back) + lost + rounding);"
                "   total = stored(joined);"
                " }"
                " where(abs(total) < inf, total + lost, total) / scale"),
    GRAFT_LOWER("cumsum", RESULT, NUMBERS,
                "has_no_wider(self) ? compensated_totals(self, dim)"
                " : scan(cast(self, widest(self)), dim, 'add')"),
    /* And each product is kept within 2^32 of 1, by powers of two that a scan of logarithms gives.
     * Those are integers with 30 bits of fraction, so that neighbours agree on them. */
    GRAFT_MACRO("exponent_of(logarithm) logarithm / 34359738368 * 32"),
    GRAFT_MACRO("balanced_products(x, d)"
                " logs = cast(where(x != 0 & abs(x) < inf, log2(abs(x)), 0) * pow(2.0, 30), int64);"
                " ends = stored(scan(logs, d, 'add'));"
                " factors = times_power_of_two(x, exponent_of(ends - logs) - exponent_of(ends));"
                " times_power_of_two(scan(factors, d, 'mul'), exponent_of(ends))"),
    /* Past a zero, only signs count. */
    GRAFT_MACRO("tamed_past_zero(x, d)"
                " i = iota(x, d);"
                " is_past = i > amin(where(x == 0, i, size(x, d)), d);"
                " where(is_past & abs(x) < inf, copysign(cast(x != 0, x), x), x)"),
    GRAFT_LOWER("cumprod", RESULT, NUMBERS,
                "x = is_floating(self) & numel(self) > 0 ? tamed_past_zero(self, dim) : self;"
                " has_no_wider(x) ? balanced_products(x, dim)"
                " : scan(cast(x, widest(x)), dim, 'mul')"),
    /* Of equal extremes, and of NaNs, the latest counts. */
    GRAFT_MACRO("running_extreme(x, d, combiner)"
                " best = scan(x, d, combiner);"
                " best, scan(where(x == best | is_nan(x), iota(x, d), 0), d, 'max')"),
    GRAFT_LOWER("cummax", WIDE, VALUES, "running_extreme(self, dim, 'max')"),
    GRAFT_LOWER("cummin", WIDE, VALUES, "running_extreme(self, dim, 'min')"),
    GRAFT_LOWER("logcumsumexp", WIDE, FLOATS,
                "total = self;"
                " for reach in halvings(size(self, dim)) {"
                "   back = expand(iota(self, dim), shape(self)) - reach;"
                "   total = where(back < 0, total, logaddexp(take_along(total, dim, back), total));"
                " }"
                " total"),

    GRAFT_MACRO("with_indices(x, d, indices) take_along(x, d, indices), indices"),
    GRAFT_LOWER("sort.stable", WIDE, VALUES,
                "_ = stable; with_indices(self, dim, argsort(self, dim, descending))"),
    GRAFT_LOWER("topk", WIDE, NUMBERS,
                "_ = sorted;"
                " with_indices(self, dim, narrow(argsort(self, dim, largest), dim, 0, k))"),
    /* The index that kthvalue and mode give for a tie is open, and the CPU's depends on how it
     * sorts. Where ties are common, the choice is left to it. */
    GRAFT_LOWER("kthvalue", WIDE, REALS,
                "with_indices(self, dim, narrow(argsort(self, dim, 0), dim, k - 1, 1))"),
    /* The lower of the middle two. NaNs sort last, and the first of them wins unless skipped. */
    GRAFT_MACRO("median_along(x, d, skips_nan)"
                " n = require(size(x, d));"
                " numbers = sum(cast(!is_nan(x), int64), d);"
                " place = skips_nan ? (where(numbers == 0, n, numbers) - 1) / 2"
                " : where(numbers < n, numbers, (n - 1) / 2);"
                " with_indices(x, d, take_along(argsort(x, d, 0), d, place))"),
    GRAFT_MACRO("median_of_all(x, skips_nan)"
                " is_floating(x) & !numel(x) ? nan"
                " : median_along(reshape(x, [-1]), 0, skips_nan)[0]"),
    GRAFT_LOWER("median", WIDE, NUMBERS, "median_of_all(self, 0)"),
    GRAFT_LOWER("nanmedian", WIDE, NUMBERS, "median_of_all(self, 1)"),
    GRAFT_LOWER("median.dim", WIDE, NUMBERS, "median_along(self, dim, 0)"),
    GRAFT_LOWER("nanmedian.dim", WIDE, NUMBERS, "median_along(self, dim, 1)"),
    /* The end of the first of the longest runs of equal values, once they are sorted. */
    GRAFT_LOWER("mode", WIDE, REALS,
                "_ = require(size(self, dim));"
                " order = argsort(self, dim, 0);"
                " ordered = take_along(self, dim, order);"
                " place = expand(iota(self, dim), shape(self));"
                " starts = where(ordered != take_along(ordered, dim, place - 1), place, 0);"
                " run = place - scan(starts, dim, 'max');"
                " end = first_of(run, dim, amax(run, dim));"
                " with_indices(self, dim, take_along(order, dim, end))"),
    {0},
};
