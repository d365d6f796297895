"""The active plugin, for the rest of the device module."""

import torch

from torch_graft import _activation

assert _activation.active, "the device module is imported only when a plugin has been activated"
NAME = _activation.active.name
backend = _activation.active.backend

DeviceLike = torch.device | str | int | None


def index_of(device: DeviceLike) -> int:
    """The index that a device argument means. None, and a device with no index, are the current."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != NAME:
            raise ValueError(f"Expected a {NAME} device, but got: {device}")
        device = device.index
    if device is None:
        return torch.accelerator.current_device_index()
    if not 0 <= device < backend.device_count():
        raise RuntimeError(
            f"invalid device ordinal: there is no {NAME}:{device}, "
            f"as the plugin found {backend.device_count()}"
        )
    return device
