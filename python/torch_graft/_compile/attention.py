"""Decompositions of the CPU's fused attention, for programs that call that op by its name.

PyTorch's own gives the weights in place of their logsumexp, and has no backward.
"""

import math
from typing import Any

import torch
from torch import Tensor


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if dropout_p or not _fit_together(query, key, value, attn_mask):
        return NotImplemented
    scores = _scores(query, key, is_causal, attn_mask, scale)
    top = scores.amax(-1, keepdim=True)
    top = top.masked_fill(top == -math.inf, 0)  # A row that is all hidden gives zeros.
    weights = (scores - top).exp()
    total = weights.sum(-1, keepdim=True)
    total = total.masked_fill(total == 0, 1)
    output = weights @ _for_each_head(value, query) / total
    return output.to(query.dtype), (top + total.log()).squeeze(-1)


def backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if (
        dropout_p
        or not _fit_together(query, key, value, attn_mask)
        or any((each.shape, each.dtype) != (query.shape, query.dtype) for each in (grad_out, out))
        or logsumexp.shape != query.shape[:-1]
    ):
        return NotImplemented
    grad = _wide(grad_out)
    weights = (_scores(query, key, is_causal, attn_mask, scale) - logsumexp.unsqueeze(-1)).exp()
    grad_weights = grad @ _for_each_head(value, query).mT
    centred = grad_weights - (grad * out).sum(-1, keepdim=True)
    grad_scores = weights * centred * _factor(query, scale)

    def for_shared_heads(each: Tensor) -> Tensor:
        return torch.unflatten(each, 1, (key.size(1), -1)).sum(2).to(key.dtype)

    return (
        (grad_scores @ _for_each_head(key, query)).to(query.dtype),
        for_shared_heads(grad_scores.mT @ _wide(query)),
        for_shared_heads(weights.mT @ grad),
    )


def _fit_together(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    if not all(each.dim() == 4 and each.numel() for each in (query, key, value)):
        return False
    if mask is not None and (mask.dim() not in (2, 4) or mask.dtype != query.dtype):
        return False
    return (
        query.is_floating_point()
        and query.dtype == key.dtype == value.dtype
        and key.shape == value.shape
        and (query.size(0), query.size(3)) == (key.size(0), key.size(3))
        and query.size(1) % key.size(1) == 0
    )


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    repeats = query.size(1) // shared.size(1)
    return _wide(shared).unsqueeze(2).expand(-1, -1, repeats, -1, -1).flatten(1, 2)


def _factor(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.size(-1)) if scale is None else scale


def _scores(
    query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float | None
) -> Tensor:
    scores = _wide(query) @ _for_each_head(key, query).mT * _factor(query, scale)
    if is_causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)
    return scores if mask is None else scores + mask.expand_as(scores)
