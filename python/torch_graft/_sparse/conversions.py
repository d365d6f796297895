"""From one layout to another."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_graft._sparse import primitives
from torch_graft._sparse.arithmetic import add_to_dense
from torch_graft._sparse.entries import (
    BLOCKED,
    aten,
    coalesced,
    decompressed,
    entries_of,
    from_members,
    members_of,
    unflatten,
)
from torch_graft._sparse.table import computes, cpu_kernel


@computes("_coalesce")
def _coalesce(tensor: Tensor) -> Tensor:
    entries = entries_of(tensor)
    if len(entries.values) < 2:
        return entries_of(tensor.clone())._replace(is_coalesced=True).as_coo()
    return coalesced(entries._replace(is_coalesced=False)).as_coo()


@computes("_to_dense")
def _to_dense(tensor: Tensor, dtype: Any = None, _masked_grad: bool | None = None) -> Any:
    if dtype is not None:
        return NotImplemented
    entries = entries_of(tensor)
    return add_to_dense(entries.values.new_zeros(tensor.shape), entries)


def _convert(name: str, tensor: Tensor, *args: Any, **keywords: Any) -> Any:
    key = "SparseCPU" if tensor.is_sparse else "SparseCsrCPU"
    return cpu_kernel(name, key)(tensor, *args, **keywords)


computes("_to_sparse.sparse_dim")(functools.partial(_convert, "_to_sparse.sparse_dim"))


@computes("_to_sparse")
def _to_layout(tensor: Tensor, **keywords: Any) -> Any:
    layout = keywords.get("layout")
    if layout in BLOCKED and tensor.layout not in BLOCKED:
        return _to_blocks(layout, tensor, keywords.get("blocksize"), keywords.get("dense_dim"))
    return _convert("_to_sparse", tensor, **keywords)


def _to_blocks(
    layout: torch.layout, tensor: Tensor, block: Sequence[int] | None, dense_dim: int | None = None
) -> Any:
    """PyTorch makes blocks only in a loop on the CPU."""
    is_by_rows = layout == torch.sparse_bsr
    if tensor.layout in BLOCKED:
        name = "_to_sparse_bsr" if is_by_rows else "_to_sparse_bsc"
        return _convert(name, tensor, block, dense_dim)
    if not block or dense_dim is not None or tensor.dim() - tensor.dense_dim() != 2:
        return NotImplemented
    height, width = block
    if min(block) < 1 or tensor.size(0) % height or tensor.size(1) % width:
        return NotImplemented
    (rows, columns), values, shape, _ = coalesced(entries_of(tensor))
    order = 1 if is_by_rows else -1
    grid = [shape[0] // height, shape[1] // width][::order]
    positions = primitives.flatten(torch.stack([rows // height, columns // width][::order]), grid)
    positions, blocks = torch.unique(positions, return_inverse=True)
    filled = values.new_zeros(len(positions), height, width, *values.shape[1:])
    filled.index_put_((blocks, rows % height, columns % width), values)
    lines, plain = unflatten(positions, grid).to(members_of(tensor)[0].dtype)
    starts = _compress(lines, grid[0], out_int32=lines.dtype == torch.int32)
    return from_members(layout, shape, starts, plain.clone(), filled)


computes("_to_sparse_bsr")(functools.partial(_to_blocks, torch.sparse_bsr))
computes("_to_sparse_bsc")(functools.partial(_to_blocks, torch.sparse_bsc))


# ---------------------------------------------------------------------------- Ops on indices


def _compress(rows: Tensor, size: int, *, out_int32: bool = False) -> Any:
    if rows.dim() > 1 or rows.is_floating_point():
        return NotImplemented
    checked = primitives.flatten(rows.reshape(1, rows.numel()), [size])
    return torch.searchsorted(
        checked, torch.arange(size + 1, device=rows.device), out_int32=out_int32
    )


def _decompress(
    starts: Tensor, plain: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Any:
    if not starts.dim() or starts.dim() != plain.dim() or starts.shape[:-1] != plain.shape[:-1]:
        return NotImplemented
    return decompressed(starts, plain, not transpose).to(torch.int32 if out_int32 else torch.int64)


def _validate(
    is_by_rows: bool, starts: Tensor, plain: Tensor, lines: int, width: int, length: int
) -> None:
    """Indices that are wrong go to the CPU's kernel, for its message."""
    if not starts.numel():
        return
    is_right = (starts[..., 0] == 0) & (starts[..., -1] == length) & (starts.diff() >= 0).all(-1)
    if length:
        places = torch.arange(length, device=plain.device).expand(plain.shape).contiguous()
        rows = torch.searchsorted(starts.long().contiguous(), places, right=True)
        is_in_order = ((rows * width + plain).diff() > 0).all(-1)
        is_right &= ((plain >= 0) & (plain < width)).all(-1) & is_in_order
    if not is_right.all().item():
        aten._validate_compressed_sparse_indices(
            is_by_rows, starts.cpu(), plain.cpu(), lines, width, length
        )


ON_INDICES: dict[str, Callable[..., Any]] = {
    "_convert_indices_from_coo_to_csr": _compress,
    "_convert_indices_from_csr_to_coo": _decompress,
    "_validate_compressed_sparse_indices": _validate,
}
