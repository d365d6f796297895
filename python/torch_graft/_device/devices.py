"""Choosing and describing devices."""

from typing import NamedTuple

import torch

from torch_graft._device._state import NAME, DeviceLike, backend, index_of, plugin


class DeviceProperties(NamedTuple):
    name: str
    total_memory: int
    is_host_visible: bool


def device_count() -> int:
    return plugin.device_count()


def is_available() -> bool:
    """It does not start a plugin that probes late, whose first use raises if there is no device."""
    return not backend.is_probed() or device_count() > 0


def is_initialized() -> bool:
    return backend.is_probed() and any(backend.is_open(index) for index in range(device_count()))


def init() -> None:
    """Open the current device now, and not at its first use."""
    backend.describe_device(current_device())


def current_device() -> int:
    return torch.accelerator.current_device_index()


def set_device(device: DeviceLike) -> None:
    """A negative index does nothing."""
    if not (isinstance(device, int) and device < 0):
        torch.accelerator.set_device_index(index_of(device))


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous = current_device()
    set_device(index)
    return previous


class device:
    """A context in which a device is the current one. None or a negative index changes nothing."""

    def __init__(self, device: DeviceLike) -> None:
        is_ignored = device is None or (isinstance(device, int) and device < 0)
        self.idx = -1 if is_ignored else index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _exchange_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        _exchange_device(self.prev_idx)


class device_of(device):
    """A context in which the device of a tensor or storage is current, if it is one of ours."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == NAME else None)


def synchronize(device: DeviceLike = None) -> None:
    torch.accelerator.synchronize(index_of(device))


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    index = index_of(device)
    description, is_host_visible = backend.describe_device(index)
    _, total_memory = torch.accelerator.get_memory_info(index)
    return DeviceProperties(description, total_memory, is_host_visible)


def get_device_name(device: DeviceLike = None) -> str:
    return backend.describe_device(index_of(device))[0]


def get_device_capability(device: DeviceLike = None) -> dict[str, object]:
    """As torch.accelerator's: the key 'supported_dtypes' holds a set."""
    return torch.accelerator.get_device_capability(index_of(device))


def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    """Whether the plugin copies between the two itself. Other copies go through the host."""
    return index_of(device) != index_of(peer_device) and backend.has_peer_copy()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return torch.bfloat16 in torch.accelerator.get_device_capability()["supported_dtypes"]


def get_amp_supported_dtype() -> list[torch.dtype]:
    # Libraries enter disabled autocast blocks all the time, so this opens no device. On one that
    # lacks the dtype, the first cast raises.
    return [torch.float16, torch.bfloat16]
