"""A sparse tensor of any layout as a list of entries, and what the kernels do with such lists."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_graft._sparse import primitives

aten = torch.ops.aten

BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)


class Entries(NamedTuple):
    """As in a COO tensor: `indices` has a column for each item of `values`."""

    indices: Tensor
    values: Tensor
    shape: Sequence[int]
    is_coalesced: bool = False

    @property
    def sparse_shape(self) -> Sequence[int]:
        return self.shape[: len(self.indices)]

    def positions(self) -> Tensor:
        return primitives.flatten(self.indices, self.sparse_shape)

    def as_coo(self) -> Tensor:
        coo: Tensor = aten._sparse_coo_tensor_with_dims_and_tensors.default(
            len(self.indices),
            self.values.dim() - 1,
            self.shape,
            self.indices,
            self.values,
            dtype=self.values.dtype,
            layout=torch.sparse_coo,
            device=self.values.device,
            is_coalesced=self.is_coalesced,
        )
        return coo


def is_sparse(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout != torch.strided


def members_of(tensor: Tensor) -> tuple[Tensor, ...]:
    """The tensors of its indices, and last that of its values."""
    if tensor.is_sparse:
        return aten._indices.default(tensor), aten._values.default(tensor)
    if tensor.layout in BY_ROWS:
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def from_members(layout: torch.layout, shape: Sequence[int], *members: Tensor) -> Tensor:
    """A tensor of a compressed layout."""
    values = members[-1]
    tensor: Tensor = aten._sparse_compressed_tensor_unsafe.default(
        *members, shape, dtype=values.dtype, layout=layout, device=values.device
    )
    return tensor


def with_values(pattern: Tensor, values: Tensor) -> Tensor:
    """A tensor with a copy of the pattern's indices, and values in the order of `entries_of`."""
    *indices, old = members_of(pattern)
    indices = [index.clone(memory_format=torch.contiguous_format) for index in indices]
    if pattern.is_sparse:
        return Entries(indices[0], values, pattern.shape, pattern.is_coalesced()).as_coo()
    return from_members(pattern.layout, pattern.shape, *indices, values.reshape(old.shape))


def unflatten(positions: Tensor, sizes: Sequence[int]) -> Tensor:
    """The inverse of `primitives.flatten`."""
    if not sizes or not positions.numel():
        return positions.new_empty(len(sizes), len(positions))
    indices = []
    for size in reversed(sizes[1:]):
        indices.append(positions % size)
        positions = positions // size
    return torch.stack([positions, *reversed(indices)])


def decompressed(starts: Tensor, plain: Tensor, is_by_rows: bool) -> Tensor:
    """COO indices from those of a compressed layout. Batch dimensions come first."""
    *batch, length = plain.shape
    count = math.prod(batch)
    lines = primitives.decompress(starts.reshape(count, starts.size(-1)), length).flatten()
    pair = [lines, plain.flatten().long()]
    indices = torch.stack(pair if is_by_rows else pair[::-1])
    if not batch:
        return indices
    matrices = torch.arange(count * length, device=plain.device) // max(length, 1)
    return torch.cat([unflatten(matrices, batch), indices])


def entries_of(tensor: Tensor) -> Entries:
    """Each element of a block is an entry. The result may share memory with the tensor."""
    if tensor.is_sparse:
        indices, values = members_of(tensor)
        return Entries(indices, values, tensor.shape, tensor.is_coalesced())
    starts, plain, values = members_of(tensor)
    indices = decompressed(starts, plain, tensor.layout in BY_ROWS)
    values = values.flatten(0, plain.dim() - 1)
    if tensor.layout in BLOCKED:
        height, width = values.shape[1:3]
        indices = indices[:, :, None, None].repeat(1, 1, height, width)
        indices[-2].mul_(height).add_(torch.arange(height, device=values.device).unsqueeze(1))
        indices[-1].mul_(width).add_(torch.arange(width, device=values.device))
        indices, values = indices.flatten(1), values.flatten(0, 2)
    return Entries(indices, values, tensor.shape)


