/* Lowerings of pooling over the last k dimensions, and of its gradients. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_pooling_lowerings[] = {
    /* A frame is a shape with k more dimensions in front, for the taps that each element takes.
     * Dimensions count from the end, so that d names the same one in a tensor, a frame and a list.
     */
    GRAFT_MACRO("framed(taps, like) blank(int64, taps + shape(like))"),
    GRAFT_MACRO("tap(d) iota(frame, k + d)"),
    GRAFT_MACRO("setting(list, d) len(list) == 1 ? list[0] : list[d]"),
    GRAFT_MACRO("per_axis(text) each(range(-k, 0), text)"),
    GRAFT_MACRO("sum_of_taps(x) sum(x, range(0, k))"),

    /* Of equals the first wins, and of NaNs the last. */
    GRAFT_MACRO("largest_tap(at, dims)"
                " here = inside(self, at);"
                " place = position_of(self, at, k);"
                " v = where(here, gather(self, at), -inf);"
                " best = amax(v, dims);"
                " last_nan = amax(where(is_nan(v), place, -1), dims);"
                " first_best = amin(where(here & v == best, place, numel(self)), dims);"
                " best, where(last_nan >= 0, last_nan, first_best)"),
    GRAFT_MACRO("max_pool(k)"
                " at = windows(self, out, k, kernel_size, stride, padding, dilation);"
                " largest_tap(at, range(rank(self) - k, rank(self)))"),
    GRAFT_LOWER("max_pool2d_with_indices", WIDE, FLOATS, "max_pool(2)"),
    GRAFT_LOWER("max_pool3d_with_indices", WIDE, FLOATS, "max_pool(3)"),

    GRAFT_MACRO("as_planes(x)"
                " reshape(x, [product_of(but_last(shape(x), k)), count(x, range(-k, 0))])"),
    GRAFT_MACRO("unpooled(x, like, k, combiner)"
                " _ = require(dtype_of(indices) == int64 & shape(indices) == shape(x));"
                " _ = require(but_last(shape(x), k) == but_last(shape(like), k));"
                " base = as_planes(zeros(like));"
                " scatter_along(base, 1, as_planes(indices), as_planes(x), combiner)"),
    GRAFT_MACRO("gradient_of_max(k) unpooled(grad_output, self, k, 'add')"),
    GRAFT_LOWER("max_pool2d_with_indices_backward", WIDE, FLOATS,
                "_ = [kernel_size, stride, padding, dilation]; gradient_of_max(2)"),
    GRAFT_LOWER("max_pool3d_with_indices_backward", WIDE, FLOATS,
                "_ = [kernel_size, stride, padding, dilation]; gradient_of_max(3)"),
    GRAFT_MACRO("max_unpool(k)"
                " _ = require(len(output_size) == k & (rank(self) == k + 1 | rank(self) == k + 2));"
                " _ = each(output_size + but_first(shape(self)), 'require(it > 0)');"
                " unpooled(self, out, k, 'set')"),
    GRAFT_LOWER("max_unpool2d", RAW, FLOATS, "max_unpool(2)"),
    GRAFT_LOWER("max_unpool3d", RAW, FLOATS,
                "_ = require(len(stride) == 3 & len(padding) == 3);"
                " _ = each(stride, 'require(it > 0)');"
                " max_unpool(3)"),

    GRAFT_MACRO("window_step(d) setting(stride ? stride : kernel_size, d)"),
    GRAFT_MACRO("averaged_extent(places, d)"
                " start = iota(places, d) * window_step(d) - setting(padding, d);"
                " end = min(start + setting(kernel_size, d), size(self, d) + setting(padding, d));"
                " count_include_pad ? end - start : min(end, size(self, d)) - max(start, 0)"),
    GRAFT_MACRO("averaged_count(places)"
                " _ = count_include_pad;"
                " given(divisor_override) ? require(divisor_override)"
                " : product_of(per_axis('averaged_extent(places, it)'))"),
    GRAFT_MACRO("avg_pool(k)"
                " at = windows(self, out, k, kernel_size, stride, padding, [1]);"
                " total = sum(gather(self, at), range(rank(self) - k, rank(self)));"
                " total / averaged_count(total)"),
    GRAFT_LOWER("avg_pool2d", WIDE, FLOATS, "avg_pool(2)"),
    GRAFT_LOWER("avg_pool3d", WIDE, FLOATS, "avg_pool(3)"),
    GRAFT_MACRO("window_holding(d)"
                " i = iota(frame, d) + setting(padding, d);"
                " window = i / window_step(d) - tap(d);"
                " where(window * window_step(d) + setting(kernel_size, d) > i, window, -1)"),
    GRAFT_MACRO("gradient_of_avg_pool(k)"
                " overlaps = per_axis('(setting(kernel_size, it) - 1) / window_step(it) + 1');"
                " frame = framed(overlaps, self);"
                " shares = grad_output / averaged_count(grad_output);"
                " sum_of_taps(gather(shares, in_planes(self, per_axis('window_holding(it)'))))"),
    GRAFT_LOWER("avg_pool2d_backward", WIDE, FLOATS, "gradient_of_avg_pool(2)"),
    GRAFT_LOWER("avg_pool3d_backward", WIDE, FLOATS, "gradient_of_avg_pool(3)"),

    /* An element of `like` takes those of `x` that it overlaps when both are stretched to one
     * length. That relation is symmetric, so it serves the gradient too. */
    GRAFT_MACRO("overlap_start(x, like, d) iota(like, d) * size(x, d) / size(like, d)"),
    GRAFT_MACRO("overlap_end(x, like, d)"
                " ((iota(like, d) + 1) * size(x, d) - 1) / size(like, d) + 1"),
    GRAFT_MACRO("overlap_count(x, like)"
                " extents = per_axis('overlap_end(x, like, it) - overlap_start(x, like, it)');"
                " stored(cast(product_of(extents), x))"),
    GRAFT_MACRO("most_overlaps(n, m) min(n / m + (n % m == 0 ? 0 : m % n == 0 ? 1 : 2), n)"),
    GRAFT_MACRO("overlapped(d)"
                " i = overlap_start(x, like, d) + tap(d);"
                " stored(where(i < overlap_end(x, like, d), i, -1))"),
    GRAFT_MACRO("overlapping(x, like)"
                " _ = require(but_last(shape(x), k) == but_last(shape(like), k));"
                " frame = framed(per_axis('most_overlaps(size(x, it), size(like, it))'), like);"
                " in_planes(like, per_axis('overlapped(it)'))"),
    GRAFT_MACRO("is_global(places) count(places, range(-k, 0)) == 1"),
    GRAFT_MACRO("adaptive_avg_pool(k)"
                " _ = [output_size, require(count(self, range(-k, 0)))];"
                " !numel(out) ? out"
                " : is_global(out) ? mean(self, range(-k, 0))"
                " : sum_of_taps(gather(self, overlapping(self, out))) / overlap_count(self, out)"),
    GRAFT_LOWER("_adaptive_avg_pool2d", WIDE, FLOATS, "adaptive_avg_pool(2)"),
    GRAFT_LOWER("_adaptive_avg_pool3d", WIDE, FLOATS, "adaptive_avg_pool(3)"),
    GRAFT_MACRO("gradient_of_adaptive_avg_pool(k)"
                " at = overlapping(grad_output, self);"
                " is_global(grad_output) ? grad_output / count(self, range(-k, 0))"
                " : sum_of_taps(gather(grad_output / overlap_count(self, grad_output), at))"),
    GRAFT_LOWER("_adaptive_avg_pool2d_backward", WIDE, FLOATS, "gradient_of_adaptive_avg_pool(2)"),
    GRAFT_LOWER("_adaptive_avg_pool3d_backward", WIDE, FLOATS, "gradient_of_adaptive_avg_pool(3)"),
    GRAFT_MACRO("adaptive_max_pool(k)"
                " _ = [self, output_size];"
                " numel(out) ? largest_tap(overlapping(self, out), range(0, k)) : []"),
    GRAFT_LOWER("adaptive_max_pool2d", WIDE, FLOATS, "adaptive_max_pool(2)"),
    GRAFT_LOWER("adaptive_max_pool3d", WIDE, FLOATS, "adaptive_max_pool(3)"),
    GRAFT_LOWER("adaptive_max_pool2d_backward", WIDE, FLOATS, "gradient_of_max(2)"),
    GRAFT_LOWER("adaptive_max_pool3d_backward", WIDE, FLOATS, "gradient_of_max(3)"),

    /* Graham's pseudorandom windows. A plane's samples start with the width's in two dimensions,
     * and end with it in three. The CPU places the windows of 16-bit floats in 16 bits. */
    GRAFT_MACRO("fractional_index(d)"
                " batch = rank(self) > k + 1 ? iota(out, 0) : 0;"
                " u = gather(random_samples, [batch, iota(out, -k - 1), k == 2 ? -1 - d : k + d]);"
                " room = size(self, d) - kernel_size[d];"
                " step = 1.0 * room / max(size(out, d) - 1, 1);"
                " i = iota(out, d);"
                " start = cast((i + u) * step, int64) - cast(u * step, int64);"
                " first = stored(where(i == size(out, d) - 1, room, start));"
                " stored(below(first + tap(d), size(self, d)))"),
    GRAFT_MACRO("fractional_max_pool(k)"
                " _ = [output_size, require(rank(random_samples) == 3)];"
                " _ = require(size(random_samples, 0) >= product_of(but_last(shape(self), k + 1)));"
                " _ = require(but_first(shape(random_samples)) == [size(self, -k - 1), k]);"
                " frame = framed(kernel_size, out);"
                " largest_tap(in_planes(out, per_axis('fractional_index(it)')), range(0, k))"),
    GRAFT_LOWER("fractional_max_pool2d", WIDE, REALS, "fractional_max_pool(2)"),
    GRAFT_LOWER("fractional_max_pool3d", WIDE, REALS, "fractional_max_pool(3)"),
    GRAFT_LOWER("fractional_max_pool2d_backward", WIDE, FLOATS,
                "_ = [kernel_size, output_size]; gradient_of_max(2)"),
    GRAFT_LOWER_SHAPED("fractional_max_pool3d_backward", RAW, FLOATS,
                       "_ = require(dtype_of(grad_output) == dtype_of(self));"
                       " _ = require(last_items(shape(grad_output), 3) == output_size);"
                       " self",
                       "_ = [kernel_size, output_size]; gradient_of_max(3)"),
    {0},
};
