"""Keeps SyncBatchNorm's statistics in float32 where PyTorch's Python would make them 16 bits.

It gives the counts the dtype of the running mean, and float16 ends at 65,504. A rank with an empty
batch sends zeros of the input's dtype, while the others send float32.
"""

import functools
from typing import Any

import torch
from torch import Tensor


def widen_statistics(name: str) -> None:
    function = torch.nn.modules.batchnorm.sync_batch_norm
    original = function.forward

    @functools.wraps(original)
    def forward(
        context: Any, batch: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
    ) -> Any:
        if batch.device.type != name:
            return original(context, batch, weight, bias, mean, variance, *rest)
        given = batch if batch.numel() else _wide(batch)
        running = [_wide(mean), _wide(variance)]
        result = original(context, given, weight, bias, *running, *rest)
        for kept, updated in zip((mean, variance), running, strict=True):
            if kept is not updated:
                kept.copy_(updated)
        return result.to(batch.dtype)

    function.forward = staticmethod(forward)  # type: ignore[method-assign]


def _wide(tensor: Tensor | None) -> Tensor | None:
    return tensor.float() if tensor is not None and tensor.element_size() == 2 else tensor
