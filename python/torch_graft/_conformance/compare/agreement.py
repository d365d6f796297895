"""Decides whether a device's results agree with the CPU's, and describes any difference."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_graft._conformance.compare import trees
from torch_graft._conformance.compare.placement import (
    WIDEST,
    ExactPlacement,
    NudgedPlacement,
    Placement,
)
from torch_graft._conformance.description import Tolerance, dtype_name

# Those of torch.testing.assert_close. Other dtypes must be equal.
DEFAULT_TOLERANCES = {
    **dict.fromkeys([torch.float16, torch.complex32], Tolerance(1e-3, 1e-5)),
    torch.bfloat16: Tolerance(1.6e-2, 1e-5),
    **dict.fromkeys([torch.float32, torch.complex64], Tolerance(1.3e-6, 1e-5)),
    **dict.fromkeys([torch.float64, torch.complex128], Tolerance(1e-7, 1e-7)),
}

# How many times the CPU's own rounding error a device may be from the exact result.
ROUNDING_FACTOR = 3
NEARBY_RUNS = 7

# Elements this many times larger than the small ones, as under a mask, do not raise the error that
# the others are allowed, provided there are enough others to estimate the CPU's error.
GIANT_FACTOR = 1e5
ENOUGH_ELEMENTS = 16

# Runs on the copies that the placement makes, and returns named results.
Computation = Callable[[Placement], dict[str, Any]]


class MismatchError(AssertionError):
    pass


def _densified(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout == torch.strided:
        return tensor
    return (tensor.to(torch.complex64) if tensor.dtype == torch.complex32 else tensor).to_dense()


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A dense CPU copy, in a dtype that the CPU can compute with."""
    tensor = _densified(tensor.detach().cpu())
    if tensor.dtype == torch.bool:  # Any byte but 0 is true.
        return tensor.view(torch.uint8) != 0
    if tensor.is_complex() and tensor.itemsize == 4:
        return tensor.to(torch.complex64)
    if tensor.is_floating_point() and tensor.itemsize == 1:
        return tensor.float()
    return tensor


def check_metadata(got: Any, want: Any, device: str | None) -> None:
    """Compares structure, dtypes and shapes, and checks the type of device if one is given."""
    ours, theirs = trees.leaves(got), trees.leaves(want)
    if len(ours) != len(theirs):
        raise MismatchError(f"got {trees.summary(got)}; the CPU gives {trees.summary(want)}")
    for (name, a), (_, b) in zip(ours, theirs, strict=True):
        is_tensor = isinstance(b, torch.Tensor)
        if is_tensor != isinstance(a, torch.Tensor) or (
            is_tensor and (a.dtype, a.shape, a.layout) != (b.dtype, b.shape, b.layout)
        ):
            raise MismatchError(f"{name} is {trees.summary(a)}; on the CPU, {trees.summary(b)}")
        if is_tensor and device and b.is_cpu and a.device.type != device:
            raise MismatchError(f"{name} is on {a.device}, not on {device}")


def check_values(
    got: Any,
    want: Any,
    compute: Computation,
    tolerance: Tolerance | None = None,
    is_elementwise: bool = False,
) -> None:
    """The metadata must agree already.

    Two correct sums differ by their order, and by more than any fixed tolerance where they cancel.
    So values that differ from the CPU's are still accepted if they are about as near as the CPU's
    to the result in double precision.
    """

    reference = functools.cache(lambda: _Reference(want, compute))
    for (name, ours), (_, theirs) in zip(trees.leaves(got), trees.leaves(want), strict=True):
        if isinstance(theirs, float | complex):
            dtype = torch.complex128 if isinstance(theirs, complex) else torch.float64
            ours, theirs = torch.tensor(ours, dtype=dtype), torch.tensor(theirs, dtype=dtype)
        if not isinstance(theirs, torch.Tensor):
            if isinstance(theirs, int | None) and ours != theirs:
                raise MismatchError(f"{name} is {ours!r}; on the CPU, {theirs!r}")
            continue
        dtype = theirs.dtype
        ours, theirs = on_host(ours), on_host(theirs)
        if torch.equal(ours, theirs):
            continue
        if dtype in DEFAULT_TOLERANCES:
            allowed = tolerance or DEFAULT_TOLERANCES[dtype]
            wrong = ~_is_close(ours, theirs, allowed)
            if dtype in WIDEST and wrong.any():
                wrong = reference().rejects(name, ours, wrong, allowed, is_elementwise)
                wrong &= ~(reference().overflows_to(name, ours) & ~theirs.isfinite())
        else:
            wrong = (ours != theirs) & ((ours == ours) | (theirs == theirs))
        if wrong.any():
            raise MismatchError(describe_difference(name, ours, theirs, wrong, dtype))


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.to(torch.complex128).resolve_conj())
    return tensor.double().unsqueeze(-1)


