"""The fused attention ops, in terms of other ops.

`forward` and `backward` run a call of the overrideable op that no kernel or program took. CUDA's
ops, which are the only ones that DTensor can shard, become calls of the overrideable op. Tensors
are [batch, head, position, width], and keys and values may have fewer heads than queries.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

aten = torch.ops.aten

LOGSUMEXP_UNIT, BIAS_ROW_UNIT = 32, 16  # CUDA's efficient op pads its rows to multiples of these.
MAX_EXACT_LOGSUMEXP = 1024  # A larger one is too coarse to give the weights back.


class _Problem(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout_p: float
    is_causal: bool
    scale: float | None

    def check(self) -> None:
        query, key, value = self[:3]
        if not (
            query.dim() == key.dim() == value.dim() == 4
            and key.shape[:3] == value.shape[:3]
            and (query.size(0), query.size(3)) == (key.size(0), key.size(3))
            and self.repeats() * key.size(1) == query.size(1)
        ):
            raise RuntimeError(
                f"a query, key and value of sizes {list(query.shape)}, {list(key.shape)} and "
                f"{list(value.shape)} do not fit together"
            )
        if not query.is_floating_point() or not query.dtype == key.dtype == value.dtype:
            raise RuntimeError(
                "attention needs a query, key and value of one floating dtype, but got "
                f"{query.dtype}, {key.dtype} and {value.dtype}"
            )
        if self.bias is not None and not self.bias.is_floating_point():
            raise RuntimeError(f"this attention op needs a floating bias, not {self.bias.dtype}")
        if not 0 <= self.dropout_p <= 1:
            raise RuntimeError(f"dropout_p must be between 0 and 1, but got {self.dropout_p}")

    def fits_cpu_kernel(self) -> bool:
        return (
            not self.dropout_p
            and self.key.shape == self.value.shape
            and all(each.numel() and each.stride(3) == 1 for each in self[:3])
            and (self.bias is None or self.bias.dim() in (2, 4))
        )

    def repeats(self) -> int:
        return self.query.size(1) // self.key.size(1) if self.key.size(1) else 1

    def factor(self) -> float:
        return 1 / math.sqrt(self.query.size(3)) if self.scale is None else self.scale

    def for_each_head(self, shared: Tensor) -> Tensor:
        return _wide(shared).unsqueeze(2).expand(-1, -1, self.repeats(), -1, -1).flatten(1, 2)

    def for_shared_heads(self, each: Tensor) -> Tensor:
        return torch.unflatten(each, 1, (self.key.size(1), self.repeats())).sum(2)

    def scores(self) -> Tensor:
        scores = _wide(self.query) @ self.for_each_head(self.key).mT * self.factor()
        if self.bias is not None:
            scores = scores + self.bias.expand_as(scores)
        if not self.is_causal:
            return scores
        rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[2:])
        return scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)

    def dropout_factors(self, weights: Tensor, seed: Tensor, offset: Tensor) -> Tensor:
        gain = 0 if self.dropout_p == 1 else 1 / (1 - self.dropout_p)
        return kept_weights(weights, seed, offset, self.dropout_p).to(weights.dtype) * gain


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def kept_weights(weights: Tensor, seed: Tensor, offset: Tensor, dropout_p: float) -> Tensor:
    """graft_attention_keeps of graft/attention.h, for each weight. int64 stands for unsigned."""

    def times(x: Tensor, factor: int) -> Tensor:
        return x * (factor - (factor >> 63 << 64))

    def mixed(x: Tensor, shift: int) -> Tensor:
        return x ^ (x >> shift & (1 << 64 - shift) - 1)

    low, sizes, device = 0xFFFFFFFF, weights.shape, weights.device
    rows = torch.arange(1, math.prod(sizes[:3]) + 1, device=device).view(*sizes[:3], 1)
    key = times(seed, 0xDABA0B6EB09322E3) + times(offset, 0xA7AE0BD2B36A80D3)
    key = key + times(rows, 0x9E3779B97F4A7C15)
    key = times(mixed(key, 30), 0xBF58476D1CE4E5B9)
    key = mixed(times(mixed(key, 27), 0x94D049BB133111EB), 31)
    bits = torch.arange(sizes[3], device=device) + key & low
    bits = mixed(bits, 16) * 0x7FEB352D & low ^ key >> 32 & low
    bits = mixed(mixed(bits, 15) * 0x846CA68B & low, 16)
    return bits >= int(dropout_p * low)


# ------------------------------------------------------------------------------ The overrideable op


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if return_debug_mask:
        raise NotImplementedError("attention has no debug mask on this device")
    problem = _Problem(query, key, value, attn_bias, dropout_p, is_causal, scale)
    problem.check()
    seed, offset = (query.new_empty((), dtype=torch.int64) for _ in range(2))
    if problem.fits_cpu_kernel():
        output, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu.default(
            query, key, value, 0.0, is_causal, attn_mask=attn_bias, scale=scale
        )
    else:
        scores = problem.scores()
        top = scores.amax(3, keepdim=True)
        top.masked_fill_(top == -math.inf, 0)  # A row that is all hidden gives zeros.
        weights = scores.sub_(top).exp_()
        total = weights.sum(3, keepdim=True)
        total.masked_fill_(total == 0, 1)
        if dropout_p:
            weights *= problem.dropout_factors(weights, seed.random_(), offset.random_())
        output = (weights @ problem.for_each_head(value)).div_(total).to(query.dtype)
        logsumexp = (top + total.log()).squeeze(3)
    return output, logsumexp, None, None, query.size(2), key.size(2), seed, offset, None


def backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    grad_input_mask: Sequence[bool],
    out: Tensor,
    logsumexp: Tensor,
    _cum_seq_q: Any,
    _cum_seq_k: Any,
    _max_q: Any,
    _max_k: Any,
    dropout_p: float,
    is_causal: bool,
    seed: Tensor,
    offset: Tensor,
    *,
    scale: float | None = None,
    is_differentiated: bool = False,
) -> tuple[Tensor | None, ...]:
    """The keys may be one block of several, whose joint output and logsumexp these are."""
    problem = _Problem(query, key, value, attn_bias, dropout_p, is_causal, scale)
    problem.check()
    rows = query.shape[:3]
    if not grad_out.shape == out.shape == (*rows, value.size(3)) or logsumexp.shape != rows:
        raise RuntimeError(
            f"a gradient, output and logsumexp of sizes {list(grad_out.shape)}, {list(out.shape)} "
            f"and {list(logsumexp.shape)} do not fit a query of sizes {list(query.shape)}"
        )
    learnt_bias = attn_bias if grad_input_mask[3] else None
    fits = problem.fits_cpu_kernel() and learnt_bias is None and not is_differentiated
    # The CPU's kernel trusts the logsumexp. It waits for the stream anyway, so this read is cheap.
    if fits and (attn_bias is None or logsumexp.abs().max() < MAX_EXACT_LOGSUMEXP):
        grads = aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
            *(grad_out, query, key, value, out if out.stride(3) == 1 else out.contiguous()),
            *(logsumexp, 0.0, is_causal),
            attn_mask=attn_bias,
            scale=scale,
        )
        return *grads, None

    weights = (problem.scores() - logsumexp.unsqueeze(3)).exp()
    if is_differentiated:  # The logsumexp has no derivative, so the sum stands in for it.
        total = weights.sum(3, keepdim=True)
        weights = weights / total.masked_fill(total == 0, 1)
    elif attn_bias is not None:  # Beside a bias of -1e9, the logsumexp has lost the row's sum.
        weights = weights / weights.sum(3, keepdim=True).clamp_min(1)
    grad = _wide(grad_out)
    used_weights, grad_weights = weights, grad @ problem.for_each_head(value).mT
    if dropout_p:
        factors = problem.dropout_factors(weights, seed, offset)
        used_weights, grad_weights = weights * factors, grad_weights * factors
    terms = weights * grad_weights if is_differentiated else grad * out
    grad_scores = weights * (grad_weights - terms.sum(3, keepdim=True))
    grads = (
        grad_scores @ problem.for_each_head(key) * problem.factor(),
        problem.for_shared_heads(grad_scores.mT @ _wide(query) * problem.factor()),
        problem.for_shared_heads(used_weights.mT @ grad),
    )
    grad_bias = None
    if learnt_bias is not None:
        grad_bias = grad_scores.sum_to_size(learnt_bias.shape).to(learnt_bias.dtype)
    return *(each.to(query.dtype) for each in grads), grad_bias


def differentiable_backward(grad_out: Tensor, *args: Any, **keywords: Any) -> Any:
    """It runs above autograd, where autocast would round the scores to 16 bits."""
    with torch.autocast(grad_out.device.type, enabled=False):
        return backward(grad_out, *args, is_differentiated=True, **keywords)


def backward_shapes(
    _grad_out: Tensor, *inputs: Tensor | None, **_options: Any
) -> tuple[Tensor | None, ...]:
    """The shape function of the backward op, which older PyTorch lacks."""
    return tuple(None if each is None else torch.empty_like(each) for each in inputs[:4])


# ------------------------------------------------------------------------------ CUDA's ops
# DTensor takes their results' layouts from their shape functions, so these have to agree.


def _call_forward(*args: Any, scale: float | None) -> Any:
    if args[0].dtype == torch.float64:
        raise RuntimeError("this attention op takes float32, float16 or bfloat16, not float64")
    return aten._scaled_dot_product_fused_attention_overrideable.default(*args, scale=scale)


def _call_backward(
    grad_out: Tensor, problem: _Problem, saved: Sequence[Tensor], wants_bias_grad: bool
) -> Any:
    out, logsumexp, seed, offset = saved
    return aten._scaled_dot_product_fused_attention_overrideable_backward.default(
        *(grad_out, *problem[:4], [True, True, True, wants_bias_grad], out, logsumexp, None, None),
        *(problem.query.size(2), problem.key.size(2), problem.dropout_p, problem.is_causal),
        *(seed, offset),
        scale=problem.scale,
    )


def _with_heads_inside(tensor: Tensor) -> Tensor:
    laid_out = tensor.new_empty(tensor.transpose(1, 2).shape).transpose(1, 2)
    return tensor if tensor.stride() == laid_out.stride() else laid_out.copy_(tensor)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    _compute_log_sumexp: bool,
    *options: Any,
    scale: float | None = None,
) -> tuple[Any, ...]:
    output, logsumexp, *rest = _call_forward(query, key, value, attn_bias, *options, scale=scale)
    return output, logsumexp.contiguous().unsqueeze(3), *rest


def cudnn_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    attn_bias: Tensor | None,
    *options: Any,
    scale: float | None = None,
) -> Any:
    *_, dropout_p, is_causal = options
    problem = _Problem(query, key, value, attn_bias, dropout_p, is_causal, scale)
    return _call_backward(grad_out, problem, (out, logsumexp.flatten(2), seed, offset), False)[:3]


def efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    *options: Any,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    results = _call_forward(query, key, value, attn_bias, *options, scale=scale)
    output, logsumexp, *_, seed, offset, _ = results
    length = _round_up(query.size(2), LOGSUMEXP_UNIT) if compute_log_sumexp else 0
    padded = logsumexp.new_full((*query.shape[:2], length), math.inf)
    if compute_log_sumexp:
        padded[..., : query.size(2)] = logsumexp
    return _with_heads_inside(output), padded, seed, offset


def efficient_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    out: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout_p: float,
    grad_input_mask: Sequence[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    if not logsumexp.size(2):  # PyTorch asks for none when only the bias needs a gradient.
        logsumexp = _call_forward(query, key, value, attn_bias, 0.0, is_causal, scale=scale)[1]
    problem = _Problem(query, key, value, attn_bias, dropout_p, is_causal, scale)
    saved = out, logsumexp[..., : query.size(2)], seed, offset
    wants_bias_grad = grad_input_mask[3] and attn_bias is not None
    *grads, grad_bias = _call_backward(grad_out, problem, saved, wants_bias_grad)
    padded = None
    if wants_bias_grad:
        *sizes, length = grad_bias.shape
        padded = grad_bias.new_empty((*sizes, _round_up(length, BIAS_ROW_UNIT)))[..., :length]
        padded.copy_(grad_bias)
    return *map(_with_heads_inside, grads), padded
