"""Patches torch.nn layers that branch on the device type, and would give ours other results."""

import functools
import types
from typing import Any

import torch
from torch import Tensor

from torch_graft import _torch


def accumulate_as_the_cpu_does(name: str) -> None:
    """Chunked linear_cross_entropy accumulates in 16 bits on a device that it does not know."""
    options = getattr(torch.nn, "LinearCrossEntropyOptions", None)
    original = getattr(options, _torch.RESOLVE_OPTIONS, None)
    if original is None:  # Older PyTorch has no such loss.
        return

    def as_cpu(value: Any) -> Any:
        is_ours = isinstance(value, torch.device) and value.type == name
        return torch.device("cpu") if is_ours else value

    @functools.wraps(original)
    def resolve(*args: Any, **keywords: Any) -> Any:
        return original(*map(as_cpu, args), **{key: as_cpu(keywords[key]) for key in keywords})

    setattr(options, _torch.RESOLVE_OPTIONS, resolve)


def zero_padding_as_the_cpu_does(name: str) -> None:
    """In inference, nn.TransformerEncoder drops the padding by way of nested tensors, which the
    device lacks. So it runs dense, and the padded positions are zeroed afterwards."""
    original, would_nest, run_dense = torch.nn.TransformerEncoder.forward, _would_nest, _run_dense

    def forward(
        self: Any,
        src: Any,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: Any = None,
    ) -> Any:
        if src.device.type == name and would_nest(self, src, mask, src_key_padding_mask):
            return run_dense(original, self, src, src_key_padding_mask, is_causal)
        return original(self, src, mask, src_key_padding_mask, is_causal)

    # TorchScript compiles the wrapped function's source, but looks in the wrapper's globals.
    wrapper = types.FunctionType(
        forward.__code__, original.__globals__, None, forward.__defaults__, forward.__closure__
    )
    torch.nn.TransformerEncoder.forward = functools.wraps(original)(wrapper)  # type: ignore[method-assign]


def _would_nest(encoder: Any, src: Tensor, mask: Tensor | None, padding: Tensor | None) -> bool:
    """Whether PyTorch would use nested tensors, leaving out its test of the padding's values."""
    if padding is None or mask is not None or not getattr(encoder, "use_nested_tensor", False):
        return False
    first = encoder.layers[0]
    tensors = (src, *first.parameters())
    return (
        torch.backends.mha.get_fastpath_enabled()
        and not first.training
        and src.dim() == 3
        and not (getattr(encoder, "mask_check", True) and torch.compiler.is_compiling())
        and not torch.is_autocast_enabled()
        and not torch.overrides.has_torch_function(tensors)
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
    )


def _run_dense(forward: Any, encoder: Any, src: Tensor, padding: Tensor, is_causal: Any) -> Any:
    layers_alone = types.SimpleNamespace(layers=encoder.layers, norm=None, use_nested_tensor=False)
    output = forward(layers_alone, src, None, padding, is_causal)
    is_padded = padding != 0
    if getattr(encoder, "mask_check", True):  # Then all padding has to be at the ends of the rows.
        is_padded = is_padded & (is_padded[:, :-1] <= is_padded[:, 1:]).all()
    output = output.masked_fill(is_padded.unsqueeze(-1), 0)
    return output if encoder.norm is None else encoder.norm(output)