def _is_close(ours: torch.Tensor, theirs: torch.Tensor, allowed: Tolerance) -> torch.Tensor:
    wide = WIDEST.get(theirs.dtype, theirs.dtype)
    is_close = torch.isclose(ours.to(wide), theirs.to(wide), *allowed, equal_nan=True)
    if theirs.is_complex():  # Beside an infinite part, PyTorch would want the finite one exact.
        parts = torch.isclose(_as_real(ours), _as_real(theirs), *allowed)
        is_close |= theirs.isinf() & parts.all(-1)
    return is_close


class _Reference:
    """The results in double precision, and how far the CPU's are from them."""

    def __init__(self, want: Any, compute: Computation) -> None:
        self.compute = compute
        self.exact = self._attempt(ExactPlacement())
        self.cpu_errors = _errors(
            dict(trees.leaves(trees.map_tensors(_densified, want))), self.exact
        )

    def _attempt(self, place: Placement) -> dict[str, Any]:
        try:
            return dict(trees.leaves(trees.map_tensors(_densified, self.compute(place))))
        except Exception:  # Then there is no reference, and the difference stands.
            return {}

    @functools.cached_property
    def nearby_errors(self) -> list[dict[str, torch.Tensor]]:
        return [
            _errors(self._attempt(NudgedPlacement(seed)), self._attempt(ExactPlacement(seed)))
            for seed in range(1, NEARBY_RUNS + 1)
        ]

    def rejects(
        self,
        name: str,
        ours: torch.Tensor,
        suspect: torch.Tensor,
        allowed: Tolerance,
        is_elementwise: bool,
    ) -> torch.Tensor:
        """The suspect elements that are further from the exact result than rounding explains."""
        if name not in self.cpu_errors:
            return suspect
        exact, own = self.exact[name].detach(), self.cpu_errors[name]
        error = (ours - exact).abs()

        def beyond(noise: torch.Tensor) -> torch.Tensor:
            limit = ROUNDING_FACTOR * noise + allowed.atol + allowed.rtol * exact.abs()
            return suspect & ~(torch.isfinite(error) & torch.le(error, limit))

        if is_elementwise:
            return beyond(own)
        is_ordinary = ~_is_giant(exact, allowed)
        if not (wrong := beyond(_usual_errors([own], is_ordinary))).any():
            return wrong
        # On one input the CPU may be lucky, so its usual error on nearby ones counts too.
        runs = [own, *(errors.get(name, own) for errors in self.nearby_errors)]
        return beyond(_usual_errors(runs, is_ordinary))

    def overflows_to(self, name: str, ours: torch.Tensor) -> torch.Tensor:
        """Where ours is the infinity to which a finite exact result rounds."""
        if name not in self.cpu_errors:
            return torch.tensor(False)
        exact: torch.Tensor = self.exact[name].detach()
        return exact.isfinite() & ours.isinf() & exact.to(ours.dtype).eq(ours)


