"""The decorator that makes a method a kernel."""

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torch_graft import _torch
from torch_graft._errors import GraftError
from torch_graft._pydevice.dtypes import dtype_set

if TYPE_CHECKING:
    import torch

    from torch_graft._torch import OpOverload

Function = TypeVar("Function", bound=Callable[..., Any])

# GRAFT_KERNEL_*
TAKES_STRIDES, TAKES_NUMBERS, SIZES_RESULTS, TAKES_ANY_ATTENTION = 1, 2, 4, 64


class Declaration(NamedTuple):
    op: str  # A name, or a whole schema.
    dtypes: int
    flags: int


def kernel(
    op: "str | OpOverload[..., Any]",
    *,
    dtypes: Collection["str | torch.dtype"] | None = None,
    takes_strides: bool = False,
    takes_numbers: bool = False,
    sizes_results: bool = False,
    takes_any_attention: bool = False,
) -> Callable[[Function], Function]:
    """Make a method of a Device the kernel of an op, and of its in-place and out= forms.

    `op` is a name such as "aten::add.Tensor", an overload in torch.ops, or a whole schema. The
    method takes `out`, the op's required arguments in order, and by name those others that it can
    serve. It fills `out`, or returns NotImplemented to decline.

    It is called only if every tensor has one of `dtypes`. Tensors are contiguous unless it
    `takes_strides`, and a Python number is made a tensor unless it `takes_numbers`. One that
    `sizes_results` has no `out`, and calls `self.allocate_result`. An attention kernel gets
    calls with dropout, unequal widths or a learnt bias only if it `takes_any_attention`.
    """
    name = op.name() if hasattr(op, _torch.SCHEMA) else getattr(op, _torch.PACKET_NAME, op)  # type: ignore[union-attr]
    if not isinstance(name, str):
        raise GraftError(f'a kernel names its op, as in @kernel("aten::add.Tensor"); got {op!r}')
    dtype_bits = 0 if dtypes is None else dtype_set(dtypes)
    if dtypes is not None and not dtype_bits:
        raise GraftError(f"the kernel for {name} takes no dtype; leave out `dtypes` to take all")
    flags = TAKES_STRIDES * bool(takes_strides) | TAKES_NUMBERS * bool(takes_numbers)
    flags |= SIZES_RESULTS * bool(sizes_results) | TAKES_ANY_ATTENTION * bool(takes_any_attention)
    declaration = Declaration(name.strip(), dtype_bits, flags)

    def declare(function: Function) -> Function:
        vars(function)["_graft_ops"] = (declaration, *getattr(function, "_graft_ops", ()))
        return function

    return declare


def kernels_of(device: object) -> Iterator[tuple[str, Declaration]]:
    """Each method's name and op, a subclass's first. An undecorated override keeps the ops."""
    seen = set()
    for owner in type(device).__mro__:
        for name, member in vars(owner).items():
            layers = (
                (member, member.__func__)
                if isinstance(member, staticmethod | classmethod)
                else (member,)
            )
            ops = [op for layer in layers for op in inspect.getattr_static(layer, "_graft_ops", ())]
            if ops and name not in seen and getattr(device, name) is not None:
                seen.add(name)
                yield from ((name, declaration) for declaration in dict.fromkeys(ops))
