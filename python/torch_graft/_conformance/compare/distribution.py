"""Whether two random computations follow the same distribution."""

from collections.abc import Callable
from typing import Any

import torch

from torch_graft._conformance.compare import trees
from torch_graft._conformance.compare.agreement import DEFAULT_TOLERANCES, MismatchError, on_host

DRAWS = 64
QUANTILES = torch.tensor([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
STANDARD_ERRORS = 7
NOT_FINITE = 1e300


def check_distribution(draw_ours: Callable[[], Any], draw_theirs: Callable[[], Any]) -> None:
    """Compares the share of each draw that lies below some quantiles of the CPU's values,
    and then how often each element does.

    Draws are independent but their elements need not be, so the error is estimated across draws.
    """
    ours, theirs = _draws(draw_ours), _draws(draw_theirs)
    for name, (reference, rtol) in theirs.items():
        ordered = reference.flatten().sort().values
        marks = ordered[(QUANTILES * len(ordered)).long()]
        # Values that are equal but for rounding must not fall on different sides.
        margin = 4 * rtol * (marks.abs() + ordered.abs().median())
        # Where most are zero, the tiny ones still carry the rounding of the large ones.
        largest = marks.abs().where(marks.abs() < NOT_FINITE, 0).max()
        margin += min(rtol, torch.finfo(torch.float32).eps) * largest
        for a, b in ((ours[name][0], reference), (reference, ours[name][0])):
            for low, high in ((marks, marks + margin), (marks - margin, marks)):
                below = [(v.unsqueeze(-1) <= m).double() for v, m in ((a, low), (b, high))]
                _check_shares(name, *(each.mean(1) for each in below))
                _check_shares(f"an element of {name}", *below)


def _check_shares(name: str, low: torch.Tensor, high: torch.Tensor) -> None:
    """Fails if `low` is significantly above `high`. Each has a row for each draw."""
    error = ((low.var(0) + high.var(0)) / DRAWS).sqrt()
    excess = (low.mean(0) - high.mean(0) - STANDARD_ERRORS * error).flatten()
    if excess.max() > 1e-9:
        one, other = (each.mean(0).flatten()[excess.argmax()] for each in (low, high))
        raise MismatchError(
            f"{name} has another distribution than on the CPU: {one:.1%} of the values are below "
            f"some mark on one side, and {other:.1%} on the other"
        )


def _draws(draw: Callable[[], Any]) -> dict[str, tuple[torch.Tensor, float]]:
    """For each result, a row of values for each draw, and the rounding error of its dtype."""
    results = [dict(trees.leaves(draw())) for _ in range(DRAWS)]
    stacked = {}
    for name, first in results[0].items():
        if isinstance(first, torch.Tensor) and first.numel():
            values = torch.stack([on_host(result[name]) for result in results]).resolve_conj()
            values = torch.view_as_real(values) if values.is_complex() else values
            rows = (
                values.double().reshape(DRAWS, -1).nan_to_num(NOT_FINITE, NOT_FINITE, -NOT_FINITE)
            )
            stacked[name] = rows, DEFAULT_TOLERANCES.get(first.dtype, (0.0, 0.0))[0]
    return stacked
