"""Runs the CPU's kernel on copies of a call's tensors."""

from typing import Any

from torch import Tensor

from torch_graft import _ops, _torch
from torch_graft._device._state import backend
from torch_graft._sparse.entries import assign, entries_of, is_sparse, members_of


def run(op: _ops.Op, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    backend.note_sparse_fallback(f"sparse::{op.name().partition('::')[2]}")
    parameters = _torch.schema_of(op).arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | keywords
    tensors = {id(x): x for x in _torch.tree_leaves(given) if isinstance(x, Tensor)}
    device = next(x.device for x in tensors.values() if not x.is_cpu)
    copies = {key: x.cpu() for key, x in tensors.items()}

    written: dict[int, tuple[Tensor, ...]] = {}  # The members that each has before the call.
    for parameter in parameters:
        for tensor in _torch.tree_leaves(given.get(parameter.name)):
            if not isinstance(tensor, Tensor):
                continue
            copy = copies[id(tensor)]
            if is_sparse(copy) and not parameter.is_out:
                entries_of(copy).positions()  # The CPU's kernels trust their indices.
            if parameter.alias_info and parameter.alias_info.is_write:
                written[id(tensor)] = members_of(copy) if is_sparse(copy) else ()

    args, keywords = _torch.tree_map_only(Tensor, lambda x: copies[id(x)], (args, keywords))
    results = op(*args, **keywords)
    for key, before in written.items():
        _write_back(tensors[key], copies[key], before)
    originals = {id(copies[key]): tensors[key] for key in written}
    return _torch.tree_map_only(
        Tensor, lambda x: originals[id(x)] if id(x) in originals else x.to(device), results
    )


def _write_back(tensor: Tensor, copy: Tensor, before: tuple[Tensor, ...]) -> None:
    """Values that the kernel has changed in place change in place here, for their views to see."""
    if tensor.is_sparse and tensor.shape == copy.shape:
        members = list(zip(members_of(tensor), members_of(copy), before, strict=True))
        if all(new.is_set_to(old) and new.shape == ours.shape for ours, new, old in members):
            for ours, new, _ in members:
                ours.copy_(new)
            _ops.find("aten::_coalesced_")(tensor, copy.is_coalesced())
            return
    assign(tensor, copy.to(tensor.device))
