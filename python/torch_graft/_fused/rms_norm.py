"""RMSNorm's backward op, which has no CPU kernel. The forward op has a composite kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor


def backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    rstd: Tensor,
    weight: Tensor | None,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    lead = input.dim() - len(normalized_shape)
    if grad_out.shape != input.shape or list(input.shape[lead:]) != list(normalized_shape):
        raise RuntimeError(
            f"a gradient and an input of sizes {list(grad_out.shape)} and {list(input.shape)} do "
            f"not fit normalized_shape={list(normalized_shape)}"
        )
    dtype = torch.promote_types(input.dtype, torch.float32)
    rstd = rstd.reshape([*input.shape[:lead], *[1] * len(normalized_shape)])
    grad, unit = grad_out.to(dtype), input.to(dtype) * rstd
    grad_input = grad_weight = None
    if output_mask[0]:
        weighted = grad if weight is None else grad * weight
        mean = (weighted * unit).mean(list(range(lead, input.dim())), keepdim=True)
        grad_input = ((weighted - unit * mean) * rstd).to(input.dtype)
    if output_mask[1] and weight is not None:
        grad_weight = (grad * unit).sum_to_size(weight.shape).to(weight.dtype)
    return grad_input, grad_weight
