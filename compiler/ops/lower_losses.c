/* Lowerings of losses and distances, and of their gradients. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_loss_lowerings[] = {
    GRAFT_MACRO("by_class(x)"
                " _ = require(numel(x));"
                " reshape(x, rank(x) == 1 ? [1, -1, 1] : [size(x, 0), size(x, 1), -1])"),
    GRAFT_MACRO("class_weight(x, class)"
                " given(weight) ? gather(reshape(weight, [size(x, 1)]), [class]) : cast(1, x)"),
    /* The class is dimension 1. Gives where the targets count, their classes, and their weights. */
    GRAFT_MACRO("targets(x)"
                " _ = require(dtype_of(target) == int64);"
                " t = reshape(target, [size(x, 0), 1, size(x, 2)]);"
                " counts = t != ignore_index;"
                " class = below(where(counts, t, 0), size(x, 1));"
                " counts, class, where(counts, class_weight(x, class), 0)"),
    GRAFT_LOWER("nll_loss_forward nll_loss2d_forward", WIDE, FLOATS,
                "x = by_class(self);"
                " t = targets(x);"
                " loss = where(t[0], -take_along(x, 1, t[1]) * t[2], 0);"
                " total = sum(t[2], none);"
                " reduction == 1 ? sum(loss, none) / total : reduced(loss, reduction),"
                " reduction == 0 & rank(self) > 1 ? 0 : total"),
    GRAFT_LOWER("nll_loss_backward nll_loss2d_backward", WIDE, FLOATS,
                "x = by_class(self);"
                " t = targets(x);"
                " g = reduction == 0 ? reshape(grad_output, shape(t[0])) : grad_output;"
                " each = reduction == 1 ? g / total_weight : g;"
                " where(t[0] & iota(x, 1) == t[1], -t[2] * each, 0)"),

    GRAFT_LOWER("mse_loss", RESULT, FLOATS, "d = self - target; reduced(d * d, reduction)"),
    GRAFT_LOWER("mse_loss_backward", RESULT, FLOATS,
                "2 * share(self, reduction) * (self - target) * grad_output"),
    GRAFT_LOWER("smooth_l1_loss", RESULT, FLOATS,
                "d = abs(self - target);"
                " reduced(where(d < beta, 0.5 * d * d / beta, d - 0.5 * beta), reduction)"),
    GRAFT_LOWER("smooth_l1_loss_backward", WIDE, FLOATS,
                "_ = require(beta > 0);"
                " share(self, reduction) * clamp((self - target) / beta, -1, 1) * grad_output"),
    GRAFT_LOWER("huber_loss", WIDE, FLOATS,
                "_ = require(delta > 0 & same_dtype(self, target));"
                " d = abs(self - target);"
                " reduced(where(d < delta, 0.5 * d * d, delta * (d - 0.5 * delta)), reduction)"),
    GRAFT_LOWER("huber_loss_backward", WIDE, FLOATS,
                "_ = require(delta > 0 & same_dtype(self, target));"
                " share(self, reduction) * clamp(self - target, -delta, delta) * grad_output"),

    GRAFT_MACRO("bce_weighted(x)"
                " _ = require(shape(self) == shape(target) & same_dtype(self, target));"
                " given(weight) ? x * expand(weight, shape(self)) : x"),
    GRAFT_LOWER("binary_cross_entropy", WIDE, FLOATS,
                "loss = (target - 1) * max(log1p(-self), -100) - target * max(log(self), -100);"
                " is_valid = min(self, target) >= 0 & max(self, target) <= 1;"
                " loss = check(loss, is_valid, 'an input or a target is not between 0 and 1');"
                " reduced(bce_weighted(loss), reduction)"),
    GRAFT_LOWER("binary_cross_entropy_backward", WIDE, FLOATS,
                "slope = grad_output * (self - target) / max((1 - self) * self, 1e-12);"
                " bce_weighted(slope) * share(self, reduction)"),

    /* A margin that is NaN adds nothing, as on the CPU. */
    GRAFT_MACRO("margin_rows(x)"
                " _ = require(rank(x) <= 2 & numel(x) > 0 & dtype_of(target) == int64);"
                " reshape(x, [-1, size(x, -1)])"),
    GRAFT_LOWER("multi_margin_loss", WIDE, FLOATS,
                "_ = require((p == 1 | p == 2) & (given(weight) ? same_dtype(self, weight) : 1));"
                " x = margin_rows(self);"
                " class = below(reshape(target, [size(x, 0), 1]), size(x, 1));"
                " z = margin - take_along(x, 1, class) + x;"
                " cost = (p == 1 ? z : z * z) * class_weight(x, class);"
                " reduced(mean(where(z > 0 & iota(x, 1) != class, cost, 0), 1), reduction)"),
    GRAFT_MACRO("margin_gradient(x, slopes)"
                " _ = require(same_dtype(self, grad_output) & reduction >= 0 & reduction <= 2);"
                " g = reshape(grad_output, [reduction == 0 ? size(x, 0) : 1, 1]);"
                " slopes * (1.0 / (reduction == 1 ? numel(x) : size(x, 1))) * g"),
    GRAFT_LOWER_SHAPED(
        "multi_margin_loss_backward", RAW, REALS,
        "_ = require((p == 1 | p == 2) & are_all([weight], self) & rank(target) == 1);"
        " _ = require(given(weight) ? shape(weight) == [size(self, -1)] : 1);"
        " self",
        "x = margin_rows(self);"
        " class = below(reshape(target, [size(x, 0), 1]), size(x, 1));"
        " z = margin - take_along(x, 1, class) + x;"
        " is_rival = iota(x, 1) != class;"
        " slope = where(z > 0 & is_rival, (p == 1 ? 1 : 2 * z) * class_weight(x, class), 0);"
        " margin_gradient(x, where(is_rival, slope, -sum(slope, 1)))"),
    /* A row's targets end at its first -1. They lie along dimension 1, and the classes along 2.
     * For a single row that is not reduced, the shape rule disagrees with the CPU. */
    GRAFT_MACRO("label_margins()"
                " _ = require(shape(self) == shape(target));"
                " n = size(margin_rows(self), 1);"
                " x = reshape(self, [-1, n, 1]);"
                " t = below(reshape(target, shape(x)) + 1, n + 1) - 1;"
                " counts = iota(t, 1) < amin(where(t < 0, iota(t, 1), n), 1);"
                " z = 1 - take_along(x, 1, t) + transpose(x, 1, 2);"
                " z, counts & z > 0, counts & t == iota(z, 2)"),
    GRAFT_LOWER("multilabel_margin_loss_forward", WIDE, FLOATS,
                "_ = require(rank(self) == 2 | reduction != 0);"
                " margins = label_margins();"
                " is_target = any(margins[2], 1);"
                " loss = sum(where(margins[1] & !is_target, margins[0], 0), [1, 2]);"
                " reduced(loss / size(self, -1), reduction), is_target"),
    GRAFT_LOWER_SHAPED("multilabel_margin_loss_backward", RAW, REALS,
                       "_ = require(shape(is_target) == shape(self) & same_dtype(is_target, self));"
                       " self",
                       "x = margin_rows(self);"
                       " margins = label_margins();"
                       " is_rival = reshape(is_target, [size(x, 0), 1, -1]) == 0;"
                       " hits = cast(margins[1] & is_rival, x);"
                       " slopes = sum(hits - where(margins[2], stored(sum(hits, 2)), 0), 1);"
                       " margin_gradient(x, reshape(slopes, shape(x)))"),

    /* The differences of all pairs of rows, as [..., a's rows, b's rows, columns]. */
    GRAFT_MACRO("row_differences(a, b)"
                " _ = require(same_dtype(a, b) & size(a, -1) == size(b, -1));"
                " left = reshape(a, part(shape(a), 0, rank(a) - 1) + [1, size(a, -1)]);"
                " rows = [1, size(b, -2), size(b, -1)];"
                " left - reshape(b, part(shape(b), 0, rank(b) - 2) + rows)"),
    /* Unlike a norm, a distance of order 0 keeps a NaN. */
    GRAFT_MACRO("distance(d, p)"
                " _ = require(p >= 0);"
                " p == 0 | !numel(d) ? sum(min(ceil(abs(d)), 1), -1) : vector_norm(d, p, -1)"),
    /* The gradient for the left rows of the differences d. */
    GRAFT_MACRO("distance_gradient(d, p, distance, grad)"
                " pull = p == 0 ? zeros(d)"
                " : p == 1 ? grad * sign(d)"
                " : p == inf ? grad * sign(d) * cast(abs(d) == distance, d)"
                " : p == 2 ? grad * d / distance"
                " : grad * sign(d) * pow(abs(d) / distance, p - 1);"
                " sum(where(distance == 0 | d == 0 & p < 1, 0, pull), -2)"),
    /* The CPU's largest difference passes over NaNs here, though not in pdist. */
    GRAFT_LOWER("_cdist_forward", WIDE, REALS,
                "_ = compute_mode;"
                " d = row_differences(x1, x2);"
                " distance(p == inf ? where(is_nan(d), 0, d) : d, p)"),
    GRAFT_LOWER("_cdist_backward", WIDE, REALS,
                "d = row_differences(x1, x2);"
                " pairs = part(shape(d), 0, rank(d) - 1) + [1];"
                " !numel(d) ? out"
                " : distance_gradient(d, p, reshape(cdist, pairs), reshape(grad_output, pairs))"),
    /* Where pdist keeps the pair of rows i and j. It is out of range unless i < j. */
    GRAFT_MACRO("pair_place(i, j, n) where(i < j, i * n - i * (i + 3) / 2 + j - 1, -1)"),
    GRAFT_LOWER("_pdist_forward", WIDE, REALS,
                "_ = require(rank(self) == 2);"
                " d = row_differences(self, self);"
                " place = pair_place(iota(d, 0), iota(d, 1), size(self, 0));"
                " numel(out) ? scatter(out, [place], distance(d, p), 'set') : out"),
    GRAFT_LOWER("_pdist_backward", WIDE, REALS,
                "_ = require(rank(self) == 2);"
                " d = row_differences(self, self);"
                " i = iota(d, 0);"
                " j = iota(d, 1);"
                " place = [pair_place(min(i, j), max(i, j), size(self, 0))];"
                " !numel(pdist) ? out"
                " : distance_gradient(d, p, gather(pdist, place), gather(grad_output, place))"),
    {0},
};
