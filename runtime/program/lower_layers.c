/* Lowerings of the layers of neural networks, and of their gradients. */
#include "lowering.h"

const graft_lowering graft_layer_lowerings[] = {
    GRAFT_LOWER("_softmax", WIDE, FLOATS, "e = exp(self - amax(self, dim)); e / sum(e, dim)"),
    GRAFT_LOWER("_log_softmax", WIDE, FLOATS,
                "x = self - amax(self, dim); x - log(sum(exp(x), dim))"),
    GRAFT_LOWER("_softmax_backward_data", WIDE, FLOATS,
                "output * (grad_output - sum(grad_output * output, dim))"),
    GRAFT_LOWER("_log_softmax_backward_data", WIDE, FLOATS,
                "grad_output - exp(output) * sum(grad_output, dim)"),

    GRAFT_MACRO(
        "affine(x, dims) y = given(weight) ? x * along(x, dims, weight) : x; given(bias) ? y + "
        "along(x, dims, bias) : y"),
    GRAFT_MACRO(
        "normalized_gradient(g, unit, dims) g - mean(g, dims) - unit * mean(g * unit, dims)"),
    GRAFT_MACRO("blend(running, x) given(running) ? (1 - momentum) * along(input, 1, running) + "
                "momentum * x : "
                "none"),
    GRAFT_LOWER("native_layer_norm", WIDE, FLOATS,
                "_ = require(numel(input) > 0 & len(normalized_shape) > 0); dims = "
                "range(rank(input) - len(normalized_shape), rank(input));"
                " m = mean(input, dims); r = 1 / sqrt(variance(input, dims, m, 0) + eps); "
                "affine((input - m) * r, dims), m, r"),
    GRAFT_LOWER("native_layer_norm_backward", MIXED, FLOATS,
                "_ = [require(numel(input)), bias]; k = rank(input) - len(normalized_shape); dims "
                "= range(k, rank(input));"
                " lead = range(0, k); r = k ? along(input, lead, rstd) : rstd; unit = (input - (k "
                "? along(input, lead, mean) : mean)) * r;"
                " g = given(weight) ? grad_out * along(input, dims, weight) : grad_out;"
                " r * normalized_gradient(g, unit, dims), sum_if_any(grad_out * unit, lead), "
                "sum_if_any(grad_out, lead)"),
    GRAFT_LOWER("native_batch_norm", WIDE, FLOATS,
                "_ = [require(numel(input) > 0 & rank(input) > 1 & given(running_mean) == "
                "given(running_var)), momentum];"
                " dims = others(input, 1); n = count(input, dims); m = training ? mean(input, "
                "dims) : along(input, 1, running_mean);"
                " v = training ? variance(input, dims, m, 0) : along(input, 1, running_var); r = 1 "
                "/ sqrt(v + eps);"
                " running_mean := training ? blend(running_mean, m) : none;"
                " running_var := training ? blend(running_var, v * (n / (n - 1.0))) : none; "
                "affine((input - m) * r, 1), m, r"),
    GRAFT_LOWER("native_batch_norm_backward", MIXED, FLOATS,
                "_ = require(numel(input)); dims = others(input, 1); m = along(input, 1, train ? "
                "save_mean : running_mean);"
                " r = train ? along(input, 1, save_invstd) : 1 / sqrt(along(input, 1, running_var) "
                "+ eps); unit = (input - m) * r;"
                " (train ? normalized_gradient(grad_out, unit, dims) : grad_out) * (given(weight) "
                "? r * along(input, 1, weight) : r),"
                " sum(grad_out * unit, dims), sum(grad_out, dims)"),

    /* Convolutions, as products with the windows of a tensor laid out in columns. */
    GRAFT_MACRO(
        "filters(n) w = reshape(weight, [1, groups, size(weight, 0) / groups, -1]);"
        " reshape(expand(w, [n] + part(shape(w), 1, 4)), [n * groups] + part(shape(w), 2, 4))"),
    GRAFT_MACRO(
        "filter_windows(x, places) _ = require(numel(x) > 0 & numel(places) > 0 & rank(x) == "
        "rank(weight)"
        " & size(x, 1) == size(weight, 1) * groups & size(places, 1) == size(weight, 0));"
        " windows(x, places, rank(x) - 2, part(shape(weight), 2, rank(x)), stride, padding, "
        "dilation)"),
    GRAFT_MACRO("grouped(x) reshape(x, [size(x, 0) * groups, size(x, 1) / groups, -1])"),
    GRAFT_MACRO("columns(x, places) reshape(gather(x, filter_windows(x, places)),"
                " [size(x, 0) * groups, -1, count(places, range(2, rank(x)))])"),
    GRAFT_MACRO("convolve(x, places) reshape(matmul(filters(size(x, 0)), columns(x, places)), "
                "shape(places))"),
    GRAFT_MACRO("spread(places, x) at = filter_windows(x, places);"
                " terms = matmul(transpose(filters(size(x, 0)), 1, 2), grouped(places));"
                " scatter(zeros(widen(x)), at, reshape(terms, shape(at[0])), 'add')"),
    GRAFT_MACRO("correlate(places, x) sum(reshape(matmul(grouped(places), transpose(columns(x, "
                "places), 1, 2)),"
                " [size(x, 0), -1]), 0)"),
    GRAFT_LOWER("convolution", WIDE, FLOATS,
                "y = transposed ? spread(input, out) : convolve(input, out); given(bias) ? y + "
                "along(y, 1, bias) : y"),
    GRAFT_LOWER("convolution_backward", WIDE, FLOATS,
                "g = grad_output; transposed ? convolve(g, input) : spread(g, input),"
                " transposed ? correlate(input, g) : correlate(g, input), sum(g, others(g, 1))"),
    {0},
};
