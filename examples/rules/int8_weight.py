"""A tensor subclass that keeps a weight matrix as int8, with one scale for each column.

It knows no device. Its product is an op of its own, int8::addmm, which runs anywhere as plain
PyTorch, and for which anyone can add a kernel.
"""

from typing import Any

import torch
import torch_graft
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


@torch.library.custom_op("int8::addmm", mutates_args=())
def addmm(
    bias: torch.Tensor, input: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor
) -> torch.Tensor:
    return bias + (input @ codes.to(input.dtype)) * scales


class Int8Weight(torch.Tensor):
    """Looks like the matrix `codes * scales`. For inference."""

    codes: torch.Tensor
    scales: torch.Tensor

    def __new__(cls, codes: torch.Tensor, scales: torch.Tensor) -> "Int8Weight":
        weight = cls._make_wrapper_subclass(
            cls, codes.shape, dtype=scales.dtype, device=codes.device
        )
        weight.codes, weight.scales = codes, scales
        return weight

    @classmethod
    def of(cls, matrix: torch.Tensor) -> "Int8Weight":
        scales = (matrix.abs().amax(0) / 127).clamp_min(torch.finfo(matrix.dtype).tiny)
        return cls((matrix / scales).round().to(torch.int8), scales)

    def widen(self) -> torch.Tensor:
        return self.codes * self.scales

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """An op with no rule sees the widened matrix."""
        if func._schema.is_mutable:
            written = [args[0], *(kwargs or {}).values()]
            if any(isinstance(leaf, cls) for leaf in tree_leaves(written)):
                raise RuntimeError(f"{func} would write to an Int8Weight, which is read-only")
        args, kwargs = tree_map_only(cls, cls.widen, (args, kwargs or {}))
        return func(*args, **kwargs)


@torch_graft.register_rule(aten.detach, Int8Weight)
def detach(cls: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return cls(args[0].codes, args[0].scales)


@torch_graft.register_rule(aten.addmm.default, Int8Weight)
def multiply(cls: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    bias, input, weight = args
    if kwargs or isinstance(bias, cls) or isinstance(input, cls):
        return NotImplemented
    return addmm(bias, input, weight.codes, weight.scales)


def quantize(layer: torch.nn.Module) -> None:
    """For a layer that computes `addmm(bias, input, weight)`, already on its device."""
    weight = Int8Weight.of(layer.get_parameter("weight").detach())
    layer.register_parameter("weight", torch.nn.Parameter(weight, requires_grad=False))
