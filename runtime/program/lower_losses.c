/* Lowerings of losses and distances, and of their gradients. */
#include "lowering.h"

const graft_lowering graft_loss_lowerings[] = {
    /* The class is dimension 1. Gives where the targets count, their classes, and their weights. */
    GRAFT_MACRO(
        "targets(x) _ = require(dtype_of(target) == int64); t = reshape(target, [size(x, 0), 1, "
        "size(x, 2)]);"
        " counts = t != ignore_index; class = below(where(counts, t, 0), size(x, 1));"
        " counts, class, where(counts, given(weight) ? gather(reshape(weight, [size(x, 1)]), "
        "[class]) "
        ": cast(1, x), 0)"),
    GRAFT_MACRO(
        "by_class(x) _ = require(numel(x)); rank(x) == 1 ? reshape(x, [1, -1, 1]) : reshape(x, "
        "[size(x, 0), size(x, 1), -1])"),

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
