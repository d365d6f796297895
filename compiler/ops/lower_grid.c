/* Lowerings of sampling at the places of a grid, and of its gradients.
 *
 * PyTorch's numbers for interpolation are linear, nearest and cubic, and for padding they are
 * zeros, border and reflection. Frames and taps are as in lower_pooling.c. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_grid_lowerings[] = {
    /* Each of these three gives a place along dimension d, and its derivative. The CPU's kernels
     * take a NaN to the first element in two dimensions, and to the last in three. */
    GRAFT_MACRO(
        "clipped_place(x, d)"
        " last = size(input, d) - 1;"
        " where(is_nan(x), k == 2 ? 0 : last, clamp(x, 0, last)), cast(x > 0 & x < last, x)"),
    GRAFT_MACRO("mirrored_place(x, d)"
                " low = align_corners ? 0.0 : -0.5;"
                " period = max(2 * (size(input, d) - align_corners), 1);"
                " distance = abs(x - low);"
                " rest = distance - trunc(distance / period) * period;"
                " clipped = clipped_place(min(rest, period - rest) + low, d);"
                " clipped[0], where((rest > period - rest) != (x < low), -clipped[1], clipped[1])"),
    GRAFT_MACRO("padded_place(x, d)"
                " padding_mode == 0 ? [x, 1]"
                " : padding_mode == 1 ? clipped_place(x, d) : mirrored_place(x, d)"),

    GRAFT_MACRO("grid_scale(d) 0.5 * (size(input, d) - align_corners)"),
    GRAFT_MACRO("grid_place(d)"
                " sizes = each(range(0, k), '1') + with_item(shape(samples), 1, 1);"
                " x = reshape(narrow(grid, -1, -1 - d, 1), sizes);"
                " align_corners ? (x + 1) * grid_scale(d) : (x + 1) * grid_scale(d) - 0.5"),
    GRAFT_MACRO("grid_index(x, d) cast(where(x >= 0 & x < size(input, d), x, -1), int64)"),

    /* Each of these three gives the taps' indices, their weights, and the weights' derivatives. */
    GRAFT_MACRO("nearest_grid_taps(d)"
                " grid_index(rint(padded_place(grid_place(d), d)[0]), d) + tap(d), 1, 0"),
    GRAFT_MACRO("linear_grid_taps(d)"
                " place = padded_place(grid_place(d), d);"
                " t = place[0] - floor(place[0]);"
                " grid_index(floor(place[0]) + tap(d), d),"
                " where(tap(d) == 0, 1 - t, t),"
                " cast(2 * tap(d) - 1, t) * place[1]"),
    GRAFT_MACRO(
        "cubic_slope(x, a)"
        " where(x < 1, (3 * (a + 2) * x - 2 * (a + 3)) * x, (3 * a * x - 10 * a) * x + 8 * a)"),
    GRAFT_MACRO("cubic_grid_taps(d)"
                " place = grid_place(d);"
                " distance = abs(place - floor(place) - (tap(d) - 1));"
                " slope = cubic_slope(distance, -0.75);"
                " grid_index(padded_place(floor(place) + (tap(d) - 1), d)[0], d),"
                " cubic_weight(distance, -0.75),"
                " where(tap(d) < 2, slope, -slope)"),
    GRAFT_MACRO("all_stored(list) each(list, 'rank(it) ? stored(it) : it')"),
    /* `samples` has the shape of the op's result. All its channels share the taps. */
    GRAFT_MACRO(
        "grid_taps(samples)"
        " _ = require(rank(input) == k + 2 & count(input, range(-k, 0)) > 0);"
        " _ = require(shape(grid) == [size(input, 0)] + last_items(shape(samples), k) + [k]);"
        " _ = require(but_last(shape(samples), k) == but_last(shape(input), k));"
        " _ = require(padding_mode >= 0 & padding_mode <= 2 & interpolation_mode >= 0);"
        " frame = framed(per_axis('[2, 1, 4][interpolation_mode]'), samples);"
        " taps = ['linear_grid_taps(it)', 'nearest_grid_taps(it)', 'cubic_grid_taps(it)'];"
        " each(per_axis(taps[interpolation_mode]), 'all_stored(it)')"),
    /* A tap outside may have a weight of NaN, which only the CPU's trilinear kernel leaves out. */
    GRAFT_MACRO("unless_outside(terms)"
                " is_inside = fold(but_first(taps), taps[0][0] >= 0, 'so_far & it[0] >= 0');"
                " k == 3 & interpolation_mode != 2 ? where(is_inside, terms, 0) : terms"),
    GRAFT_MACRO(
        "grid_sampled(k)"
        " taps = grid_taps(out);"
        " at = in_planes(out, each(taps, 'it[0]'));"
        " sum_of_taps(unless_outside(gather(input, at) * product_of(each(taps, 'it[1]'))))"),
    GRAFT_LOWER("grid_sampler_2d", WIDE, FLOATS, "grid_sampled(2)"),
    GRAFT_LOWER("grid_sampler_3d", WIDE, FLOATS, "grid_sampled(3)"),

    GRAFT_MACRO("gradient_along(d)"
                " slope = product_of(per_axis('taps[it][it == d ? 2 : 1]'));"
                " total = stored(sum_of_taps(unless_outside(by_tap * slope)) * grid_scale(d));"
                " reshape(total, but_last(shape(grid), 1) + [1])"),
    GRAFT_MACRO("gradients_of_grid_sampled(k)"
                " taps = grid_taps(grad_output);"
                " at = in_planes(grad_output, each(taps, 'it[0]'));"
                " by_tap = stored(sum(grad_output * gather(input, at), k + 1));"
                " scatter(zeros(input), at, grad_output * product_of(each(taps, 'it[1]')), 'add'),"
                " interpolation_mode == 1 ? out1"
                " : concatenate(grid, -1, each(range(0, k), 'gradient_along(-1 - it)'))"),
    GRAFT_LOWER("grid_sampler_2d_backward", WIDE, FLOATS, "gradients_of_grid_sampled(2)"),
    GRAFT_LOWER("grid_sampler_3d_backward", WIDE, FLOATS, "gradients_of_grid_sampled(3)"),
    {0},
};