def _usual_error(runs: list[torch.Tensor]) -> torch.Tensor:
    own, *nearby = (errors.max() for errors in runs)
    return torch.maximum(own, torch.stack(nearby).median()) if nearby else own


def _usual_errors(runs: list[torch.Tensor], is_ordinary: torch.Tensor) -> torch.Tensor:
    """By element. The errors of giant ones do not count for the others."""
    of_all = _usual_error(runs)
    if is_ordinary.sum() < ENOUGH_ELEMENTS:
        return of_all
    return of_all.where(~is_ordinary, _usual_error([run[is_ordinary] for run in runs]))


def _is_giant(exact: torch.Tensor, allowed: Tolerance) -> torch.Tensor:
    sizes = exact.abs()
    ordered = sizes[sizes > allowed.atol].sort().values  # Near-zeros do not set the scale.
    return sizes > GIANT_FACTOR * (ordered[len(ordered) // 10] if len(ordered) else 0)


def _error(result: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """The rounding error of each element. It is 0 where the exact result overflows the dtype."""
    is_held = exact.abs() <= torch.finfo(result.dtype).max
    return (on_host(result) - exact).abs().nan_to_num(0, 0, 0).where(is_held, 0)


def _errors(rounded: dict[str, Any], exact: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {
        name: _error(result, exact[name].detach())
        for name, result in rounded.items()
        if isinstance(result, torch.Tensor)
        and result.dtype in WIDEST
        and trees.is_dense(result)
        and result.numel()
        and getattr(exact.get(name), "shape", None) == result.shape
    }


def describe_difference(
    name: str, ours: torch.Tensor, theirs: torch.Tensor, wrong: torch.Tensor, dtype: torch.dtype
) -> str:
    distance = (_as_real(ours) - _as_real(theirs)).abs().amax(-1).nan_to_num(torch.inf)
    worst = torch.unravel_index(distance.masked_fill(~wrong, -1).argmax(), wrong.shape or (1,))
    at = tuple(int(index) for index in worst)[: wrong.dim()]
    return (
        f"{name} ({dtype_name(dtype)}) differs from the CPU's in {int(wrong.sum())} of "
        f"{wrong.numel()} elements, most at {list(at)}: {ours[at].item()} for {theirs[at].item()}"
    )


def check_memory(ours: Placement, theirs: Placement, inputs_may_change: bool = False) -> None:
    """The device must leave alone the arguments' storages wherever the CPU does."""
    for copied, reference in zip(ours.storages.values(), theirs.storages.values(), strict=True):
        after, expected = copied.copy.cpu().view(torch.uint8), reference.copy.view(torch.uint8)
        if torch.equal(after, expected):
            continue
        before = copied.original.view(torch.uint8)
        stray = (after != before) & (expected == before)
        if not inputs_may_change and torch.equal(expected, before):
            raise MismatchError(f"it changed its input {trees.summary(copied.views[0])}")
        check_surroundings(stray, reference.views)


def check_surroundings(changed: torch.Tensor, views: list[torch.Tensor]) -> None:
    """`changed` has a flag for each byte of a storage. Only the views' may be set."""
    stray = changed.clone()
    for view in views:
        if view.untyped_storage().nbytes() != len(stray):
            return  # It was resized.
        size, strides = view.itemsize, view.stride()
        if view.numel():
            layout = [*view.shape, size], [*(stride * size for stride in strides), 1]
            stray.as_strided(*layout, int(view.storage_offset()) * size).fill_(False)
    if stray.any():
        raise MismatchError(_describe_stray(stray, views[0]))


def _describe_stray(stray: torch.Tensor, view: torch.Tensor) -> str:
    first = int(stray.nonzero()[0]) // view.itemsize - int(view.storage_offset())
    last_own = sum((n - 1) * stride for n, stride in zip(view.shape, view.stride(), strict=True))
    where = "before the start" if first < 0 else "past the end" if first > last_own else None
    return f"it wrote {where or 'between the elements'} of {trees.summary(view)}"
