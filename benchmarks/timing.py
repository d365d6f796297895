"""Timing two things side by side, so that a machine's drift and noise fall on both."""

import os
import statistics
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
    print("The bridge is not optimised, so do not quote these figures.")


class Figure(NamedTuple):
    name: str
    value: float
    limit: float | None
    detail: str

    def __str__(self) -> str:
        if self.limit is None:
            return f"{self.name:<46}{self.value:>7.2f}{'':<21}{self.detail}"
        verdict = "ok" if self.value <= self.limit else "MISSED"
        return f"{self.name:<46}{self.value:>7.2f}  {verdict:<7}limit {self.limit:<6g}{self.detail}"


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def describe(duration: float) -> str:
    if duration >= 1:
        return f"{duration:.2f} s"
    return f"{duration * 1e6:.2f} us" if duration < 1e-3 else f"{duration * 1e3:.1f} ms"


def ratio(
    name: str,
    limit: float | None,
    ours: Callable[[], float],
    theirs: Callable[[], float],
    rounds: int,
) -> Figure:
    """The median ratio over rounds that alternate which side goes first, after one to warm up."""
    pairs = []
    for number in range(rounds + 1):
        if number % 2:
            pairs.append((ours(), theirs()))
        else:
            baseline = theirs()
            pairs.append((ours(), baseline))
    medians = [describe(statistics.median(side)) for side in zip(*pairs[1:], strict=True)]
    value = statistics.median(a / b for a, b in pairs[1:])
    return Figure(name, value, limit, f"{medians[0]} against {medians[1]}")
