"""Sums and softmax. A softmax takes the elements that are not stored as minus infinity."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_graft._sparse import primitives
from torch_graft._sparse.entries import (
    Entries,
    by_entry,
    coalesced,
    compressed_like,
    entries_of,
    is_sparse,
    sums_by,
    values_at,
)
from torch_graft._sparse.table import computes


def _without(entries: Entries, dims: Sequence[int]) -> Entries:
    """The same values, with no indices for those dimensions."""
    kept = [entries.indices[d] for d in range(len(entries.indices)) if d not in dims]
    shape = [size for d, size in enumerate(entries.shape) if d not in dims]
    return Entries(torch.stack(kept) if kept else entries.indices[:0], entries.values, shape)


@computes("_sparse_csr_sum.dim_dtype")
def _sum_csr(
    matrix: Tensor, dims: list[int], keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Any:
    reduced = {dim % 2 for dim in dims if -2 <= dim < 2}
    if matrix.layout != torch.sparse_csr or matrix.dim() != 2:
        return NotImplemented
    if not keepdim or len(reduced) != len(dims):
        return NotImplemented
    indices, values, _, _ = entries_of(matrix)
    is_integral = not (values.is_floating_point() or values.is_complex())
    values = values.to(dtype or (torch.int64 if is_integral else values.dtype))
    shape = list(matrix.shape)
    for dim in reduced or (0, 1):
        indices[dim].zero_()
        shape[dim] = 1
    return compressed_like(matrix, coalesced(Entries(indices, values, shape)))


@computes("_sparse_sum_backward")
def _sum_gradient(grad: Tensor, tensor: Tensor, dims: list[int]) -> Any:
    entries = coalesced(entries_of(tensor))
    dims, sparse_dim = sorted(dim % tensor.dim() for dim in dims), len(entries.indices)
    pattern = _without(entries, dims)
    if is_sparse(grad) != bool(len(pattern.indices)) or [*grad.shape] != pattern.shape:
        return NotImplemented
    values = values_at(grad, pattern)
    for dim in dims:
        if dim >= sparse_dim:
            values = values.unsqueeze(dim - sparse_dim + 1)
    values = values.expand(entries.values.shape).contiguous()
    return Entries(entries.indices.clone(), values, entries.shape, True).as_coo()


class _Lines:
    """The entries of a tensor, in the groups that differ only along one dimension."""

    def __init__(self, entries: Entries, dim: int) -> None:
        self.dense_dim = dim - len(entries.indices) + 1
        if self.dense_dim <= 0:
            lines, self.groups = _without(entries, [dim]).positions().unique(return_inverse=True)
            self.count = len(lines)

    def sum(self, values: Tensor) -> Tensor:
        if self.dense_dim > 0:
            return values.sum(self.dense_dim, keepdim=True)
        return sums_by(self.groups, self.count, values).index_select(0, self.groups)

    def max(self, values: Tensor) -> Tensor:
        if self.dense_dim > 0:
            return values.amax(self.dense_dim, keepdim=True)
        best = values.new_full((self.count, *values.shape[1:]), -torch.inf)
        best.scatter_reduce_(0, by_entry(self.groups, values), values, "amax")
        return best.index_select(0, self.groups)


def _has_softmax(tensor: Tensor, dim: int) -> bool:
    return tensor.is_sparse and tensor.is_floating_point() and -tensor.dim() <= dim < tensor.dim()


def _softmax(is_log: bool, tensor: Tensor, dim: int, half_to_float: bool) -> Any:
    if half_to_float or not _has_softmax(tensor, dim):
        return NotImplemented
    entries = coalesced(entries_of(tensor))
    values = primitives.widened(entries.values)
    if values.numel():
        lines = _Lines(entries, dim % tensor.dim())
        shifted = values - lines.max(values)
        powers = shifted.exp()
        values = shifted - lines.sum(powers).log() if is_log else powers / lines.sum(powers)
    return Entries(entries.indices.clone(), values.to(tensor.dtype), tensor.shape, True).as_coo()


def _softmax_gradient(is_log: bool, grad: Tensor, result: Tensor, dim: int, _input: Tensor) -> Any:
    if not (_has_softmax(result, dim) and grad.is_sparse and grad.dtype == result.dtype):
        return NotImplemented
    if (grad.shape, grad.sparse_dim()) != (result.shape, result.sparse_dim()):
        return NotImplemented
    entries = coalesced(entries_of(result))
    values, grads = map(primitives.widened, (entries.values, values_at(grad, entries)))
    if values.numel():
        lines = _Lines(entries, dim % result.dim())
        if is_log:
            grads = grads - values.exp() * lines.sum(grads)
        else:
            grads = values * (grads - lines.sum(values * grads))
    return Entries(entries.indices.clone(), grads.to(grad.dtype), grad.shape, True).as_coo()


computes("_sparse_softmax")(functools.partial(_softmax, False))
computes("_sparse_log_softmax")(functools.partial(_softmax, True))
computes("_sparse_softmax_backward_data")(functools.partial(_softmax_gradient, False))
computes("_sparse_log_softmax_backward_data")(functools.partial(_softmax_gradient, True))
