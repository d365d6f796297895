"""The only changes that Graft makes to PyTorch's Python code, for what has no hook."""

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage
from torch.utils.dlpack import DLDeviceType

import torch_graft


def apply(name: str, plugin_path: str) -> None:
    _patch_dlpack_device(name)
    setattr(torch.nn.Module, name, _MethodUnlessChild(name, getattr(torch.nn.Module, name)))
    ForkingPickler.register(torch.UntypedStorage, functools.partial(_reduce, name, plugin_path))


class _MethodUnlessChild:
    """Module.<name>, which must not hide a layer of that name: many models have a `self.sim`."""

    def __init__(self, name: str, method: Any) -> None:
        self.name, self.method = name, method

    def __get__(self, module: torch.nn.Module | None, owner: type | None = None) -> Any:
        if module is not None and self.name in vars(module).get("_modules", ()):
            return vars(module)["_modules"][self.name]
        return self.method.__get__(module, owner)


def _patch_dlpack_device(name: str) -> None:
    """PyTorch's knows the device only under a name that it never has."""
    original = torch.Tensor.__dlpack_device__

    @functools.wraps(original)
    def dlpack_device(self: torch.Tensor) -> Any:
        if self.device.type != name:
            return original(self)
        return DLDeviceType.kDLExtDev, self.device.index

    torch.Tensor.__dlpack_device__ = dlpack_device  # type: ignore[method-assign]


def _reduce(name: str, plugin_path: str, storage: torch.UntypedStorage) -> Any:
    """Processes cannot share a device's memory, so the receiver gets a copy."""
    if storage.device.type != name:
        return reduce_storage(storage)
    return _rebuild, (plugin_path, storage.device.index, storage.cpu())


def _rebuild(plugin_path: str, index: int, contents: torch.UntypedStorage) -> torch.UntypedStorage:
    device = torch.device(torch_graft.use(plugin_path), index)
    storage = torch.UntypedStorage(contents.nbytes(), device=device)
    storage.copy_(contents)
    return storage
