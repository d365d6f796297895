"""Autocast for the ops of other libraries, which know only the devices that PyTorch ships."""

from collections.abc import Callable
from typing import Any

import torch

from torch_graft import _torch


def casting(op: Callable[..., Any], device: str, dtype: torch.dtype) -> Callable[..., Any]:
    """A kernel that runs the op in `dtype`. As in PyTorch's own, float64 is left as it is."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(dtype) if is_eligible and tensor.device.type == device else tensor

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device, enabled=False):
            args, kwargs = _torch.tree_map_only(torch.Tensor, cast, (args, kwargs))
            return op(*args, **kwargs)

    return kernel
