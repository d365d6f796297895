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

    GRAFT_LOWER("convolution", WIDE, FLOATS,
                "y = transposed ? spread(input, out) : convolve(input, out); given(bias) ? y + "
                "along(y, 1, bias) : y"),
    GRAFT_LOWER("convolution_backward", WIDE, FLOATS,
                "g = grad_output; transposed ? convolve(g, input) : spread(g, input),"
                " transposed ? correlate(input, g) : correlate(g, input), sum(g, others(g, 1))"),
    GRAFT_LOWER("max_pool2d_with_indices", WIDE, FLOATS, "max_pool(2)"),
    GRAFT_LOWER("max_pool2d_with_indices_backward", WIDE, FLOATS,
                "_ = [kernel_size, stride, padding, dilation]; max_unpool(2)"),

    GRAFT_LOWER(
        "nll_loss_forward nll_loss2d_forward", WIDE, FLOATS,
        "x = by_class(self); t = targets(x); loss = where(t[0], -take_along(x, 1, t[1]) * t[2], "
        "0); total = sum(t[2], none);"
        " reduction == 0 ? loss : reduction == 1 ? sum(loss, none) / total : sum(loss, none),"
        " reduction == 0 & rank(self) > 1 ? 0 : total"),
    GRAFT_LOWER(
        "nll_loss_backward nll_loss2d_backward", WIDE, FLOATS,
        "x = by_class(self); t = targets(x); g = reduction == 0 ? reshape(grad_output, "
        "shape(t[0])) : grad_output;"
        " where(t[0] & iota(x, 1) == t[1], -t[2] * (reduction == 1 ? g / total_weight : g), 0)"),
    GRAFT_LOWER("mse_loss", RESULT, FLOATS, "d = self - target; reduced(d * d, reduction)"),
    GRAFT_LOWER("mse_loss_backward", RESULT, FLOATS,
                "2 * share(self, reduction) * (self - target) * grad_output"),
    {0},
};
