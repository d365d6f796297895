/* Lowerings of embeddings and bags of them. Looking one up is index_select. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_embedding_lowerings[] = {
    GRAFT_MACRO("as_column(x) reshape(x, [numel(x), 1])"),
    /* The coordinates of whole rows of a matrix, which a column of indices names. */
    GRAFT_MACRO("rows_at(matrix, column) [column, iota(matrix, 1)]"),
    GRAFT_MACRO("rows_of(matrix, column) gather(matrix, rows_at(matrix, column))"),
    GRAFT_MACRO("added_rows(like, column, rows)"
                " scatter(zeros(widen(like)), rows_at(like, column), rows, 'add')"),
    GRAFT_MACRO("tallies(column, n) added_rows(blank(int32, [n, 1]), column, 1)"),
    /* A scatter leaves out -1. */
    GRAFT_MACRO("unless_padding(i, index) where(i == padding_idx, -1, index)"),

    GRAFT_LOWER("embedding_dense_backward", WIDE, FLOATS,
                "g = reshape(grad_output, [numel(indices), size(out, 1)]);"
                " i = below(as_column(indices), num_weights);"
                " shares = scale_grad_by_freq ? g / rows_of(tallies(i, num_weights), i) : g;"
                " added_rows(out, unless_padding(i, i), shares)"),
    /* The new rows are stored first, since an index may come twice. */
    GRAFT_LOWER("embedding_renorm_", RAW, FLOATS,
                "_ = require(rank(self) == 2 & norm_type > 0);"
                " i = wrapped(as_column(indices), size(self, 0));"
                " x = widen(rows_of(self, i));"
                " norm = norm_type == 2 ? sqrt(sum(x * x, 1))"
                " : norm_type == inf ? amax(abs(x), 1)"
                " : pow(sum(pow(abs(x), norm_type), 1), 1 / norm_type);"
                " shrunk = where(norm > max_norm, x * (max_norm / (norm + 0.0000001)), x);"
                " self := scatter(self, rows_at(self, i), stored(cast(shrunk, self)), 'set');"),

    /* PyTorch's numbers for a bag's mode: sum, mean and max. */
    GRAFT_MACRO("bag_numbers()"
                " n = numel(indices);"
                " j = iota(offsets, 0);"
                " before = gather(offsets, [j - 1]);"
                " is_in_order = offsets >= before & offsets <= where(j == 0, 0, n);"
                " starts = stored(check(offsets, is_in_order, 'the offsets are out of order'));"
                " stored(as_column(insertion_points(starts, counted_to(n), 1) - 1))"),
    GRAFT_MACRO("least_in_bags(like, values)"
                " scatter(zeros(like) + numel(i), rows_at(like, bag), values, 'min')"),
    /* Which index gives each largest value. Of equals the first wins, and a NaN only if it leads.
     */
    GRAFT_MACRO("bag_winners(x)"
                " place = cast(iota(i, 0), int32);"
                " first = least_in_bags(blank(int32, [size(out, 0), 1]), place);"
                " key = where(is_nan(x), where(place == rows_of(first, bag), inf, -inf), x);"
                " best = scatter(zeros(widen(out)) - inf, rows_at(out, bag), key, 'max');"
                " candidates = where(key == rows_of(best, bag), place, numel(i));"
                " least_in_bags(blank(int32, shape(out)), candidates)"),
    GRAFT_MACRO("largest_in_bags(x)"
                " winner = bag_winners(x);"
                " chosen = gather(i, [winner, 0]);"
                " where(winner < numel(i), rows_of(weight, chosen), 0), chosen"),
    GRAFT_MACRO("weighted(x) given(per_sample_weights) ? x * as_column(per_sample_weights) : x"),
    GRAFT_MACRO("bagged()"
                " numbers = bag_numbers();"
                " bag = unless_padding(i, numbers);"
                " sizes = tallies(bag, numel(offsets));"
                " x = rows_of(weight, i);"
                " total = added_rows(out, bag, weighted(x));"
                " average = total / max(narrow(sizes, 0, 0, size(out, 0)), 1);"
                " values = mode == 2 ? largest_in_bags(x) : [mode == 1 ? average : total, out3];"
                " values[0], numbers, sizes, values[1]"),
    GRAFT_LOWER("_embedding_bag _embedding_bag_forward_only", WIDE, FLOATS,
                "_ = [scale_grad_by_freq, sparse, include_last_offset, padding_idx];"
                " _ = require(rank(weight) == 2 & rank(indices) == 1 & rank(offsets) == 1);"
                " _ = require(!is_scalar(indices) & !is_scalar(offsets) & numel(out) > 0);"
                " _ = require(mode >= 0 & mode <= 2 & holds(int32, numel(indices)));"
                " i = below(as_column(indices), size(weight, 0));"
                " _ = per_sample_weights;"
                " numel(i) ? bagged() : [out, out1, out2, out3]"),

    /* The CPU's kernel may leave `offset2bag` empty. */
    GRAFT_MACRO("saved_bags() numel(offset2bag) ? as_column(offset2bag) : bag_numbers()"),
    GRAFT_MACRO("gradient_of_sums()"
                " i = below(as_column(indices), num_weights);"
                " bag = saved_bags();"
                " g = weighted(rows_of(grad, bag));"
                " shares = mode == 1 ? g / max(rows_of(as_column(bag_size), bag), 1) : g;"
                " added_rows(out, unless_padding(i, i), shares)"),
    GRAFT_MACRO("gradient_of_largest()"
                " is_filled = narrow(as_column(bag_size), 0, 0, size(grad, 0)) > 0;"
                " added_rows(out, where(is_filled, maximum_indices, -1), grad)"),
    GRAFT_LOWER_SHAPED(
        "_embedding_bag_backward", RAW, FLOATS,
        "_ = require(rank(grad) == 2); blank(grad, [num_weights, size(grad, 1)])",
        "_ = [offsets, offset2bag, bag_size, maximum_indices, num_weights];"
        " _ = [per_sample_weights, padding_idx];"
        " _ = require(!sparse & !scale_grad_by_freq);"
        " grad = widen(grad);"
        " !numel(indices) ? out : mode == 2 ? gradient_of_largest() : gradient_of_sums()"),
    GRAFT_LOWER(
        "_embedding_bag_per_sample_weights_backward", WIDE, FLOATS,
        "_ = [offsets, require(mode == 0)];"
        " i = below(as_column(indices), size(weight, 0));"
        " where(i == padding_idx, 0, sum(rows_of(grad, saved_bags()) * rows_of(weight, i), 1))"),
    {0},
};
