"""Kernels that a program registers for CUDA with torch.library, which then serve the device too."""

import functools
import sys
from types import FrameType
from typing import Any

import torch
from torch.library import Library

from torch_graft import _requests, _torch
from torch_graft._compat import autocast
from torch_graft._redirect.mode import Function, Translation
from torch_graft._redirect.patcher import Patcher
from torch_graft._redirect.target import Target
from torch_graft._startup import activation

_REGISTRARS = ("torch.library", f"{_torch.LIBRARY_PACKAGE}.", "torch_graft._redirect.")


class _Copy:
    """A CUDA kernel, registered for the device too. It lives as long as the original."""

    def __init__(self, op: str, key: str, kernel: Function, with_keyset: bool) -> None:
        self._library = _torch.dispatch_library("IMPL", op.partition("::")[0], "")
        self._library.impl(op, key, kernel, with_keyset)

    def destroy(self) -> None:
        self._library.reset()


def install(patcher: Patcher, target: Target, mode: Translation) -> None:
    if target.name == "cpu":  # It has kernels of its own.
        return
    device_key = _torch.dispatch_key_for_device(target.name)
    copies: dict[tuple[str, str], _Copy] = {}
    register = Library.impl

    def drop(op: str, key: str) -> None:
        if earlier := copies.pop((op, key), None):
            earlier.destroy()

    def add(library: Library, op: str, key: str, kernel: Function, with_keyset: bool) -> None:
        """A kernel that was written for the device outranks one for CUDA."""
        drop(op, key)
        if not (_torch.has_kernel(op) and _torch.has_kernel_for_key(op, key)):
            copies[op, key] = _Copy(op, key, kernel, with_keyset)
            patcher.callback(copies[op, key].destroy)
            _torch.handles_of_library(library).append(copies[op, key])
            if activation.active:  # Its rules and captures have to come before the kernel.
                _requests.send("expose_new_kernels", op)

    @functools.wraps(register)
    def impl(self: Library, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        op, key = _full_name(self, op_name), dispatch_key or self.dispatch_key
        drop(op, key)
        register(self, op_name, fn, dispatch_key, **options)
        is_copied = key == "CUDA" and fn is not torch.library.fallthrough_kernel
        if is_copied and _is_outsider_registering(target):
            add(self, op, device_key, mode.around(fn), options.get("with_keyset", False))

    patcher.replace(Library, "impl", impl)
    _copy_autocast_rules(patcher, target)


def _copy_autocast_rules(patcher: Patcher, target: Target) -> None:
    """CUDA's kernel for such a rule cannot be reused, as it casts only CUDA's tensors."""
    key = "Autocast" + _torch.dispatch_key_for_device(target.name)

    def extend(owner: Any) -> None:
        register = owner.register_autocast

        @functools.wraps(register)
        def register_autocast(op: Any, device_type: str, cast_inputs: Any, **options: Any) -> Any:
            result = register(op, device_type, cast_inputs, **options)
            is_passed_on = owner is torch.library and isinstance(op, torch.library.CustomOpDef)
            if device_type == "cuda" and not is_passed_on:
                overload = _overload_of(op)
                if not _torch.has_kernel_for_key(overload.name(), key):
                    kernel = autocast.casting(overload, target.name, cast_inputs)
                    patcher.callback(_Copy(overload.name(), key, kernel, False).destroy)
            return result

        patcher.replace(owner, "register_autocast", register_autocast)

    extend(torch.library)
    extend(torch.library.CustomOpDef)


def _overload_of(op: Any) -> Any:
    if isinstance(op, torch.library.CustomOpDef):
        return _torch.overload_of_custom_op(op)
    if not isinstance(op, str):
        return op
    namespace, _, name = op.partition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def _full_name(library: Library, op: Any) -> str:
    name = op.name() if isinstance(op, _torch.OpOverload) else str(op)
    return name if "::" in name else f"{library.ns}::{name}"


def _is_outsider_registering(target: Target) -> bool:
    """PyTorch's own kernels for CUDA are written in Triton and the like."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_REGISTRARS):
        frame = frame.f_back
    return frame is not None and target.is_outsider(frame.f_globals.get("__name__"))
