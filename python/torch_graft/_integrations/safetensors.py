"""safetensors, which takes a device's index but not its name. PEFT and Accelerate pass the name.

Retired once `safe_open` leaves names that it does not know to PyTorch.
"""

from typing import Any

import torch

from torch_graft._integrations.changes import Changes, require


def accept_device_name(safetensors: Any, changes: Changes) -> None:
    original = require(safetensors, "safe_open", "filename", "framework", "device")
    if _knows(safetensors, changes.device):
        return

    def as_index(device: object) -> object:
        if str(device).partition(":")[0] != changes.device:
            return device
        index = torch.device(str(device)).index
        return torch.accelerator.current_device_index() if index is None else index

    class Opener(type):
        """safe_open cannot be subclassed, but must stay a class for isinstance and types."""

        def __call__(cls, *args: Any, **keywords: Any) -> Any:
            if "device" in keywords:
                keywords["device"] = as_index(keywords["device"])
            return original(*args[:2], *map(as_index, args[2:3]), *args[3:], **keywords)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    members = {"__module__": safetensors.__name__, "__doc__": original.__doc__}
    changes.replace(safetensors, "safe_open", Opener("safe_open", (), members))


def _knows(safetensors: Any, device: str) -> bool:
    """Whether safetensors accepts the device, which it checks before it opens the file."""
    try:
        safetensors.safe_open("", "pt", device)
    except safetensors.SafetensorError:
        return False
    except OSError:
        pass
    return True
