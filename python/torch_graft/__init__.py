"""Graft turns a small C plugin into a device of stock PyTorch.

PyTorch loads this package by itself, so most programs never import it: they set GRAFT_DEVICE, or
install a vendor's plugin. Importing it loads neither PyTorch nor any plugin.
"""

import os

from torch_graft._errors import GraftError

__all__ = ["GraftError", "use"]


def use(name_or_path: str | os.PathLike[str]) -> str:
    """Make a plugin PyTorch's accelerator, and return its device type.

    A process can have one such device. Choose it before the first backward pass; choosing the same
    one again does nothing. Raises GraftError, and leaves PyTorch as it was, if it cannot be used.
    """
    from torch_graft._activation import activate_by_hand

    return activate_by_hand(name_or_path)
