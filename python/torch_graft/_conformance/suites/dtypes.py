"""Each dtype that the device declares is stored, moved and converted bit for bit as on the CPU."""

import functools
import math
from collections.abc import Iterator

import torch

from torch_graft._conformance.cases import Case
from torch_graft._conformance.compare.agreement import MismatchError, describe_difference, on_host
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import DTYPES, Description, dtype_name


def cases(description: Description) -> Iterator[Case]:
    declared = [dtype for dtype in DTYPES.values() if dtype in description.dtypes]
    for dtype in declared:
        prefix = f"dtypes/{dtype_name(dtype)}"
        yield Case(f"{prefix}/storage", functools.partial(_storage, dtype=dtype), dtype=dtype)
        for target in (target for target in declared if target != dtype):
            convert = functools.partial(_conversion, source=dtype, target=target)
            yield Case(f"{prefix}/to_{dtype_name(target)}", convert, dtype=dtype)


def _storage(context: Context, dtype: torch.dtype) -> None:
    """Any bits, NaN payloads among them, survive transfers and copies."""
    top = 2 if dtype == torch.bool else 256
    original = torch.randint(top, (37, 19 * dtype.itemsize), dtype=torch.uint8).view(dtype)
    moved = original.to(context.device)
    for what, got, want in (
        ("a round trip", moved, original),
        ("a clone", moved.clone(), original),
        ("a slice", moved[3:, 1::2], original[3:, 1::2]),
        ("a transposed copy", moved.t().contiguous(), original.t()),
    ):
        ours, theirs = (t.cpu().contiguous().view(torch.uint8) for t in (got, want))
        if not torch.equal(ours, theirs):
            raise MismatchError(f"{what} changed {int((ours != theirs).sum())} bytes")


def _values(source: torch.dtype, target: torch.dtype) -> torch.Tensor:
    """Values to convert, limited to those whose conversion is defined in C."""
    is_fractional = [dtype.is_floating_point or dtype.is_complex for dtype in (source, target)]
    values = torch.rand(4096, dtype=torch.float64) * 100
    if all(is_fractional):
        # Halfway between neighbours, for a mantissa of any width.
        ties = [1 + k * 2.0**-bits for bits in range(2, 26) for k in (1, 3)]
        special = [0, torch.inf, torch.nan, 1e-7, 1e-40, 65520, 1e30, *ties]
        values = torch.cat([values, torch.tensor(special, dtype=torch.float64)])
    if not is_fractional[0] and is_fractional[1] and source.itemsize > 1:
        values *= 300
    values[0] = 0
    if source.is_signed and target.is_signed:
        values = torch.cat([values, -values])
    values = torch.complex(values, values.roll(1)) if source.is_complex else values
    return torch.cat([values.to(source), _wide_integers(source, target).to(source)])


def _wide_integers(*dtypes: torch.dtype) -> torch.Tensor:
    """The neighbours of each power of two that all the dtypes can hold."""
    highest = min(map(_highest, dtypes))
    beside = [2**bits + step for bits in range(63) for step in (-1, 1) if 2**bits + 1 <= highest]
    signs = (1, -1) if all(dtype.is_signed for dtype in dtypes) else (1,)
    return torch.tensor([sign * each for sign in signs for each in beside], dtype=torch.int64)


def _highest(dtype: torch.dtype) -> float:
    if dtype == torch.bool:
        return math.inf
    return (torch.finfo if dtype.is_floating_point or dtype.is_complex else torch.iinfo)(dtype).max


def _conversion(context: Context, source: torch.dtype, target: torch.dtype) -> None:
    values = context.on_cpu(_values, source, target)
    want = on_host(context.on_cpu(values.to, target))
    got = on_host(Placement(context.device)(values).to(target))
    wrong = (got != want) & ((got == got) | (want == want))
    if target.is_floating_point:
        wrong |= (want == 0) & (got.signbit() != want.signbit())
    if not wrong.any():
        return
    message = describe_difference("the result", got, want, wrong, target)
    if target.is_floating_point:
        wrong &= want.abs() >= torch.finfo(target).tiny
        error = ((got.double() - want.double()) / want.double()).abs()[wrong & want.isfinite()]
        if error.numel() and error.max() <= torch.finfo(target).eps:
            message = f"wrong rounding, which should be to nearest and ties to even: {message}"
    raise MismatchError(message)
