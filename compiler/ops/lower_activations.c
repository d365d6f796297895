/* Lowerings of activation functions, and of their gradients. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_activation_lowerings[] = {
    GRAFT_LOWER("relu", RESULT, NUMBERS, "max(self, 0)"),
    GRAFT_LOWER("threshold", RESULT, NUMBERS,
                "where(self <= cast(threshold, self), cast(value, self), self)"),
    GRAFT_LOWER("threshold_backward", RESULT, NUMBERS,
                "where(self <= cast(threshold, self), 0, grad_output)"),
    GRAFT_LOWER("hardtanh", RESULT, NUMBERS,
                "clamp(self, cast(min_val, self), cast(max_val, self))"),
    GRAFT_LOWER("hardtanh_backward", RESULT, FLOATS,
                "where(self <= min_val | self >= max_val, 0, grad_output)"),
    GRAFT_LOWER("leaky_relu", RESULT, FLOATS, "where(self > 0, self, self * negative_slope)"),
    GRAFT_LOWER("leaky_relu_backward", RESULT, FLOATS,
                "_ = self_is_result; where(self > 0, grad_output, grad_output * negative_slope)"),
    GRAFT_LOWER("_prelu_kernel", WIDE, FLOATS,
                "_ = require(same_dtype(self, weight)); where(self > 0, self, self * weight)"),
    GRAFT_LOWER("_prelu_kernel_backward", WIDE, FLOATS,
                "_ = require(same_dtype(self, weight) & same_dtype(self, grad_output));"
                " _ = require(shape(out) == shape(out1));"
                " where(self > 0, grad_output, grad_output * weight),"
                " where(self > 0, 0, grad_output * self)"),
    GRAFT_LOWER("elu", RESULT, FLOATS,
                "where(self > 0, self * scale, expm1(self * input_scale) * (alpha * scale))"),
    GRAFT_LOWER("elu_backward", RESULT, FLOATS,
                "x = self_or_result;"
                " curve = is_result ? x + alpha * scale : alpha * scale * exp(x * input_scale);"
                " grad_output * where(x > 0, scale, input_scale * curve)"),

    /* The CPU rounds the bound to the dtype for all but softshrink. A NaN gets no gradient. */
    GRAFT_MACRO("shrink_bound() widen(cast(lambd, out))"),
    GRAFT_LOWER("hardshrink", RESULT, FLOATS, "where(abs(self) <= shrink_bound(), 0, self)"),
    GRAFT_LOWER("hardshrink_backward", RESULT, FLOATS,
                "where(abs(self) > shrink_bound(), grad_out, 0)"),
    GRAFT_LOWER("softshrink", RESULT, FLOATS,
                "where(self > lambd, self - lambd, where(self < -lambd, self + lambd, self * 0))"),
    GRAFT_LOWER("softshrink_backward", RESULT, FLOATS,
                "where(abs(self) > shrink_bound(), grad_output, 0)"),

    GRAFT_LOWER("sigmoid", RESULT, FLOATS, "sigmoid(self)"),
    GRAFT_LOWER("sigmoid_backward", RESULT, FLOATS, "grad_output * (1 - output) * output"),
    GRAFT_LOWER("tanh_backward", RESULT, FLOATS, "grad_output * (1 - output * output)"),
    /* The buffer is filled as on the CPU, whose backward reads it. */
    GRAFT_LOWER("log_sigmoid_forward", WIDE, FLOATS,
                "z = exp(-abs(self)); min(self, 0) - log1p(z), z"),
    GRAFT_LOWER("log_sigmoid_backward", WIDE, FLOATS,
                "_ = buffer;"
                " z = exp(-abs(self));"
                " grad_output * where(self < 0, 1, z) / (1 + z)"),
    GRAFT_LOWER("hardsigmoid", RESULT, FLOATS, "clamp(self + 3, 0, 6) / 6"),
    GRAFT_LOWER("hardsigmoid_backward", RESULT, FLOATS, "where(abs(self) < 3, grad_output / 6, 0)"),
    GRAFT_LOWER("hardswish", RESULT, FLOATS, "self * clamp(self + 3, 0, 6) / 6"),
    GRAFT_LOWER("hardswish_backward", WIDE, FLOATS,
                "where(self <= -3, 0, grad_output * where(self >= 3, 1, self / 3 + 0.5))"),
    GRAFT_LOWER("silu", RESULT, FLOATS, "self / (1 + exp(-self))"),
    GRAFT_LOWER("silu_backward", RESULT, FLOATS,
                "s = sigmoid(self); grad_output * s * (1 + self * (1 - s))"),
    GRAFT_LOWER("softplus", RESULT, FLOATS,
                "where(self * beta > threshold, self, log1p(exp(self * beta)) / beta)"),
    GRAFT_LOWER("softplus_backward", RESULT, FLOATS,
                "where(self * beta > threshold, grad_output, grad_output * sigmoid(self * beta))"),
    GRAFT_LOWER("mish", RESULT, FLOATS, "self * tanh(log1p(exp(self)))"),
    GRAFT_LOWER("mish_backward", WIDE, FLOATS,
                "t = tanh(log1p(exp(self)));"
                " grad_output * (t + self * sigmoid(self) * (1 - t * t))"),

    GRAFT_MACRO("gelu_erf(x) erf(x * sqrt(0.5))"),
    GRAFT_MACRO("gelu_tanh(x) tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))"),
    GRAFT_LOWER("gelu", RESULT, FLOATS,
                "_ = require(approximate == 'tanh' | approximate == 'none');"
                " 0.5 * self * (1 + (approximate == 'tanh' ? gelu_tanh(self) : gelu_erf(self)))"),
    GRAFT_LOWER("gelu_backward", RESULT, FLOATS,
                "_ = require(approximate == 'tanh' | approximate == 'none');"
                " x = self;"
                " t = approximate == 'tanh' ? gelu_tanh(x) : gelu_erf(x);"
                " bend = approximate == 'none' ? x * exp(-0.5 * x * x) * sqrt(0.5 / pi)"
                " : 0.5 * x * (1 - t * t) * sqrt(2 / pi) * (1 + 0.134145 * x * x);"
                " grad_output * (0.5 * (1 + t) + bend)"),

    GRAFT_MACRO("glu_halves(x, d)"
                " _ = require(size(x, d) % 2 == 0);"
                " n = size(x, d) / 2;"
                " narrow(x, d, 0, n), sigmoid(narrow(x, d, n, n))"),
    GRAFT_LOWER("glu", RESULT, FLOATS, "halves = glu_halves(self, dim); halves[0] * halves[1]"),
    GRAFT_LOWER("glu_backward", WIDE, FLOATS,
                "halves = glu_halves(self, dim);"
                " gate = halves[1];"
                " _ = require(shape(grad_output) == shape(gate) & same_dtype(grad_output, self));"
                " passed = grad_output * gate;"
                " concatenate(out, dim, [passed, passed * (1 - gate) * halves[0]])"),

    GRAFT_LOWER("native_dropout_backward", WIDE, FLOATS,
                "grad_output * cast(mask, grad_output) * scale"),
    {0},
};
