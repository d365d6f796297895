/* Lowerings of products and linear algebra. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_linear_lowerings[] = {
    GRAFT_LOWER("mm bmm", WIDE, NUMBERS, "matmul(self, mat2)"),
    GRAFT_LOWER("_int_mm", RAW, INTEGERS,
                "_ = require(dtype_of(self) == int8 & dtype_of(mat2) == int8);"
                " matmul(cast(self, int32), cast(mat2, int32))"),
    GRAFT_LOWER("mv", WIDE, NUMBERS,
                "_ = require(rank(self) == 2 & rank(vec) == 1);"
                " matmul(self, reshape(vec, [numel(vec), 1]))"),
    GRAFT_MACRO("inner_product(a, b)"
                " _ = require(shape(a) == shape(b) & same_dtype(a, b));"
                " sum(a * b, 0)"),
    GRAFT_LOWER("dot", WIDE, NUMBERS, "inner_product(self, tensor)"),
    GRAFT_LOWER("vdot", WIDE, NUMBERS, "inner_product(self, other)"),

    GRAFT_MACRO("plus_product(x, product)"
                " _ = require(same_dtype(x, product));"
                " _ = require(is_floating(x) | takes_factor(x, beta) & takes_factor(x, alpha));"
                " added_to(x, product, beta, alpha)"),
    GRAFT_LOWER("addmm", WIDE, NUMBERS, "plus_product(self, matmul(mat1, mat2))"),
    GRAFT_LOWER("_addmm_activation", WIDE, FLOATS,
                "y = plus_product(self, matmul(mat1, mat2));"
                " use_gelu ? 0.5 * y * (1 + gelu_erf(y)) : max(y, 0)"),
    GRAFT_LOWER("baddbmm", WIDE, NUMBERS, "plus_product(self, matmul(batch1, batch2))"),
    /* With an out_dtype. Elsewhere these run as parts, which store widened factors. */
    GRAFT_MACRO("narrow_product(a, b)"
                " _ = [out_dtype, require(multiplies(a) & same_dtype(a, b))];"
                " _ = require(same_dtype(out, a) | dtype_of(out) == float32);"
                " _ = require(rank(a) == rank(out) & rank(b) == rank(out));"
                " matmul(widen(a), widen(b))"),
    GRAFT_LOWER("mm.dtype bmm.dtype", RAW, FLOATS, "narrow_product(self, mat2)"),
    GRAFT_LOWER("addmm.dtype", RAW, FLOATS,
                "plus_product(widen(self), narrow_product(mat1, mat2))"),
    GRAFT_LOWER("baddbmm.dtype", RAW, FLOATS,
                "plus_product(widen(self), narrow_product(batch1, batch2))"),
    /* The sum over the batch is one product, with the matrices side by side. */
    GRAFT_LOWER("addbmm", WIDE, NUMBERS,
                "depth = size(batch1, 0) * size(batch1, 2);"
                " left = reshape(transpose(batch1, 0, 1), [size(batch1, 1), depth]);"
                " plus_product(self, matmul(left, reshape(batch2, [depth, size(batch2, 2)])))"),
    GRAFT_LOWER("addmv", WIDE, NUMBERS,
                "_ = require(same_dtype(mat, vec));"
                " plus_product(reshape(self, [-1, 1]), sum(mat * vec, 1))"),
    GRAFT_LOWER("addr", RESULT, NUMBERS,
                "_ = require(takes_factor(self, beta) & takes_factor(self, alpha));"
                " outer = scaled(reshape(vec1, [numel(vec1), 1]), alpha) * vec2;"
                " beta == 0 ? outer : scaled(self, beta) + outer"),

    GRAFT_MACRO("cycled(x, d, by) gather(x, replacing(x, d, (iota(x, d) + by) % 3))"),
    GRAFT_LOWER("linalg_cross", WIDE, NUMBERS,
                "_ = require(same_dtype(self, other));"
                " cycled(self, dim, 1) * cycled(other, dim, 2)"
                " - cycled(self, dim, 2) * cycled(other, dim, 1)"),
    GRAFT_LOWER("trace", WIDE, NUMBERS,
                "_ = require(rank(self) == 2);"
                " i = iota(expand(0, [min(size(self, 0), size(self, 1))]), 0);"
                " sum(cast(gather(self, [i, i]), widen(out)), 0)"),
    {0},
};
