/* Lowerings of ops that search and count, among them those whose results' sizes depend on data. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_searching_lowerings[] = {
    GRAFT_MACRO("true_count(mask) sum(cast(mask, int64), none)"),
    GRAFT_MACRO("running_count(mask) scan(cast(mask, int64), 0, 'add')"),
    /* The vector `base`, overwritten from its start by the values at which a flat mask holds. */
    GRAFT_MACRO("compacted(base, mask, values)"
                " at = [where(mask, running_count(mask) - 1, -1)];"
                " numel(base) ? scatter(base, at, values, 'set') : base"),
    GRAFT_MACRO("true_positions(mask, base)"
                " compacted(base, flattened(mask), counted_to(numel(mask)))"),
    GRAFT_MACRO("coordinate_at(like, position, d)"
                " position / product_of(part(shape(like), d + 1, rank(like))) % size(like, d)"),
    GRAFT_MACRO("coordinates_at(like, position)"
                " each(range(0, rank(like)), 'coordinate_at(like, position, it)')"),

    GRAFT_MACRO("nonzero_rows(fill)"
                " at = as_column(true_positions(truth(self), blank(int64, [size(out, 0)]) - 1));"
                " pick = 'where(iota(out, 1) == it, coordinate_at(self, at, it), so_far)';"
                " where(at < 0, fill, fold(range(0, rank(self)), 0, pick))"),
    GRAFT_LOWER_COUNTED("nonzero", WIDE, VALUES, "true_count(truth(self))",
                        "blank(int64, [counts[0], len(own_shape(self))])",
                        "_ = self; numel(out) ? nonzero_rows(0) : out"),
    GRAFT_LOWER_SHAPED("nonzero_static", WIDE, VALUES,
                       "_ = require(size >= 0); blank(int64, [size, len(own_shape(self))])",
                       "_ = [self, size, fill_value]; numel(out) ? nonzero_rows(fill_value) : out"),
    GRAFT_MACRO("spread_over_both(x)"
                " _ = require(dtype_of(mask) == bool);"
                " flattened(expand(x, shape(where(mask, self, self))))"),
    GRAFT_LOWER_COUNTED("masked_select", RAW, ANYTHING, "true_count(spread_over_both(mask))",
                        "blank(self, counts)",
                        "compacted(out, spread_over_both(mask), spread_over_both(self))"),

    GRAFT_LOWER_COUNTED("equal", COMMON, VALUES,
                        "own_shape(self) == own_shape(other) ? all(self == other, none) : 0",
                        "counts[0] != 0", NULL),
    GRAFT_MACRO("asserted(complaint) _ = require(numel(self) == 1);"
                " check(truth(self), truth(self), complaint)"),
    GRAFT_LOWER_COUNTED("_assert_async", WIDE, VALUES, "asserted('a tensor is zero')", NULL, NULL),
    GRAFT_LOWER_COUNTED("_assert_async.msg", WIDE, VALUES,
                        "asserted(assert_msg == '' ? 'a tensor is zero' : assert_msg)", NULL, NULL),

    /* The unique ops compare the rows of a matrix. A flattened tensor is one column. */
    GRAFT_MACRO("slices_as_rows(x, d)"
                " outer = product_of(part(shape(x), 0, axis(x, d)));"
                " inner = product_of(part(shape(x), axis(x, d) + 1, rank(x)));"
                " _ = require(!is_scalar(x) & outer * inner > 0);"
                " slices = transpose(reshape(x, [outer, size(x, d), inner]), 0, 1);"
                " reshape(slices, [size(x, d), outer * inner])"),
    GRAFT_MACRO("compared_rows(d) widen(given(d) ? slices_as_rows(self, d) : as_column(self))"),
    /* A stable sort by each of the first columns in turn, from the last of them. */
    GRAFT_MACRO("sorted_by_columns(order, columns)"
                " moves = argsort(gather(rows, [order, columns - 1]), 0, 0);"
                " better = stored(gather(order, [moves, 0]));"
                " columns > 1 ? sorted_by_columns(better, columns - 1) : better"),
    GRAFT_MACRO("row_order(sorts) _ = require(!sorts | size(rows, 1) <= 64);"
                " sorts ? sorted_by_columns(iota(rows, 0), size(rows, 1)) : iota(rows, 0)"),
    GRAFT_MACRO("run_starts(order)"
                " i = iota(rows, 0);"
                " previous = rows_of(rows, gather(order, [i - 1, 0]));"
                " flattened(i == 0 | any(rows_of(rows, order) != previous, 1))"),
    /* The CPU's order of rows that hold a NaN follows no rule, so those are counted too. */
    GRAFT_MACRO("unique_counts(d, sorts)"
                " rows = compared_rows(d);"
                " nans = sorts & given(d) ? true_count(is_nan(rows)) : 0;"
                " numel(rows) ? true_count(run_starts(row_order(sorts))) : 0, nans"),
    GRAFT_MACRO(
        "unique_shapes(d, has_inverse, has_counts)"
        " _ = require(counts[1] == 0);"
        " sizes = given(d) ? with_item(shape(self), axis(self, d), counts[0]) : [counts[0]];"
        " inverse = given(d) ? [size(self, d)] : has_inverse ? own_shape(self) : [0];"
        " tally = [given(d) | has_counts ? counts[0] : 0];"
        " blank(self, sizes), blank(int64, inverse), blank(int64, tally)"),
    GRAFT_MACRO("unique_of_some(d, sorts)"
                " rows = compared_rows(d);"
                " order = flattened(row_order(sorts));"
                " is_start = stored(run_starts(as_column(order)));"
                " run = running_count(is_start) - 1;"
                " ends = blank(int64, [counts[0] + 1]) + numel(order);"
                " bounds = scatter(ends, [where(is_start, run, -1)], iota(order, 0), 'set');"
                " starts = narrow(bounds, 0, 0, counts[0]);"
                " firsts = gather(order, [starts]);"
                " given(d) ? gather(self, selecting(self, d, firsts)) : gather(rows, [firsts, 0]),"
                " scatter(zeros(order), [order], run, 'set'),"
                " narrow(bounds, 0, 1, counts[0]) - starts"),
    GRAFT_MACRO("unique(d, sorts) numel(self) ? unique_of_some(d, sorts) : []"),
    GRAFT_LOWER_COUNTED("_unique", RAW, VALUES, "unique_counts(none, 1)",
                        "unique_shapes(none, return_inverse, 0)",
                        "_ = [sorted, return_inverse]; unique(none, 1)"),
    GRAFT_LOWER_COUNTED("_unique2", RAW, VALUES, "unique_counts(none, 1)",
                        "unique_shapes(none, return_inverse, return_counts)",
                        "_ = [sorted, return_inverse, return_counts]; unique(none, 1)"),
    GRAFT_LOWER_COUNTED("unique_dim", RAW, VALUES, "unique_counts(dim, 1)",
                        "unique_shapes(dim, 1, 1)",
                        "_ = [sorted, return_inverse, return_counts]; unique(dim, 1)"),
    GRAFT_LOWER_COUNTED("unique_dim_consecutive", RAW, VALUES, "unique_counts(dim, 0)",
                        "unique_shapes(dim, 1, 1)",
                        "_ = [return_inverse, return_counts]; unique(dim, 0)"),
    GRAFT_MACRO("dim_unless_vector() dim == 0 & len(own_shape(self)) == 1 ? none : dim"),
    GRAFT_LOWER_COUNTED("unique_consecutive", RAW, VALUES, "unique_counts(dim_unless_vector(), 0)",
                        "unique_shapes(dim_unless_vector(), return_inverse, return_counts)",
                        "_ = [return_inverse, return_counts]; unique(dim_unless_vector(), 0)"),

    GRAFT_LOWER_COUNTED("bincount", RAW, INTEGERS,
                        "_ = require(len(own_shape(self)) == 1 & minlength >= 0);"
                        " _ = require(given(weights) ? own_shape(weights) == shape(self) : 1);"
                        " numel(self) ? [amin(self, 0), amax(self, 0)] : [0, -1]",
                        "_ = require(counts[0] >= 0);"
                        " like = !given(weights) | !numel(self) ? int64"
                        " : dtype_of(weights) == float32 ? float32 : float64;"
                        " blank(like, [max(counts[1] + 1, minlength)])",
                        "_ = minlength; scatter(out, [self], given(weights) ? weights : 1, 'add')"),
    /* As on CUDA. Mixtures of experts count their tokens so. */
    GRAFT_LOWER_SHAPED("histc", RAW, INTEGERS,
                       "_ = require(!is_floating(min) & !is_floating(max) & min < max);"
                       " _ = require(bins > 0 & holds(int32, (max - min) * bins));"
                       " _ = require(holds(int32, min) & dtype_of(self) != uint64);"
                       " blank(self, [bins])",
                       "x = cast(flattened(self), int64);"
                       " bin = min((x - min) * bins / (max - min), bins - 1);"
                       " scatter(out, [where(x >= min & x <= max, bin, -1)], 1, 'add')"),
    GRAFT_LOWER_SHAPED("histc", RAW, REALS,
                       "_ = require(bins > 0 & min <= max & min > -inf & max < inf);"
                       " blank(self, [bins])",
                       "x = flattened(self);"
                       " from_data = min == max & numel(x) > 0;"
                       " least = from_data ? amin(x, 0) : cast(min, x);"
                       " most = from_data ? amax(x, 0) : cast(max, x);"
                       " low = where(least == most, min(least - 1, nextafter(least, -inf)), least);"
                       " high = where(least == most, max(most + 1, nextafter(most, inf)), most);"
                       " is_finite = abs(low) < inf & abs(high) < inf;"
                       " width = check(high - low, is_finite, 'the range is not finite');"
                       " is_in_range = x >= low & x <= high;"
                       " bin = cast(where(is_in_range, (x - low) * bins / width, -1), int64);"
                       " scatter(blank(int64, [bins]), [min(bin, bins - 1)], 1, 'add')"),

    /* A bisection that probes where the CPU's does, and so agrees with it even about NaNs. It takes
     * eight steps at a time, so that a few kernels serve all lengths. */
    GRAFT_MACRO("halved(low, high)"
                " middle = shift_right(low + high, 1);"
                " probe = gather(sequence, lead + [middle]);"
                " is_after = low < high & !(takes_last ? probe > value : probe >= value);"
                " where(is_after, middle + 1, low), where(is_after, high, middle)"),
    GRAFT_MACRO("bisected(bounds, n)"
                " closer = fold(range(0, 8), bounds, 'halved(so_far[0], so_far[1])');"
                " n < 256 ? closer[0] : bisected(each(closer, 'stored(it)'), n / 256)"),
    GRAFT_MACRO("insertion_points(sequence, value, takes_last)"
                " lead = part(coordinates(value), 0, rank(sequence) - 1);"
                " low = blank(int64, shape(value));"
                " n = size(sequence, -1);"
                " n ? bisected([low, low + n], n) : low"),
    GRAFT_MACRO("points_like(x) blank(out_int32 ? int32 : int64, own_shape(x))"),
    GRAFT_LOWER_SHAPED("bucketize.Tensor bucketize.Scalar", COMMON, NUMBERS,
                       "_ = require(len(own_shape(boundaries)) == 1); points_like(self)",
                       "_ = out_int32; insertion_points(boundaries, self, right)"),
    GRAFT_MACRO("search_shape()"
                " lead = but_last(own_shape(sorted_sequence), 1);"
                " _ = require(lead ? lead == but_last(own_shape(self), 1) : 1);"
                " _ = require(!given(side) | side == 'right' | side == 'left' & !right);"
                " points_like(self)"),
    GRAFT_MACRO("searched(sequence, value)"
                " _ = out_int32;"
                " insertion_points(sequence, value, right | side == 'right')"),
    GRAFT_LOWER_SHAPED("searchsorted.Tensor searchsorted.Scalar", COMMON, NUMBERS, "search_shape()",
                       "searched(sorted_sequence, self)"),
    /* A sorter must keep its own dtype, so here nothing is promoted. */
    GRAFT_LOWER_SHAPED("searchsorted.Tensor searchsorted.Scalar", RAW, NUMBERS, "search_shape()",
                       "x = sorted_sequence;"
                       " _ = require(dtype_of(sorter) == int64 & own_shape(sorter) == shape(x));"
                       " _ = require(holds(x, self) & (is_floating(x) | !is_floating(self)));"
                       " _ = require(rank(self) == 0 | dtype_of(self) == dtype_of(x));"
                       " ordered = take_along(x, -1, below(sorter, size(x, -1)));"
                       " searched(widen(ordered), widen(cast(self, x)))"),

    GRAFT_MACRO("repeats_shape(total)"
                " _ = require(len(own_shape(repeats)) == 1 & is_index(repeats) & total >= 0);"
                " _ = require(numel(repeats) > 0 | total == 0);"
                " blank(repeats, [total])"),
    GRAFT_MACRO("repeated_indices()"
                " _ = output_size;"
                " n = cast(repeats, int64);"
                " ends = scan(n, 0, 'add');"
                " is_last = iota(n, 0) == numel(n) - 1;"
                " is_valid = n >= 0 & (!is_last | ends == numel(out));"
                " checked = check(ends, is_valid, 'the repeats do not add up to output_size');"
                " insertion_points(stored(checked), iota(out, 0), 1)"),
    GRAFT_LOWER_SHAPED("repeat_interleave.Tensor", RAW, INTEGERS,
                       "repeats_shape(require(output_size))", "repeated_indices()"),
    GRAFT_LOWER_COUNTED("repeat_interleave.Tensor", RAW, INTEGERS,
                        "sum(cast(repeats, int64), none), true_count(repeats < 0)",
                        "_ = require(counts[1] == 0 & (!given(output_size) | counts[0] == 0));"
                        " repeats_shape(counts[0])",
                        "repeated_indices()"),
    {0},
};
