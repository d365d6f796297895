/* Lowerings of ops that make, copy, rearrange and index. */
#include "lowering.h"

const graft_lowering graft_moving_lowerings[] = {
    GRAFT_LOWER("copy_", RAW, ANYTHING, "self := src;"),
    GRAFT_LOWER("zero_", RAW, ANYTHING, "self := zeros(self);"),
    GRAFT_LOWER("fill_.Scalar fill_.Tensor", RAW, ANYTHING,
                "_ = require(is_scalar(value)); self := fitting(self, value);"),
    GRAFT_LOWER("arange", RAW, NUMBERS, "_ = end; iota(out, 0)"),
    GRAFT_LOWER("arange.start", RAW, NUMBERS, "_ = end; counting(start, 1)"),
    GRAFT_LOWER("arange.start_step", RAW, NUMBERS, "_ = end; counting(start, step)"),
    GRAFT_LOWER("eye", RAW, VALUES, "_ = n; iota(out, 0) == iota(out, 1)"),
    GRAFT_LOWER("eye.m", RAW, VALUES, "_ = [n, m]; iota(out, 0) == iota(out, 1)"),

    GRAFT_LOWER("cat", RAW, ANYTHING, "concatenate(out, dim, tensors)"),
    GRAFT_LOWER("flip", RAW, ANYTHING, "dims ? flip(self, dims) : self"),
    GRAFT_LOWER("tril", RAW, ANYTHING,
                "where(iota(self, -1) - iota(self, -2) <= diagonal, self, 0)"),
    GRAFT_LOWER("triu", RAW, ANYTHING,
                "where(iota(self, -1) - iota(self, -2) >= diagonal, self, 0)"),

    GRAFT_LOWER("index_select", RAW, ANYTHING,
                "_ = require(rank(index) == 1 & numel(self) > 0); gather(self, selecting(self, "
                "dim, below(index, size(self, dim))))"),
    GRAFT_LOWER(
        "gather", RAW, ANYTHING,
        "_ = sparse_grad; numel(out) ? take_along(self, dim, below(index, size(self, dim))) : out"),
    GRAFT_LOWER("index.Tensor", RAW, ANYTHING,
                "_ = require(numel(self)); gather(self, indexing(self, indices))"),
    GRAFT_LOWER("_index_put_impl_", RAW, ANYTHING,
                "_ = require(holds(self, values) & dtype_of(cast(values, self)) == "
                "dtype_of(values) & numel(self) > 0);"
                " _ = unsafe; at = indexing(self, indices);"
                " self := scatter(self, at, expand(cast(values, self), shape(at[0])), accumulate ? "
                "'add' : 'set');"),
    GRAFT_LOWER("index_add", WIDE, NUMBERS,
                "scatter(self, selecting(source, dim, below(index, size(self, dim))), "
                "source * fitting(self, alpha), 'add')"),
    GRAFT_LOWER(
        "index_copy", RAW, ANYTHING,
        "scatter(self, selecting(source, dim, below(index, size(self, dim))), source, 'set')"),
    GRAFT_LOWER("index_fill_.int_Scalar", RAW, ANYTHING,
                "_ = require(rank(index) == 1 & dtype_of(index) == int64);"
                " self := scatter(self, selecting(self, dim, wrapped(index, size(self, dim))), "
                "fitting(self, value), 'set');"),
    GRAFT_LOWER("scatter.src", RAW, ANYTHING,
                "scatter_along(self, dim, index, corner(src, index), 'set')"),
    GRAFT_LOWER("scatter.value", RAW, ANYTHING,
                "scatter_along(self, dim, index, fitting(self, value), 'set')"),
    GRAFT_LOWER("scatter_add", RAW, VALUES,
                "scatter_along(self, dim, index, corner(src, index), 'add')"),
    GRAFT_LOWER(
        "embedding_dense_backward", WIDE, FLOATS,
        "_ = require(!scale_grad_by_freq);"
        " g = reshape(grad_output, [numel(indices), size(out, 1)]); i = below(reshape(indices, "
        "[-1, "
        "1]), num_weights);"
        " scatter(zeros(widen(out)), replacing(g, 0, where(i == padding_idx, -1, i)), g, 'add')"),
    {0},
};
