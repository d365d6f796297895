"""Where PyTorch leaves a choice to the device, or makes it by name, takes it out of a test."""

import dataclasses
from typing import Any

import torch

# Beside their result, these give statistics whose dtype and size differ between the CPU and CUDA.
NORMALISATIONS = {
    *("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"),
    *("native_layer_norm", "native_group_norm"),
}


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


def settle(name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What must agree of an op's result. It is worked out on the CPU, and put back."""
    first = result[0] if name in ("topk", "sort", *NORMALISATIONS) else None
    if first is None or kwargs.get("stable"):
        return result
    if name in NORMALISATIONS:  # Backward shows whether the statistics are right.
        return first
    # Of equal values, any may be taken first, but none twice.
    dim = kwargs.get("dim", [*args[2 if name == "topk" else 1 :], -1][0])
    indices = torch.atleast_1d(result[1].cpu())
    chosen = torch.atleast_1d(args[0].cpu()).gather(dim, indices)
    repeats = indices.sort(dim).values.diff(dim=dim).eq(0).any()
    return first, chosen.to(first.device), bool(repeats), result[1].shape
