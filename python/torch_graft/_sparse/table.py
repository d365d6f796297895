"""The table of the sparse ops that are written in dense ones.

As any kernel in Python, a function is not passed trailing arguments that are at their defaults. It
returns NotImplemented, before it writes anything, for a call that it does not cover and for one
that the CPU refuses. Such a call falls back, so the error is PyTorch's.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch_graft import _ops, _torch

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}


def computes(*names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        KERNELS.update({name if "::" in name else f"aten::{name}": function for name in names})
        return function

    return add


def cpu_kernel(name: str, key: str) -> Callable[..., Any]:
    """For those calls of an op in which the CPU's kernel only calls other ops."""
    call, found = _torch.caller_by_key(_ops.find(f"aten::{name}")), getattr(_torch.DispatchKey, key)
    return lambda *args, **keywords: call(found, *args, **keywords)
