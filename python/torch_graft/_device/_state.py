"""The active plugin, for the rest of the device module."""

import torch

from torch_graft._startup import activation

assert activation.active, "the device module is imported only when a plugin has been activated"
plugin = activation.active
NAME = plugin.name
backend = plugin.backend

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
    backend.start()
    if not 0 <= device < (count := backend.device_count()):
        raise RuntimeError(
            f"invalid device ordinal: there is no {NAME}:{device}, "
            f"as the plugin found {count} device{'s' * (count != 1)}"
        )
    return device
