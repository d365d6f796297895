"""Samples of Graft's own. The database's are too short and too tame for a kernel's usual faults."""

from collections.abc import Iterator
from typing import Any

import torch

from torch_graft._conformance import databases

# A prime, and longer than any tile.
LENGTH = 1031

ALONG_A_DIMENSION = {
    *("all", "amax", "amin", "any", "argmax", "argmin", "cumsum", "log_softmax", "logsumexp"),
    *("max.reduction_with_dim", "mean", "min.reduction_with_dim", "softmax", "sort", "std"),
    *("sum", "var"),
}
ON_TWO_INTEGERS = {
    *("add", "sub", "mul", "floor_divide", "remainder", "maximum", "minimum"),
    *("eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "bitwise_xor"),
}
NORM = "nn.functional.layer_norm"
PRODUCTS: dict[str, list[tuple[int, ...]]] = {
    "dot": [(LENGTH,), (LENGTH,)],
    "mv": [(67, LENGTH), (LENGTH,)],
    "mm": [(67, LENGTH), (LENGTH, 35)],
    "addmm": [(35,), (67, LENGTH), (LENGTH, 35)],
    "bmm": [(3, 67, LENGTH), (3, LENGTH, 35)],
}


def covers(name: str) -> bool:
    kinds = ALONG_A_DIMENSION, databases.ACTIVATIONS, ON_TWO_INTEGERS, PRODUCTS, (NORM, "topk")
    return any(name in kind for kind in kinds)


def arguments(name: str, dtype: torch.dtype) -> Iterator[tuple[Any, ...]]:
    """For the database's op of that name."""
    if name in ALONG_A_DIMENSION:
        for rows in _rows(dtype):
            if name == "cumsum" and (dtype.is_floating_point or dtype.is_complex):
                rows = _in_sixteenths(rows)  # The CPU keeps its totals in double precision.
            yield rows, 1
            yield rows.t().contiguous(), 0
    elif name in databases.ACTIVATIONS:
        # The CPU's own kernels disagree with each other on infinities.
        yield from ((rows,) for rows in _rows(dtype) if not rows.isinf().any())
    elif name in ON_TWO_INTEGERS and not (dtype.is_floating_point or dtype.is_complex):
        first = _values(dtype, LENGTH)
        for second in (_values(dtype, LENGTH).long(), first.long() ^ 1):
            yield first, second.where(second != 0, 1).to(dtype)  # It may be a divisor.
    elif name in PRODUCTS:
        yield tuple(_values(dtype, *shape) for shape in PRODUCTS[name])
    elif name == NORM:
        yield _values(dtype, 4, LENGTH) + 100, [LENGTH]
    elif name == "topk":
        yield from ((rows, 67) for rows in _rows(dtype))


def _values(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    """Integers use all their bits."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=torch.cfloat if dtype.is_complex else None).to(dtype)
    bits = torch.randint(-(2**63), 2**63 - 1, shape)
    return bits > 0 if dtype == torch.bool else bits.to(dtype)


def _in_sixteenths(values: torch.Tensor) -> torch.Tensor:
    parts = torch.view_as_real(values) if values.is_complex() else values
    parts.copy_(parts.mul(16).round() / 16)
    return values


def _rows(dtype: torch.dtype) -> Iterator[torch.Tensor]:
    yield _values(dtype, 4, LENGTH)
    if dtype.is_floating_point:
        yield (torch.randn(4, LENGTH) * 100).to(dtype)
        special = torch.randn(4, LENGTH)
        special[0, 1], special[1, -1] = torch.nan, torch.nan
        special[2, 500], special[3, :600] = torch.inf, -torch.inf
        yield special.to(dtype)
