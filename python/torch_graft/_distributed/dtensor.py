"""Chooses among CUDA's attention ops, the only ones that DTensor has sharding rules for."""

import functools
import math
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from torch_graft import _runtime, _torch

HEADS, POSITIONS = 1, 2  # Dimensions.

_library: Any = None


def serve_bridge(module: Any) -> None:
    """`module` is torch.distributed.tensor."""
    global _library
    answer = _runtime.untraced(functools.partial(_choose, module.DTensor))
    _library = _torch.dispatch_library("IMPL", "graft_attention", "", __file__, 0)
    _library.impl("choose_for_dtensors", _torch.DispatchKey.CPU, answer, False)


def _choose(dtensor: type, args: list[Any], dropout_p: float, is_causal: bool) -> int | None:
    *inputs, mask = args
    if not all(isinstance(each, dtensor) for each in inputs):
        return None
    query, key, _ = inputs
    trains = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
    if dropout_p and trains and _shard_count(key, POSITIONS) > 1:
        raise NotImplementedError(
            "attention that is sharded by position cannot train with dropout, since PyTorch's "
            "context parallelism keeps the random state of only one block for backward; "
            "set the attention's dropout to 0"
        )
    # Uneven shards of shared heads would pair queries with the wrong keys.
    shards = math.lcm(*(_shard_count(each, HEADS) for each in inputs))
    pairs_heads = key.size(HEADS) in (1, query.size(HEADS)) or key.size(HEADS) % shards == 0
    if not pairs_heads or query.dtype == torch.float64 or (is_causal and mask is not None):
        return int(SDPBackend.MATH.value)
    # Only the efficient op has a gradient for the mask, but its logsumexp is padded, which context
    # parallelism cannot take.
    chosen = SDPBackend.CUDNN_ATTENTION if mask is None else SDPBackend.EFFICIENT_ATTENTION
    return int(chosen.value)


def _shard_count(tensor: Any, dim: int) -> int:
    sizes = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    return math.prod(size for size, placement in sizes if placement.is_shard(dim))
