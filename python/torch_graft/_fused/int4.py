"""Products with int4 weights, which have no CPU kernel. quantized.formula explains the packing."""

import torch
from torch import Tensor

RUN = 32  # Columns.


def _shifts(device: torch.device) -> Tensor:
    """Of a run's columns, as [eighth, pair, odd]."""
    return torch.tensor([[[4 * g, 4 * g + 16]] for g in range(4)], dtype=torch.int32).to(device)


def pack(weights: Tensor, inner_k_tiles: int) -> Tensor:
    if inner_k_tiles not in (2, 4, 8):
        raise RuntimeError(f"innerKTiles must be 2, 4 or 8, but is {inner_k_tiles}")
    runs = inner_k_tiles // 2
    fits = weights.dim() == 2 and not (weights.size(0) % 8 or 2 * weights.size(1) % (runs * RUN))
    if weights.dtype != torch.uint8 or not fits:
        raise RuntimeError(
            f"int4 weights must be a uint8 matrix of whole tiles of 8 by {runs * RUN // 2}, "
            f"but are {weights.dtype} of sizes {[*weights.shape]}"
        )
    tiles = weights.size(0) // 8, 8, 2 * weights.size(1) // (runs * RUN), runs
    values = torch.stack([weights >> 4, weights & 15], -1).int().reshape(*tiles, 4, 4, 2)
    words = (values << _shifts(weights.device)).sum((4, 6)).int()
    return words.permute(0, 2, 1, 4, 3).reshape(tiles[0], tiles[2], 32, runs).contiguous()


def multiply(x: Tensor, packed: Tensor, group_size: int, scales_and_zeros: Tensor) -> Tensor:
    if group_size not in (32, 64, 128, 256):
        raise RuntimeError(f"qGroupSize must be 32, 64, 128 or 256, but is {group_size}")
    if packed.dtype != torch.int32 or packed.dim() != 4 or packed.size(2) != 32:
        raise RuntimeError("the weights must come from _convert_weight_to_int4pack")
    row_tiles, column_tiles, _, runs = packed.shape
    rows, depth = 8 * row_tiles, column_tiles * runs * RUN
    groups = depth // group_size, rows, 2
    if not (x.is_floating_point() and x.shape[1:] == (depth,)) or depth % group_size:
        raise RuntimeError(
            f"{x.dtype} of sizes {[*x.shape]} cannot be multiplied by int4 weights of {rows} by "
            f"{depth} in groups of {group_size}"
        )
    if scales_and_zeros.shape != groups or not scales_and_zeros.is_floating_point():
        raise RuntimeError(
            f"qScaleAndZeros must be floats of sizes {[*groups]}, "
            f"but is {scales_and_zeros.dtype} of sizes {[*scales_and_zeros.shape]}"
        )
    words = packed.reshape(row_tiles, column_tiles, 8, 4, runs).permute(0, 2, 1, 4, 3)
    values = (words[..., None, :, None] >> _shifts(x.device) & 15) - 8
    scales, zeros = scales_and_zeros.float().permute(2, 1, 0).unsqueeze(-1)
    weights: Tensor = values.reshape(rows, groups[0], group_size) * scales + zeros
    return x @ weights.reshape(rows, depth).to(x.dtype).t()
