"""Sums and products of elements, masks, and selecting."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_graft._sparse import primitives
from torch_graft._sparse.entries import (
    Entries,
    add_at,
    assign,
    by_entry,
    coalesced,
    compressed_like,
    entries_of,
    find,
    is_sparse,
    joined,
    matches,
    scaled,
    values_at,
    with_values,
)
from torch_graft._sparse.table import computes, cpu_kernel


def add_to_dense(dense: Tensor, entries: Entries, alpha: Any = 1) -> Tensor:
    """In place. Where the dense tensor is contiguous, it touches only the entries' elements."""
    if not entries.values.numel():
        return dense
    target = dense if len(entries.indices) == 1 else dense.contiguous()
    rows = target.view(math.prod(entries.sparse_shape), *entries.values.shape[1:])
    add_at(rows, entries.positions(), scaled(entries.values.to(dense.dtype), alpha))
    return dense if target is dense else dense.copy_(target)


def _common_dtype(left: Any, right: Any, out: Tensor) -> torch.dtype | None:
    """None unless both are tensors of one shape, and `out` can hold their result."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor) and left.shape == right.shape):
        return None
    dtype = torch.promote_types(left.dtype, right.dtype)
    return dtype if torch.can_cast(dtype, out.dtype) else None


def _as(dtype: torch.dtype, entries: Entries) -> Entries:
    return entries._replace(values=entries.values.to(dtype))


@computes("add.out")
def _add(left: Any, right: Any, *, alpha: Any = 1, out: Tensor) -> Any:
    dtype = _common_dtype(left, right, out)
    if dtype is None or (isinstance(alpha, complex) and not dtype.is_complex):
        return NotImplemented
    if is_sparse(left) and is_sparse(right):
        return _add_sparse(left, right, alpha, dtype, out)
    if is_sparse(out) or left.is_sparse or not (is_sparse(left) or is_sparse(right)):
        return NotImplemented
    if is_sparse(left):
        dense, entries, alpha = scaled(right.to(dtype), alpha), entries_of(left), 1
    else:
        dense, entries = left, entries_of(right)
    if dense is out and dtype == out.dtype:
        return add_to_dense(out, entries, alpha)
    total = dense.to(dtype, copy=True, memory_format=torch.contiguous_format)
    return assign(out, add_to_dense(total, entries, alpha))


def _add_sparse(left: Tensor, right: Tensor, alpha: Any, dtype: torch.dtype, out: Tensor) -> Any:
    if not left.layout == right.layout == out.layout or left.dense_dim() != right.dense_dim():
        return NotImplemented
    if not left.is_sparse and (left.layout != torch.sparse_csr or left.dim() != 2):
        return NotImplemented
    first, second = _as(dtype, entries_of(left)), _as(dtype, entries_of(right))
    total = joined(first, second._replace(values=scaled(second.values, alpha)))
    if not left.is_sparse:
        return assign(out, compressed_like(left, _as(out.dtype, coalesced(total))))
    is_crowded = len(total.values) > math.prod(total.sparse_shape)  # As a momentum would get.
    if not len(first.values) or not len(second.values):
        total = total._replace(is_coalesced=(first if len(first.values) else second).is_coalesced)
    elif is_crowded or (first.is_coalesced and second.is_coalesced):
        total = coalesced(total)
    return assign(out, _as(out.dtype, total).as_coo())


@computes("mul.out")
def _multiply(left: Any, right: Any, *, out: Tensor) -> Any:
    if any(is_sparse(x) and not x.is_sparse for x in (left, right, out)):
        return cpu_kernel("mul.out", "SparseCsrCPU")(left, right, out=out)
    if is_sparse(left) != is_sparse(right) or (is_sparse(left) and 0 in (left.dim(), right.dim())):
        return cpu_kernel("mul.out", "SparseCPU")(left, right, out=out)
    dtype = _common_dtype(left, right, out)
    if dtype is None or not (is_sparse(left) and out.is_sparse):
        return NotImplemented
    if left.sparse_dim() != right.sparse_dim():
        return NotImplemented
    first, second = (coalesced(_as(dtype, entries_of(x))) for x in (left, right))
    if len(second.values):
        places, is_found = find(second.positions(), first.positions())
        kept = is_found.nonzero().squeeze(1)
        factors = second.values.index_select(0, places.index_select(0, kept))
        values = first.values.index_select(0, kept) * factors
        second = Entries(first.indices.index_select(1, kept), values, first.shape, True)
    return assign(out, _as(out.dtype, second).as_coo())


@computes("sparse_mask")
def _mask(tensor: Tensor, mask: Tensor) -> Any:
    if not is_sparse(mask) or tensor.shape != mask.shape:
        return NotImplemented
    if is_sparse(tensor) and (tensor.layout, tensor.dense_dim()) != (mask.layout, mask.dense_dim()):
        return NotImplemented
    if tensor is mask:  # As on the CPU, an index that is repeated keeps its own values.
        return tensor.clone()
    return with_values(mask, values_at(tensor, entries_of(mask)))


@computes("_sparse_mask_projection")
def _project(tensor: Tensor, mask: Tensor, accumulate_matches: bool = False) -> Any:
    """The tensor's own entries, each taken once, or as often as the mask has an entry there."""
    if not (tensor.is_sparse and mask.is_sparse):
        return NotImplemented
    if (tensor.shape, tensor.sparse_dim()) != (mask.shape, mask.sparse_dim()):
        return NotImplemented
    entries, ordered = entries_of(tensor), entries_of(mask).positions().sort().values
    positions = entries.positions()
    counts = torch.searchsorted(ordered, positions, right=True)
    counts = by_entry(counts.sub_(torch.searchsorted(ordered, positions)), entries.values)
    values = entries.values * counts.to(tensor.dtype) if accumulate_matches else entries.values
    return with_values(tensor, values.masked_fill(counts == 0, 0))


@computes("index_select")
def _select(tensor: Tensor, dim: int, index: Tensor) -> Any:
    is_vector = not is_sparse(index) and index.dim() == 1 and index.dtype == torch.int64
    if not is_vector or not -tensor.dim() <= dim < tensor.dim():
        return NotImplemented
    dim %= tensor.dim()
    indices, values, shape, _ = entries_of(tensor)
    index = torch.where(index < 0, index + shape[dim], index)
    shape = [*shape[:dim], len(index), *shape[dim + 1 :]]
    if dim >= len(indices):
        chosen = values.index_select(dim - len(indices) + 1, index)
        return Entries(indices.clone(), chosen, shape).as_coo()
    keys, wanted = (
        primitives.flatten(x.unsqueeze(0), [tensor.size(dim)]) for x in (indices[dim], index)
    )
    places, which = matches(keys, wanted)
    indices = indices.index_select(1, places)
    indices[dim].copy_(which)
    return Entries(indices, values.index_select(0, places), shape).as_coo()
