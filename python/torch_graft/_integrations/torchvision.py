"""torchvision: programs and autocast for its ops.

The autocast is retired once torchvision registers its kernels for AutocastPrivateUse1 too.
"""

from collections.abc import Callable
from typing import Any

import torch

from torch_graft import _torch
from torch_graft._compat import autocast
from torch_graft._integrations.changes import Changes
from torch_graft._startup import activation

KEY = "AutocastPrivateUse1"
OPS = ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")


def extend_ops(_: Any, changes: Changes) -> None:
    if activation.active:
        activation.active.backend.add_programs()
    _add_autocast(changes)


def _add_autocast(changes: Changes) -> None:
    """As on CUDA, the ops run in float32, and give their result in the dtype of their input."""
    for name in OPS:
        op = getattr(torch.ops.torchvision, name).default
        if not _torch.has_kernel_for_key(op.name(), KEY):
            library = _torch.dispatch_library("IMPL", "torchvision", "")
            library.impl(name, KEY, _kernel(op, changes.device))
            changes.record(library.reset)


def _kernel(op: Any, device: str) -> Callable[..., Any]:
    in_float32 = autocast.casting(op, device, torch.float32)

    def kernel(first: torch.Tensor, *others: Any) -> Any:
        def narrow(result: torch.Tensor) -> torch.Tensor:
            return result.to(first.dtype) if result.is_floating_point() else result

        return _torch.tree_map_only(torch.Tensor, narrow, in_float32(first, *others))

    return kernel
