"""Attention over jagged tensors. PyTorch has it only for CUDA's kernels and for strided nested
tensors, so here the sequences are padded to the longest, and go through dense attention."""

import functools
from typing import Any

import torch
from torch import Tensor

from torch_graft import _torch


def attend_when_padded(name: str, jagged_ops: Any) -> None:
    original = jagged_ops.jagged_scaled_dot_product_attention

    @functools.wraps(original)
    def attend(
        query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **keywords: Any
    ) -> Any:
        if attn_mask is None and all(_has_sequences(x, name) for x in (query, key, value)):
            return _attend(query, key, value, *args, **keywords)
        return original(query, key, value, attn_mask, *args, **keywords)

    jagged_ops.jagged_scaled_dot_product_attention = attend


def _has_sequences(tensor: Tensor, name: str) -> bool:
    """Whether the dimension that attention runs over is the ragged one."""
    if tensor.layout != torch.jagged or tensor.device.type != name or tensor.dim() < 3:
        return False
    length: Any = tensor.size(-2)
    return isinstance(length, torch.SymInt) and bool(length.node.is_nested_int())


class _Sequences:
    """A jagged tensor of sizes (batch, ..., ragged, features)."""

    def __init__(self, tensor: Any) -> None:
        self.steps: Tensor = tensor.values().movedim(-2, 0)
        offsets, lengths = tensor.offsets(), tensor.lengths()
        lengths = offsets.diff() if lengths is None else lengths
        self.longest = _torch.longest_getter(tensor)()
        torch.ops.aten._assert_async.msg(
            (lengths <= self.longest).all(), "a sequence is longer than max_seqlen"
        )
        counted = torch.arange(self.longest, device=offsets.device)
        self.is_held = counted < lengths.unsqueeze(1)
        # Padding has the place after the last step.
        self.places = (offsets[:-1].unsqueeze(1) + counted).where(self.is_held, self.steps.size(0))

    def padded(self) -> Tensor:
        steps = torch.cat([self.steps, self.steps.new_zeros(1, *self.steps.shape[1:])])
        padded: Tensor = steps.index_select(0, self.places.flatten()).unflatten(
            0, self.places.shape
        )
        return padded.movedim(1, -2)

    def unpadded(self, padded: Tensor) -> Tensor:
        rows = padded.movedim(-2, 1).flatten(0, 1)
        steps = rows.new_zeros(self.steps.size(0) + 1, *rows.shape[1:])
        return steps.index_copy(0, self.places.flatten(), rows)[:-1]


def _attend(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    queries = _Sequences(query)
    keys = queries if key is query else _Sequences(key)
    values = keys if value is key else _Sequences(value)
    if value.size(-2) != key.size(-2):
        torch.ops.aten._assert_async.msg(
            (keys.is_held == values.is_held).all(), "keys and values differ in their lengths"
        )
    mask = None
    if not (is_causal and query.size(-2) == key.size(-2)):  # Else no query sees the padding.
        mask = keys.is_held.view(key.size(0), *[1] * (key.dim() - 2), keys.longest)
        if is_causal:
            mask = mask & mask.new_ones(queries.longest, keys.longest).tril()
    attended = torch.nn.functional.scaled_dot_product_attention(
        queries.padded(),
        keys.padded(),
        values.padded(),
        attn_mask=mask,
        dropout_p=dropout_p,
        is_causal=mask is None,
        scale=scale,
        enable_gqa=enable_gqa,
    )
    result: Tensor = _torch.jagged_view(  # The public function cannot be traced.
        queries.unpadded(attended), query.offsets(), query.lengths(), max_seqlen=queries.longest
    )
    for dim in range(1, query.dim() - 2):
        result = result.transpose(dim, dim + 1)
    return result
