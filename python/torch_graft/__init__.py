"""Graft turns a small plugin, in C or Python, into a device of stock PyTorch.

PyTorch loads this package by itself, so most programs never import it: they set GRAFT_DEVICE, or
install a vendor's plugin. Importing it loads neither PyTorch nor any plugin.
"""

import importlib
import os
from typing import TYPE_CHECKING

from torch_graft._errors import DeviceLostError, GraftError

if TYPE_CHECKING:
    from torch_graft import modes, plugins
    from torch_graft._distributed.spawn import spawn
    from torch_graft._pydevice.device import AsyncDevice, Device
    from torch_graft._pydevice.kernel import kernel
    from torch_graft._rules.addons import load_addon
    from torch_graft._rules.chain import call_next
    from torch_graft._rules.explaining import explain
    from torch_graft._rules.registering import register_rule
    from torch_graft._runtime import Operand

__all__ = [
    "AsyncDevice",
    "Device",
    "DeviceLostError",
    "GraftError",
    "Operand",
    "call_next",
    "explain",
    "kernel",
    "load_addon",
    "modes",
    "plugins",
    "register_rule",
    "spawn",
    "use",
]

# Imported at their first use, since every `import torch` imports this package.
_HOMES = {
    "AsyncDevice": "_pydevice.device",
    "Device": "_pydevice.device",
    "Operand": "_runtime",
    "call_next": "_rules.chain",
    "explain": "_rules.explaining",
    "kernel": "_pydevice.kernel",
    "load_addon": "_rules.addons",
    "register_rule": "_rules.registering",
    "spawn": "_distributed.spawn",
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name in ("modes", "plugins"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def use(plugin: "str | os.PathLike[str] | Device | type[Device]") -> str:
    """Make a plugin PyTorch's accelerator, and return its device type.

    `plugin` is a name, the path of a library or a Python file, or a Device or its class.

    A process can have one such device. Choose it before the first backward pass; choosing the same
    one again does nothing. Raises GraftError, and leaves PyTorch as it was, if it cannot be used.
    """
    from torch_graft._startup.activation import activate_by_hand

    return activate_by_hand(plugin)
