"""The way of a call: a kernel of the table, or else the CPU's."""

from typing import Any

import torch

from torch_graft import _ops, _torch
from torch_graft._sparse import (  # noqa: F401  They fill the table.
    arithmetic,
    collectives,
    conversions,
    fallback,
    products,
    reductions,
)
from torch_graft._sparse.table import KERNELS, cpu_kernel

Arguments = tuple[Any, ...]


def run(op: _ops.Op, args: Arguments, keywords: dict[str, Any]) -> Any:
    with _torch.DisableTorchFunction():
        _check_devices(op, args, keywords)
        kernel = KERNELS.get(op.name())
        results = kernel(*args, **keywords) if kernel else NotImplemented
        return fallback.run(op, args, keywords) if results is NotImplemented else results


def run_dense(name: str, args: Arguments, keywords: dict[str, Any]) -> Any:
    """For the package's DECOMPOSITIONS. Most have a CPU kernel that serves any device."""
    first = next(arg for arg in args if isinstance(arg, torch.Tensor))
    kernel = conversions.ON_INDICES.get(name) or cpu_kernel(name, "CPU")
    with torch.accelerator.device_index(first.device.index):
        return kernel(*args, **keywords)


def _check_devices(op: _ops.Op, args: Arguments, keywords: dict[str, Any]) -> None:
    tensors = [arg for arg in (*args, *keywords.values()) if isinstance(arg, torch.Tensor)]
    devices = {x.device for x in tensors if x.dim() or not x.is_cpu or x.layout != torch.strided}
    if len(devices) > 1:
        first, second, *_ = sorted(map(str, devices))
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{first} and {second}! (when checking the arguments of {op.name()})"
        )
