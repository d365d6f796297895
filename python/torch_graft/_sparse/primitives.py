"""The ops of the namespace graft_sparse, as they run where no formula takes the call.

Every index of a sparse tensor passes through one of them, or through a dense op that checks it,
before it addresses memory. These raise at once, and the formulas by a device-side assert.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_graft import _runtime, _torch
from torch_graft._sparse.table import computes

MAX_PRODUCTS = 2**22  # That are in memory at one time.

_library = _torch.dispatch_library("IMPL", "graft_sparse", "", __file__, 0)


def flatten(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """The row-major position of each column of `indices`, in a tensor of those sizes.

    If one index is out of range, the formula gives -1 for all, so that no later op writes anything.
    """
    if not indices.numel():
        return indices.new_zeros(indices.size(1), dtype=torch.int64)
    positions: Tensor = torch.ops.graft_sparse.flatten.default(indices, sizes)
    return positions


@computes("graft_sparse::flatten")
def _flatten_for_pytorch(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """The bridge calls it for PyTorch's own kernels, whose first index may run through a batch."""
    return flatten(indices, [2**62 // max(math.prod(sizes[1:]), 1), *sizes[1:]])


def decompress(starts: Tensor, length: int) -> Tensor:
    """The row of each of `length` entries. Each row of `starts` is a matrix's `crow_indices`."""
    if not length or not len(starts):
        return starts.new_empty(len(starts), length, dtype=torch.int64)
    rows: Tensor = torch.ops.graft_sparse.decompress.default(starts, length)
    return rows


def addmm(
    term: Tensor, at: Sequence[Tensor], values: Tensor, dense: Tensor, beta: Any, alpha: Any
) -> Tensor:
    """beta * term + alpha * sparse @ dense, where `at` has the rows and columns of the values."""
    if not values.numel() or not term.numel():
        return _start(term, beta).to(term.dtype)
    result: Tensor = torch.ops.graft_sparse.addmm.default(term, *at, values, dense, beta, alpha)
    return result


def sampled_products(left: Tensor, right: Tensor, at: Sequence[Tensor]) -> Tensor:
    """Those elements of left @ right.T whose rows and columns are in `at`."""
    if not at[0].numel() or not left.size(1):
        return left.new_zeros(at[0].shape)
    result: Tensor = torch.ops.graft_sparse.sampled_products.default(left, right, *at)
    return result


def widened(tensor: Tensor) -> Tensor:
    is_float = tensor.is_floating_point() or tensor.is_complex()
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)) if is_float else tensor


def _flatten(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    least, most = torch.stack(torch.aminmax(indices, dim=1)).tolist()
    for dim, (low, high, size) in enumerate(zip(least, most, sizes, strict=True)):
        if low < 0 or high >= size:
            raise RuntimeError(
                f"an index of a sparse tensor is out of range: {low if low < 0 else high} "
                f"in dimension {dim}, of size {size}"
            )
    positions = indices[0].to(torch.int64, copy=True)
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        positions.mul_(size).add_(index)
    return positions


def _decompress(starts: Tensor, length: int) -> Tensor:
    counts = starts.diff().long()
    if ((counts < 0).any() | (starts[:, 0] != 0).any() | (starts[:, -1] != length).any()).item():
        raise RuntimeError(
            "the compressed indices of a sparse tensor do not rise from 0 to its number of entries"
        )
    rows = torch.repeat_interleave(counts.flatten(), output_size=len(starts) * length)
    return rows.view(-1, length) % counts.size(1)


def _start(term: Tensor, beta: Any) -> Tensor:
    """Where beta is 0, a NaN in the term is ignored."""
    start = widened(term.new_zeros(term.shape))
    return start if beta == 0 else start.add_(term, alpha=beta)


def _batches(width: int, *vectors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    length = math.ceil(MAX_PRODUCTS / width)
    return zip(*(vector.split(length) for vector in vectors), strict=True)


def _addmm(
    term: Tensor,
    rows: Tensor,
    columns: Tensor,
    values: Tensor,
    dense: Tensor,
    beta: Any,
    alpha: Any,
) -> Tensor:
    _flatten(torch.stack([rows, columns]), [len(term), len(dense)])
    total = _start(term, beta)
    for row, column, value in _batches(term.size(1), rows, columns, widened(values) * alpha):
        total.index_add_(0, row, dense.index_select(0, column) * value.unsqueeze(1))
    return total.to(term.dtype)


def _sampled_products(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    _flatten(torch.stack([rows, columns]), [len(left), len(right)])
    sums = [
        (widened(left.index_select(0, row)) * right.index_select(0, column)).sum(1)
        for row, column in _batches(left.size(1), rows, columns)
    ]
    return torch.cat(sums).to(left.dtype)


for _kernel in (_flatten, _decompress, _addmm, _sampled_products):
    _library.impl(
        _kernel.__name__[1:],
        _torch.DispatchKey.CompositeExplicitAutograd,
        _runtime.untraced(_kernel),
        False,
    )
