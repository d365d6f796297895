"""Timing two things side by side, so that a machine's drift and noise fall on both."""

import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from torch_graft._paths import IS_EDITABLE

if IS_EDITABLE and os.environ.get("BENCH_UNOPTIMISED") != "1":
    raise SystemExit(
        "this is an editable install, whose bridge is not optimised; run `make setup` first, "
        "or set BENCH_UNOPTIMISED=1 to time only large kernels"
    )
if IS_EDITABLE:
    print("The bridge is not optimised, so do not quote these figures.", file=sys.stderr)


class Figure(NamedTuple):
    name: str
    value: float
    limit: float | None
    detail: str

    def __str__(self) -> str:
        if self.limit is None:
            return f"{self.name:<52}{self.value:>7.2f}{'':<21}{self.detail}"
        verdict = "ok" if self.value <= self.limit else "MISSED"
        return f"{self.name:<52}{self.value:>7.2f}  {verdict:<7}limit {self.limit:<6g}{self.detail}"


class Choice(NamedTuple):
    """Which rows of a group to measure, and how."""

    pattern: str
    has_tinygrad: bool
    is_processor_time: bool

    def includes(self, name: str) -> bool:
        return bool(re.search(self.pattern, name))


def seconds(run: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    run()
    return clock() - start


def describe(duration: float) -> str:
    if duration >= 1:
        return f"{duration:.2f} s"
    return f"{duration * 1e6:.2f} us" if duration < 1e-3 else f"{duration * 1e3:.1f} ms"


def alternate(
    ours: Callable[[], float], theirs: Callable[[], float], rounds: int, budget_s: float = math.inf
) -> list[tuple[float, float]]:
    """Rounds that alternate which side goes first, after one to warm up.

    They stop early once the budget is spent, but not before there are three.
    """
    pairs: list[tuple[float, float]] = []
    start = time.perf_counter()
    while len(pairs) <= rounds and (len(pairs) <= 3 or time.perf_counter() - start < budget_s):
        if len(pairs) % 2:
            pairs.append((ours(), theirs()))
        else:
            baseline = theirs()
            pairs.append((ours(), baseline))
    return pairs[1:]


def ratio(
    name: str,
    limit: float | None,
    ours: Callable[[], float],
    theirs: Callable[[], float],
    rounds: int,
) -> Figure:
    """The median of the rounds' ratios."""
    pairs = alternate(ours, theirs, rounds)
    medians = [describe(statistics.median(side)) for side in zip(*pairs, strict=True)]
    value = statistics.median(a / b for a, b in pairs)
    return Figure(name, value, limit, f"{medians[0]} against {medians[1]}")