def compressed_like(model: Tensor, entries: Entries) -> Tensor:
    """A matrix with the layout and the dtype of indices of `model`, which is CSR or CSC."""
    *indices, values = members_of(entries.as_coo().to_sparse(layout=model.layout))
    dtype = members_of(model)[0].dtype
    return from_members(model.layout, entries.shape, *(x.to(dtype) for x in indices), values)


def by_entry(vector: Tensor, values: Tensor) -> Tensor:
    """Repeats each item of the vector over the dense dimensions of the values."""
    return vector.view(len(vector), *[1] * (values.dim() - 1)).expand(-1, *values.shape[1:])


def add_at(table: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    if table.dtype == torch.bool:  # index_add_ is not a program for bools.
        return table.scatter_add_(0, by_entry(positions, values), values)
    return table.index_add_(0, positions, values)


def sums_by(groups: Tensor, count: int, values: Tensor) -> Tensor:
    """The sum of the values in each of `count` groups. A lone -0.0 keeps its sign."""
    wide = primitives.widened(values)
    zero = -0j if values.is_complex() else -0.0
    return add_at(wide.new_full((count, *values.shape[1:]), zero), groups, wide).to(values.dtype)


def coalesced(entries: Entries) -> Entries:
    if entries.is_coalesced or not len(entries.values):
        return entries._replace(is_coalesced=True)
    positions, groups = torch.unique(entries.positions(), return_inverse=True)
    indices = unflatten(positions, entries.sparse_shape)
    return Entries(indices, sums_by(groups, len(positions), entries.values), entries.shape, True)


def joined(first: Entries, second: Entries) -> Entries:
    """Their sum, with the entries of both."""
    indices = torch.cat([first.indices, second.indices], 1)
    return Entries(indices, torch.cat([first.values, second.values]), first.shape)


def find(ordered: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted position is among the ordered ones, which are not empty, and whether."""
    places = torch.searchsorted(ordered, wanted).clamp_max_(len(ordered) - 1)
    return places, ordered.index_select(0, places) == wanted


def matches(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """All pairs of a place in `keys` and a place in `wanted` that hold the same number."""
    ordered, order = keys.sort(stable=True)
    ends = torch.searchsorted(ordered, wanted, right=True)
    counts = ends - torch.searchsorted(ordered, wanted)
    which = torch.repeat_interleave(counts)
    shifts = (ends - counts.cumsum(0)).index_select(0, which)
    return order.index_select(0, torch.arange(len(which), device=keys.device) + shifts), which


def values_at(tensor: Tensor, pattern: Entries) -> Tensor:
    """The values of a tensor at the pattern's indices. A sparse one has the same sparse_dim."""
    positions = pattern.positions()
    dense_shape = tensor.shape[len(pattern.indices) :]
    if is_sparse(tensor):
        entries = coalesced(entries_of(tensor))
        if not len(entries.values):
            return entries.values.new_zeros(len(positions), *dense_shape)
        places, is_found = find(entries.positions(), positions)
        values = entries.values.index_select(0, places)
        return values.masked_fill_(by_entry(~is_found, values), 0)
    if tensor.is_contiguous() or len(pattern.indices) < 2:
        rows = tensor.reshape(math.prod(pattern.sparse_shape), *dense_shape)
        return rows.index_select(0, positions)
    return tensor[tuple(pattern.indices)].contiguous()  # An expanded tensor must not be copied.


def scaled(values: Tensor, factor: Any) -> Tensor:
    """As in PyTorch's kernels, the factor takes the dtype of the values."""
    if factor == 1:
        return values
    return values.mul(number_like(values, factor))


def number_like(tensor: Tensor, number: Any) -> Any:
    if tensor.is_floating_point() or tensor.is_complex():
        return number
    return bool(number) if tensor.dtype == torch.bool else int(number)


def assign(out: Tensor, result: Tensor) -> Tensor:
    """Writes a result that shares no memory with `out`, and has its layout."""
    if out.layout == torch.strided:
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
    if not out.is_sparse:
        out.resize_as_sparse_(result)
    elif (out.shape, out.sparse_dim()) != (result.shape, result.sparse_dim()):
        out.sparse_resize_and_clear_(result.shape, result.sparse_dim(), result.dense_dim())
    return out.copy_(result)
