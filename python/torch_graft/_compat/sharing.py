"""Sends a device's storages through multiprocessing. The processes then share them, as on CUDA."""

import functools
import io
import os
import pickle
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

import torch_graft
from torch_graft import _requests, _torch

MARK = "_graft_was_shared"


def register(name: str, plugin_path: str) -> None:
    ForkingPickler.register(torch.UntypedStorage, functools.partial(_reduce, name, plugin_path))
    original = torch.UntypedStorage.share_memory_

    @functools.wraps(original)
    def share_memory(storage: torch.UntypedStorage, *args: Any, **keywords: Any) -> Any:
        setattr(storage, MARK, True)
        return original(storage, *args, **keywords)

    torch.UntypedStorage.share_memory_ = share_memory  # type: ignore[method-assign]


def dumps(value: object) -> bytes:
    """Pickles for one child process, which gets copies unless `share_memory_` was called."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_dense = (
            type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
        )
        storage = value.untyped_storage() if is_dense else value
        if isinstance(storage, torch.UntypedStorage) and hasattr(storage, MARK):
            return pickle.loads, (bytes(ForkingPickler.dumps(value)),)
        return NotImplemented


def _reduce(name: str, plugin_path: str, storage: torch.UntypedStorage) -> Any:
    if storage.device.type != name:
        return reduce_storage(storage)
    if not storage.nbytes():
        return _allocate, (plugin_path, storage.device.index, 0)
    # A storage may be a slice of another, and all of that is shared.
    file, whole_bytes, first = torch.ops.graft.invite_process(storage)
    _expose_kernels()
    if child := get_spawning_popen():  # It inherits the file only after the pickling has ended.
        weakref.finalize(child, lambda _: None, storage)
    part = slice(first, first + storage.nbytes())
    return _rebuild, (plugin_path, storage.device.index, whole_bytes, part, DupFd(file))


@functools.cache
def _expose_kernels() -> None:
    """Another library's kernel may use a shared tensor through its pointer."""
    _requests.send("expose_new_kernels", "")
    original = _torch.OpOverloadPacket.__init__

    # C++ may define an op at any time, and this is when Python first looks it up.
    @functools.wraps(original)
    def first_lookup(packet: Any, name: str, *args: Any, **keywords: Any) -> None:
        original(packet, name, *args, **keywords)
        for overload in [] if name.startswith("aten::") else packet.overloads():
            _requests.send("expose_new_kernels", f"{name}.{overload}".removesuffix(".default"))

    _torch.OpOverloadPacket.__init__ = first_lookup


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
    _expose_kernels()
    return whole if part == slice(0, whole_bytes) else whole[part]
