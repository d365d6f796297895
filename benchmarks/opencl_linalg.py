"""Fourier transforms and linear algebra on `ocl`, against PyTorch's CPU, in float32."""

from collections.abc import Iterator

from side_by_side import Case, single
from timing import Choice, Figure

# Each case, and its target.
ROWS: list[tuple[Case, float]] = []


def figures(choice: Choice) -> Iterator[Figure]:
    for each, target in ROWS:
        yield from single(each, target, choice)
