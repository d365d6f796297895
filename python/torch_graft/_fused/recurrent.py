"""Autograd for a whole LSTM, GRU or RNN, on a device that has a kernel for it.

PyTorch has neither a derivative nor a backward op for these. So forward calls the kernel and saves
only its inputs, and backward runs PyTorch's decomposition on those and differentiates that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torch_graft import _torch

Layer = Callable[..., tuple[Tensor, ...]]  # Of the input, the states and the parameters.


def run(name: str, input: Tensor, hx: Any, params: Sequence[Tensor], *options: Any) -> Any:
    op = getattr(torch.ops.aten, name).input
    states = list(hx) if name == "lstm" else [hx]
    tensors = [input, *states, *params]

    def arguments(first: Tensor, *rest: Tensor) -> tuple[Any, ...]:
        state = list(rest[: len(states)]) if name == "lstm" else rest[0]
        return first, state, list(rest[len(states) :]), *options

    def whole(*given: Tensor) -> Any:
        with _torch.BelowAutograd():
            return op(*arguments(*given))

    def decomposed(*given: Tensor) -> Any:
        if type(given[0]) is not Tensor:  # The tracer's own decomposition takes symbolic sizes.
            return op.decompose(*arguments(*given))
        key = _torch.DispatchKey.CompositeImplicitAutograd
        return _torch.caller_by_key(op)(key, *arguments(*given))

    _, layer_count, dropout, is_training, *_ = options
    trains = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    # Neither backward nor a checkpoint's second run could repeat the kernel's dropout.
    if (is_training and dropout and layer_count > 1) or _are_transformed(tensors):
        return decomposed(*tensors)
    device = input.device.type
    if torch.is_autocast_enabled(device):  # As for cuDNN's layers.
        low = torch.get_autocast_dtype(device)
        tensors = [each if each.dtype == torch.float64 else each.to(low) for each in tensors]
    with torch.autocast(device, enabled=False):
        return _Recomputed.apply(whole, decomposed, *tensors) if trains else whole(*tensors)


def _are_transformed(tensors: Sequence[Tensor]) -> bool:
    return _torch.are_transforms_active() or any(
        forward_ad.unpack_dual(each).tangent is not None for each in tensors
    )


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: Layer, decomposed: Layer, *tensors: Tensor) -> Any:
        ctx.decomposed = decomposed
        ctx.save_for_backward(*tensors)
        # A composite kernel may return views, which a function's caller may not write to.
        return tuple(each.detach() for each in whole(*tensors))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        is_needed = ctx.needs_input_grad[2:]
        with torch.enable_grad(), torch.autocast(grads[0].device.type, enabled=False):
            # Views keep the gradients apart if one input was computed from another.
            tensors = [each.view_as(each) for each in ctx.saved_tensors]
            results = ctx.decomposed(*tensors)
        wanted = [each for each, needs in zip(tensors, is_needed, strict=True) if needs]
        pairs = [pair for pair in zip(results, grads, strict=True) if pair[0].requires_grad]
        outputs, given = zip(*pairs, strict=True)
        found = iter(
            torch.autograd.grad(outputs, wanted, given, create_graph=torch.is_grad_enabled())
        )
        return None, None, *(next(found) if needs else None for needs in is_needed)
