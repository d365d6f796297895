/* Lowerings of ops that pad and resize the last k dimensions, and of their gradients.
 *
 * Each element of `result` has coordinates in `source`. The op gathers from them, and its gradient
 * scatters to them. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_resampling_lowerings[] = {
    GRAFT_MACRO("unpadded(d) iota(result, d) - padding[-2 * d - 2]"),
    GRAFT_MACRO("replicated(d) clamp(unpadded(d), 0, size(source, d) - 1)"),
    GRAFT_MACRO("reflected(d)"
                " last = size(source, d) - 1;"
                " _ = require(padding[-2 * d - 2] <= last & padding[-2 * d - 1] <= last);"
                " last - abs(last - abs(unpadded(d)))"),
    GRAFT_MACRO("padded_size(d) size(source, d) + padding[-2 * d - 2] + padding[-2 * d - 1]"),
    GRAFT_MACRO("padding_coordinates(source, result, index)"
                " k = len(padding) / 2;"
                " sizes = but_last(shape(source), k) + per_axis('padded_size(it)');"
                " _ = require(shape(result) == sizes);"
                " in_planes(result, per_axis(index))"),
    GRAFT_MACRO("padded(index) gather(self, padding_coordinates(self, out, index))"),
    GRAFT_MACRO("gradient_of_padded(index)"
                " at = padding_coordinates(self, grad_output, index);"
                " scatter(zeros(self), at, grad_output, 'add')"),
    GRAFT_LOWER("reflection_pad1d reflection_pad2d reflection_pad3d", RAW, ANYTHING,
                "padded('reflected(it)')"),
    GRAFT_LOWER("replication_pad1d replication_pad2d replication_pad3d", RAW, ANYTHING,
                "padded('replicated(it)')"),
    GRAFT_LOWER("reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward",
                WIDE, FLOATS, "gradient_of_padded('reflected(it)')"),
    GRAFT_LOWER("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
                WIDE, FLOATS, "gradient_of_padded('replicated(it)')"),

    /* How far the source advances for each element of the result. */
    GRAFT_MACRO("size_ratio(d) 1.0 * size(source, d) / size(result, d)"),
    GRAFT_MACRO("stated_ratio(d)"
                " (given(factors[d]) ? factors[d] > 0 : 0) ? 1.0 / factors[d] : size_ratio(d)"),
    /* Where the result is a simple multiple, only some of the CPU's kernels heed a stated scale. */
    GRAFT_MACRO("undisputed_ratio(d, multiple)"
                " is_simple = size(result, d) == multiple * size(source, d);"
                " _ = require(!is_simple | stated_ratio(d) == size_ratio(d));"
                " stated_ratio(d)"),

    /* In float32 for every dtype, as UpSample.h has it. On the border between two elements, some
     * of the CPU's kernels round the other way than this and than their own gradients. */
    GRAFT_MACRO("nearest_index(d)"
                " _ = centre ? none : [undisputed_ratio(d, 1), undisputed_ratio(d, 2)];"
                " place = (cast(iota(result, d), float32) + centre) * stated_ratio(d);"
                " min(cast(place, int64), size(source, d) - 1)"),
    GRAFT_MACRO("nearest_coordinates(source, result)"
                " _ = output_size;"
                " k = len(factors);"
                " in_planes(result, per_axis('nearest_index(it)'))"),
    GRAFT_MACRO("nearest(factors, centre) gather(self, nearest_coordinates(self, out))"),
    GRAFT_MACRO("gradient_of_nearest(factors, centre)"
                " _ = input_size;"
                " at = nearest_coordinates(out, grad_output);"
                " scatter(zeros(widen(out)), at, grad_output, 'add')"),
    GRAFT_LOWER("upsample_nearest1d", RAW, VALUES, "nearest([scales], 0)"),
    GRAFT_LOWER("upsample_nearest1d_backward", WIDE, FLOATS, "gradient_of_nearest([scales], 0)"),
    GRAFT_LOWER("upsample_nearest2d", RAW, VALUES, "nearest([scales_h, scales_w], 0)"),
    GRAFT_LOWER("upsample_nearest2d_backward", WIDE, FLOATS,
                "gradient_of_nearest([scales_h, scales_w], 0)"),
    GRAFT_LOWER("upsample_nearest3d", RAW, VALUES, "nearest([scales_d, scales_h, scales_w], 0)"),
    GRAFT_LOWER("upsample_nearest3d_backward", WIDE, FLOATS,
                "gradient_of_nearest([scales_d, scales_h, scales_w], 0)"),
    GRAFT_LOWER("_upsample_nearest_exact1d", RAW, VALUES, "nearest([scales], 0.5)"),
    GRAFT_LOWER("_upsample_nearest_exact1d_backward", WIDE, FLOATS,
                "gradient_of_nearest([scales], 0.5)"),
    GRAFT_LOWER("_upsample_nearest_exact2d", RAW, VALUES, "nearest([scales_h, scales_w], 0.5)"),
    GRAFT_LOWER("_upsample_nearest_exact2d_backward", WIDE, FLOATS,
                "gradient_of_nearest([scales_h, scales_w], 0.5)"),
    GRAFT_LOWER("_upsample_nearest_exact3d", RAW, VALUES,
                "nearest([scales_d, scales_h, scales_w], 0.5)"),
    GRAFT_LOWER("_upsample_nearest_exact3d_backward", WIDE, FLOATS,
                "gradient_of_nearest([scales_d, scales_h, scales_w], 0.5)"),

    /* Filters are separable, so each dimension whose size changes is a pass of its own. A filter is
     * a text that gives the indices and weights of taps along dimension d. */
    GRAFT_MACRO("resized_like(x, like, d)"
                " blank(x, with_item(shape(x), axis(x, d), size(like, d)))"),
    GRAFT_MACRO("taps_for(n) iota(framed([n], result), 0)"),
    GRAFT_MACRO(
        "filter_pass(source, d)"
        " result = resized_like(source, out, d);"
        " taps = evaluate(filter);"
        " terms = gather(source, with_index(result, d, taps[0])) * taps[1];"
        " size(source, d) == size(out, d) ? source : reshape(sum(terms, 0), shape(result))"),
    GRAFT_MACRO("interpolated(factors, filter)"
                " _ = [output_size, align_corners];"
                " fold(range(0, len(factors)), self, 'filter_pass(so_far, -1 - it)')"),
    GRAFT_MACRO("gradient_of_filter_pass(result, d)"
                " source = resized_like(result, out, d);"
                " taps = evaluate(filter);"
                " size(result, d) == size(out, d) ? result"
                " : scatter(source, with_index(result, d, taps[0]), result * taps[1], 'add')"),
    GRAFT_MACRO(
        "gradient_of_interpolated(factors, filter)"
        " _ = [output_size, input_size, align_corners];"
        " fold(range(-len(factors), 0), grad_output, 'gradient_of_filter_pass(so_far, it)')"),
    GRAFT_MACRO("corner_ratio(d)"
                " size(result, d) > 1 ? (size(source, d) - 1.0) / (size(result, d) - 1) : 0.0"),
    GRAFT_MACRO("source_place(d, ratio)"
                " i = cast(iota(framed([1], result), d), widen(out));"
                " align_corners ? i * corner_ratio(d) : (i + 0.5) * ratio - 0.5"),
    /* The element before a place, and the distance from it. */
    GRAFT_MACRO("split_place(place, d)"
                " before = min(floor(place), size(source, d) - 1);"
                " cast(before, int64), min(place - before, 1)"),

    GRAFT_MACRO("linear_taps()"
                " split = split_place(max(source_place(d, stated_ratio(d)), 0), d);"
                " j = taps_for(2);"
                " min(split[0] + j, size(source, d) - 1), where(j == 0, 1 - split[1], split[1])"),
    GRAFT_LOWER("upsample_linear1d", WIDE, FLOATS, "interpolated([scales], 'linear_taps()')"),
    GRAFT_LOWER("upsample_linear1d_backward", WIDE, FLOATS,
                "gradient_of_interpolated([scales], 'linear_taps()')"),
    GRAFT_LOWER("upsample_bilinear2d", WIDE, FLOATS,
                "interpolated([scales_h, scales_w], 'linear_taps()')"),
    GRAFT_LOWER("upsample_bilinear2d_backward", WIDE, FLOATS,
                "gradient_of_interpolated([scales_h, scales_w], 'linear_taps()')"),
    GRAFT_LOWER("upsample_trilinear3d", WIDE, FLOATS,
                "interpolated([scales_d, scales_h, scales_w], 'linear_taps()')"),
    GRAFT_LOWER("upsample_trilinear3d_backward", WIDE, FLOATS,
                "gradient_of_interpolated([scales_d, scales_h, scales_w], 'linear_taps()')"),

    /* The two pieces of Keys's cubic convolution kernel, for distances up to 1 and up to 2. */
    GRAFT_MACRO("cubic_near(x, a) ((a + 2) * x - (a + 3)) * x * x + 1"),
    GRAFT_MACRO("cubic_far(x, a) ((a * x - 5 * a) * x + 8 * a) * x - 4 * a"),
    GRAFT_MACRO("cubic_weight(x, a)"
                " where(x < 1, cubic_near(x, a), where(x >= 2, 0, cubic_far(x, a)))"),
    GRAFT_MACRO("cubic_taps()"
                " ratio = align_corners ? none : undisputed_ratio(d, 1);"
                " split = split_place(source_place(d, ratio), d);"
                " j = taps_for(4) - 1;"
                " clamp(split[0] + j, 0, size(source, d) - 1),"
                " stored(cubic_weight(abs(split[1] - j), -0.75))"),
    GRAFT_LOWER("upsample_bicubic2d", WIDE, FLOATS,
                "interpolated([scales_h, scales_w], 'cubic_taps()')"),
    GRAFT_LOWER("upsample_bicubic2d_backward", WIDE, FLOATS,
                "gradient_of_interpolated([scales_h, scales_w], 'cubic_taps()')"),

    /* Against aliasing, a filter of this width is stretched by as much as the image shrinks. */
    GRAFT_MACRO("stretched_taps(width, weight_at)"
                " ratio = align_corners ? corner_ratio(d) : undisputed_ratio(d, 1);"
                " stretch = max(ratio, 1.0);"
                " n = size(source, d);"
                " m = max(size(result, d) - align_corners, 1);"
                " whole_stretch = max((n - align_corners + m - 1) / m, 1);"
                " _ = require(stretch <= whole_stretch);"
                " centre = (cast(iota(framed([1], result), d), widen(out)) + 0.5) * ratio;"
                " reach = 0.5 * width * stretch;"
                " first = max(cast(centre - reach + 0.5, int64), 0);"
                " i = first + taps_for(min(width * whole_stretch + 1, n));"
                " is_taken = i < min(cast(centre + reach + 0.5, int64), n);"
                " x = abs((i - centre + 0.5) * (1 / stretch));"
                " w = where(is_taken, evaluate(weight_at), 0);"
                " total = sum(w, 0);"
                " stored(where(is_taken, i, -1)), stored(where(total == 0, w, w / total))"),
    GRAFT_MACRO("smooth_linear_taps() stretched_taps(2, 'max(1 - x, 0)')"),
    GRAFT_MACRO("smooth_cubic_taps() stretched_taps(4, 'cubic_weight(x, -0.5)')"),
    GRAFT_LOWER("_upsample_bilinear2d_aa", WIDE, FLOATS,
                "interpolated([scales_h, scales_w], 'smooth_linear_taps()')"),
    GRAFT_LOWER("_upsample_bilinear2d_aa_backward", WIDE, FLOATS,
                "gradient_of_interpolated([scales_h, scales_w], 'smooth_linear_taps()')"),
    GRAFT_LOWER("_upsample_bicubic2d_aa", WIDE, FLOATS,
                "interpolated([scales_h, scales_w], 'smooth_cubic_taps()')"),
    GRAFT_LOWER("_upsample_bicubic2d_aa_backward", WIDE, FLOATS,
                "gradient_of_interpolated([scales_h, scales_w], 'smooth_cubic_taps()')"),
    {0},
};
