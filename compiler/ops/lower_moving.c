/* Lowerings of ops that make, copy and rearrange. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_moving_lowerings[] = {
    /* Lists, shapes and coordinates, for the other tables too. */
    GRAFT_MACRO("product_of(list) fold(list, 1, 'so_far * it')"),
    GRAFT_MACRO("but_first(list) part(list, 1, len(list))"),
    GRAFT_MACRO("but_last(list, k) part(list, 0, len(list) - k)"),
    GRAFT_MACRO("last_items(list, k) part(list, len(list) - k, len(list))"),
    GRAFT_MACRO("with_item(list, i, item)"
                " part(list, 0, i) + [item] + part(list, i + 1, len(list))"),
    GRAFT_MACRO("own_shape(x) is_scalar(x) ? [] : shape(x)"),
    GRAFT_MACRO("blank(like, sizes) expand(cast(0, like), sizes)"),
    GRAFT_MACRO("flattened(x) reshape(x, [numel(x)])"),
    GRAFT_MACRO("counted_to(n) iota(blank(int64, [n]), 0)"),
    GRAFT_MACRO("coordinates(like) each(range(0, rank(like)), 'iota(like, it)')"),
    GRAFT_MACRO("with_index(like, d, index) with_item(coordinates(like), axis(like, d), index)"),
    /* Those of `like`, with these in place of the last ones. */
    GRAFT_MACRO("in_planes(like, indices) but_last(coordinates(like), len(indices)) + indices"),

    GRAFT_LOWER("copy_", RAW, ANYTHING, "self := src;"),
    GRAFT_LOWER("zero_", RAW, ANYTHING, "self := zeros(self);"),
    GRAFT_LOWER("fill_.Scalar fill_.Tensor", RAW, ANYTHING,
                "_ = require(is_scalar(value));"
                " self := fitting(self, value);"),

    GRAFT_LOWER("arange", RAW, NUMBERS, "_ = end; iota(out, 0)"),
    GRAFT_LOWER("arange.start range", RAW, NUMBERS, "_ = end; counting(start, 1)"),
    GRAFT_LOWER("arange.start_step range.step", RAW, NUMBERS, "_ = end; counting(start, step)"),
    GRAFT_LOWER("eye", RAW, VALUES, "_ = n; iota(out, 0) == iota(out, 1)"),
    GRAFT_LOWER("eye.m", RAW, VALUES, "_ = [n, m]; iota(out, 0) == iota(out, 1)"),
    /* Each half is counted from its own end, so that both ends are exact. */
    GRAFT_MACRO("evenly_spaced(like)"
                " first = widen(fitting(out, start));"
                " last = widen(fitting(out, end));"
                " step = cast(last - first, like) / max(steps - 1, 1);"
                " i = iota(out, 0);"
                " from_last = last - step * (steps - 1 - i);"
                " steps == 1 ? first : where(i < steps / 2, first + step * i, from_last)"),
    GRAFT_LOWER("linspace", RAW, FLOATS, "evenly_spaced(widen(out))"),
    GRAFT_LOWER("logspace", RAW, REALS, "pow(cast(base, float64), evenly_spaced(float64))"),
    GRAFT_MACRO("triangle_indices(holds_there)"
                " _ = require(is_index(out));"
                " at = numel(out) ? true_positions(holds_there, blank(int64, [size(out, 1)])) : 0;"
                " where(iota(out, 0) == 0, at / max(col, 1), at % max(col, 1))"),
    GRAFT_MACRO("diagonal_numbers(x) iota(x, -1) - iota(x, -2)"),
    GRAFT_LOWER("tril_indices", RAW, INTEGERS,
                "triangle_indices(diagonal_numbers(blank(bool, [row, col])) <= offset)"),
    GRAFT_LOWER("triu_indices", RAW, INTEGERS,
                "triangle_indices(diagonal_numbers(blank(bool, [row, col])) >= offset)"),

    GRAFT_LOWER("cat", RAW, ANYTHING, "concatenate(out, dim, tensors)"),
    GRAFT_LOWER("flip", RAW, ANYTHING, "dims ? flip(self, dims) : self"),
    GRAFT_LOWER("tril", RAW, ANYTHING, "where(diagonal_numbers(self) <= diagonal, self, 0)"),
    GRAFT_LOWER("triu", RAW, ANYTHING, "where(diagonal_numbers(self) >= diagonal, self, 0)"),
    GRAFT_MACRO("narrowed() _ = require(!is_scalar(self) & length >= 0);"
                " first = start < 0 ? start + size(self, dim) : start;"
                " _ = require(first >= 0 & first + length <= size(self, dim));"
                " narrow(self, dim, first, length)"),
    GRAFT_LOWER_SHAPED("narrow_copy", RAW, ANYTHING, "narrowed()", "narrowed()"),

    GRAFT_MACRO("rolled_back(at, d, shift)"
                " n = size(x, d);"
                " i = at[d] - (shift % n + n) % n;"
                " with_item(at, axis(x, d), where(i < 0, i + n, i))"),
    GRAFT_MACRO("rolled(x, dims) _ = require(len(shifts) == len(dims));"
                " step = 'rolled_back(so_far, dims[it], shifts[it])';"
                " numel(x) ? gather(x, fold(range(0, len(dims)), coordinates(x), step)) : x"),
    GRAFT_LOWER_SHAPED("roll", RAW, ANYTHING, "_ = require(!is_scalar(self) | !dims); self",
                       "_ = shifts; dims ? rolled(self, dims) : rolled(flattened(self), [0])"),

    /* With a factor of r, element [c, y, x] of the fine image is in plane [c, y % r, x % r]. */
    GRAFT_MACRO("image_like(x, sizes) blank(x, but_last(shape(x), 3) + sizes)"),
    GRAFT_LOWER_SHAPED(
        "pixel_shuffle", RAW, ANYTHING,
        "r = upscale_factor;"
        " _ = require(r > 0 & size(self, -3) % (r * r) == 0);"
        " sizes = [size(self, -3) / (r * r), size(self, -2) * r, size(self, -1) * r];"
        " image_like(self, sizes)",
        "r = upscale_factor;"
        " split = [r, r] + last_items(shape(self), 2);"
        " x = reshape(self, but_last(shape(out), 2) + split);"
        " transpose(transpose(transpose(x, -4, -2), -3, -2), -2, -1)"),
    GRAFT_LOWER_SHAPED("pixel_unshuffle", RAW, ANYTHING,
                       "r = downscale_factor;"
                       " _ = require(r > 0 & size(self, -2) % r == 0 & size(self, -1) % r == 0);"
                       " sizes = [size(self, -3) * r * r, size(self, -2) / r, size(self, -1) / r];"
                       " image_like(self, sizes)",
                       "r = downscale_factor;"
                       " split = [size(out, -2), r, size(out, -1), r];"
                       " x = reshape(self, but_last(shape(self), 2) + split);"
                       " transpose(transpose(transpose(x, -2, -1), -3, -2), -4, -2)"),
    GRAFT_LOWER("channel_shuffle", RAW, ANYTHING,
                "_ = require(rank(self) > 2 & groups > 0 & size(self, 1) % groups == 0);"
                " split = [size(self, 0), groups, size(self, 1) / groups];"
                " transpose(reshape(self, split + part(shape(self), 2, rank(self))), 1, 2)"),

    /* Each element takes from the windows that hold it; a gather gives 0 for the others. */
    GRAFT_LOWER("unfold_backward", WIDE, FLOATS,
                "_ = require(step > 0 & size >= 0);"
                " g = input_sizes ? grad_in : reshape(grad_in, [1, numel(grad_in)]);"
                " _ = require(rank(g) == rank(out) + 1 & size(g, -1) == size);"
                " i = iota(out, dim);"
                " window = i / step - iota(framed([(size + step - 1) / step], out), 0);"
                " at = with_index(out, dim, window) + [i - window * step];"
                " numel(g) ? sum(gather(g, at), 0) : out"),
    {0},
};
