"""Lets torch.fft take float16, which PyTorch refuses above the kernels unless the device is CUDA or
XPU. Such a call computes in float32, and rounds its result."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor

from torch_graft import _runtime, _torch

TRANSFORMS = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"


def _composite(name: str, overload: str, *args: Any, **keywords: Any) -> Any:
    op = getattr(getattr(torch.ops.aten, name), overload)
    return _torch.caller_by_key(op)(_torch.DispatchKey.CompositeImplicitAutograd, *args, **keywords)


def _transform(name: str, signal: Tensor, *args: Any, out: Tensor | None = None) -> Any:
    with _torch.DisableTorchFunction():
        if signal.dtype != torch.float16:
            if out is None:
                return _composite(name, "default", signal, *args)
            return _composite(name, "out", signal, *args, out=out)
        result = _composite(name, "default", signal.float(), *args)
        result = result.to(torch.complex32 if result.is_complex() else torch.float16)
        # cat checks and resizes `out` as any op does.
        return result if out is None else torch.cat([result], out=out)


@functools.cache
def install() -> Any:
    """The cache keeps the kernels. The second key is for inference mode."""
    library = _torch.dispatch_library("IMPL", "aten", "", __file__, 0)
    keys = _torch.DispatchKey.AutogradPrivateUse1, _torch.DispatchKey.PrivateUse1
    for transform, dims in itertools.product(TRANSFORMS, ("", "2", "n")):
        name = f"fft_{transform}{dims}"
        kernel = _runtime.untraced(functools.partial(_transform, name))
        for form, key in itertools.product((name, f"{name}.out"), keys):
            library.impl(form, key, kernel, False)
    return library
