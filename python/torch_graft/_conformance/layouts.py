"""The same values, laid out so that a kernel's mistake about memory shows."""

import torch

from torch_graft._conformance.compare import trees

MARGIN = 3  # Odd, so that the start is not aligned for vectors either.


def _surroundings(like: torch.Tensor, count: int) -> torch.Tensor:
    """A value that is valid as an index and in any dtype, and unlikely as a sample or result."""
    filler = 0.40625 if like.is_floating_point() or like.is_complex() else 1
    return torch.full((count,), filler).to(like.dtype)


def _lay_out(tensor: torch.Tensor, strides: list[int], start: int) -> torch.Tensor:
    span = sum(max(size - 1, 0) * step for size, step in zip(tensor.shape, strides, strict=True))
    placed = _surroundings(tensor, start + span + 1 + MARGIN).as_strided(
        tensor.shape, strides, start
    )
    return placed.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def offset(tensor: torch.Tensor) -> torch.Tensor:
    """Contiguous, in the middle of a larger storage."""
    if not trees.is_dense(tensor):
        return tensor
    return _lay_out(tensor, list(torch.empty(tensor.shape, device="meta").stride()), MARGIN)


def strided(tensor: torch.Tensor) -> torch.Tensor:
    """In column-major order, with a gap after each element."""
    if not trees.is_dense(tensor):
        return tensor
    strides, step = [], 2
    for size in tensor.shape:
        strides.append(step)
        step *= max(size, 1)
    return _lay_out(tensor, strides, 0)
