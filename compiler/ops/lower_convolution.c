/* Lowerings of convolutions and their gradients, and of laying out windows in columns.
 *
 * Below, `x` is the tensor that has windows, and `places` has an element for each window. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_convolution_lowerings[] = {
    /* Along dimension d of the frame, the window whose tap is at each element, or else -1. */
    GRAFT_MACRO("window_with_tap(d)"
                " reach = iota(frame, d) + setting(padding, d) - tap(d) * setting(dilation, d);"
                " step = setting(stride, d);"
                " stored(where(reach % step == 0, reach / step, -1))"),
    GRAFT_MACRO("windows_with_taps() per_axis('window_with_tap(it)')"),
    GRAFT_MACRO("window_count(x, d)"
                " span = setting(dilation, d) * (setting(kernel_size, d) - 1) + 1;"
                " room = size(x, d) + 2 * setting(padding, d) - span;"
                " _ = require(room >= 0);"
                " room / setting(stride, d) + 1"),
    GRAFT_MACRO("places_of(x)"
                " blank(x, but_last(shape(x), 2) + [window_count(x, -2), window_count(x, -1)])"),
    GRAFT_LOWER("im2col", RAW, ANYTHING,
                "at = windows(self, places_of(self), 2, kernel_size, stride, padding, dilation);"
                " gather(self, at)"),
    GRAFT_LOWER("col2im", WIDE, FLOATS,
                "_ = output_size;"
                " k = 2;"
                " at = windows(out, places_of(out), k, kernel_size, stride, padding, dilation);"
                " frame = framed(kernel_size, out);"
                " from = but_last(coordinates(out), k) + [tap(-2), tap(-1)] + windows_with_taps();"
                " sum(gather(reshape(self, shape(at[0])), from), [0, 1])"),

    /* In general, a convolution is a product with the windows laid out in columns. */
    GRAFT_MACRO("filter_sizes() part(shape(weight), 2, rank(weight))"),
    GRAFT_MACRO("filter_windows(x, places)"
                " _ = require(numel(x) > 0 & numel(places) > 0 & rank(x) == rank(weight));"
                " _ = require(size(x, 1) == size(weight, 1) * groups);"
                " _ = require(size(places, 1) == size(weight, 0));"
                " windows(x, places, rank(x) - 2, filter_sizes(), stride, padding, dilation)"),
    GRAFT_MACRO("filters(n)"
                " w = reshape(weight, [1, groups, size(weight, 0) / groups, -1]);"
                " for_each_image = expand(w, [n] + but_first(shape(w)));"
                " reshape(for_each_image, [n * groups] + last_items(shape(w), 2))"),
    GRAFT_MACRO("grouped(x) reshape(x, [size(x, 0) * groups, size(x, 1) / groups, -1])"),
    /* Then a tensor is its own columns. */
    GRAFT_MACRO("is_pointwise(x, places)"
                " is_dense = product_of(filter_sizes() + stride) == 1 & most_of(padding) == 0;"
                " is_dense & part(shape(x), 2, rank(x)) == part(shape(places), 2, rank(x))"),
    GRAFT_MACRO("columns(x, places)"
                " at = filter_windows(x, places);"
                " sizes = [size(x, 0) * groups, -1, count(places, range(2, rank(x)))];"
                " reshape(is_pointwise(x, places) ? x : gather(x, at), sizes)"),
    GRAFT_MACRO("convolve_by_product(x, places)"
                " reshape(matmul(filters(size(x, 0)), columns(x, places)), shape(places))"),
    GRAFT_MACRO("spread_by_product(places, x)"
                " at = filter_windows(x, places);"
                " terms = matmul(transpose(filters(size(x, 0)), 1, 2), grouped(places));"
                " is_pointwise(x, places) ? reshape(terms, shape(x))"
                " : scatter(zeros(widen(x)), at, reshape(terms, shape(at[0])), 'add')"),
    GRAFT_MACRO("correlate_by_product(places, x)"
                " products = matmul(grouped(places), transpose(columns(x, places), 1, 2));"
                " sum(reshape(products, [size(x, 0), -1]), 0)"),

    /* With one filter to a channel there is nothing to share, so each window is summed where it is.
     */
    GRAFT_MACRO("is_depthwise() size(weight, 0) == groups & size(weight, 1) == 1"),
    GRAFT_MACRO("convolve_by_channel(x, places)"
                " v = gather(x, filter_windows(x, places));"
                " terms = v * along(v, range(1, rank(x)), weight);"
                " reshape(sum(terms, range(2, rank(x))), shape(places))"),
    GRAFT_MACRO("spread_by_channel(places, x)"
                " _ = filter_windows(x, places);"
                " k = rank(x) - 2;"
                " frame = framed(filter_sizes(), x);"
                " at = in_planes(x, windows_with_taps());"
                " by_tap = transpose(reshape(weight, [groups, -1]), 0, 1);"
                " w = along(frame, range(0, k) + [k + 1], by_tap);"
                " terms = where(inside(places, at), gather(places, at) * w, 0);"
                " reshape(sum(terms, range(0, k)), shape(x))"),
    GRAFT_MACRO("correlate_by_channel(places, x)"
                " v = gather(x, filter_windows(x, places));"
                " across = range(rank(x), rank(v));"
                " sum(v * along(v, [0, 1] + across, places), [0] + across)"),

    GRAFT_MACRO(
        "convolve(x, places)"
        " is_depthwise() ? convolve_by_channel(x, places) : convolve_by_product(x, places)"),
    GRAFT_MACRO("spread(places, x)"
                " is_depthwise() ? spread_by_channel(places, x) : spread_by_product(places, x)"),
    GRAFT_MACRO(
        "correlate(places, x)"
        " is_depthwise() ? correlate_by_channel(places, x) : correlate_by_product(places, x)"),
    GRAFT_LOWER("convolution", WIDE, FLOATS,
                "_ = require(given(bias) ? rank(bias) == 1 : 1);"
                " y = transposed ? spread(input, out) : convolve(input, out);"
                " given(bias) ? y + along(y, 1, bias) : y"),
    GRAFT_LOWER("convolution_backward", WIDE, FLOATS,
                "g = grad_output;"
                " transposed ? convolve(g, input) : spread(g, input),"
                " transposed ? correlate(input, g) : correlate(g, input),"
                " sum(g, others(g, 1))"),
    {0},
};
