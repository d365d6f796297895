"""Sends a device's storages through multiprocessing. The processes then share them, as on CUDA."""

import functools
import os
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

import torch_graft


def register(name: str, plugin_path: str) -> None:
    ForkingPickler.register(torch.UntypedStorage, functools.partial(_reduce, name, plugin_path))


def _reduce(name: str, plugin_path: str, storage: torch.UntypedStorage) -> Any:
    if storage.device.type != name:
        return reduce_storage(storage)
    if not storage.nbytes():
        return _allocate, (plugin_path, storage.device.index, 0)
    # A storage may be a slice of another, and all of that is shared.
    file, whole_bytes, first = torch.ops.graft.invite_process(storage)
    part = slice(first, first + storage.nbytes())
    return _rebuild, (plugin_path, storage.device.index, whole_bytes, part, DupFd(file))


def _allocate(plugin_path: str, index: int, size_bytes: int) -> torch.UntypedStorage:
    device = torch.device(torch_graft.use(plugin_path), index)
    return torch.UntypedStorage(size_bytes, device=device)


def _rebuild(plugin_path: str, index: int, whole_bytes: int, part: slice, handle: Any) -> Any:
    file = handle.detach()
    try:
        whole = _allocate(plugin_path, index, whole_bytes)
        torch.ops.graft.join_process(whole, file)
    finally:
        os.close(file)
    return whole if part == slice(0, whole_bytes) else whole[part]
