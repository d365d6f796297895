"""Where PyTorch chooses an algorithm by the device's name, makes both sides take the same one."""

import dataclasses
from typing import Any

import torch


def pin_precision(kwargs: dict[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    """linear_cross_entropy accumulates 16-bit floats in float32 only on devices that it knows."""
    if dtype.itemsize != 2 or getattr(kwargs.get("options"), "acc_policy", None) != "auto":
        return kwargs
    precision: dict[str, Any] = {"acc_policy": "accurate", "acc_dtype": torch.float32}
    return {**kwargs, "options": dataclasses.replace(kwargs["options"], **precision)}


def keep_dense(module: torch.nn.Module) -> None:
    """On the CPU an encoder may go through nested tensors, which gives zeros for padding."""
    for part in module.modules():
        if isinstance(part, torch.nn.TransformerEncoder):
            part.use_nested_tensor = False
