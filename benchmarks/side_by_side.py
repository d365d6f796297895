"""One piece of work on `ocl`, on PyTorch's CPU and in tinygrad: checked, and then timed."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from timing import Choice, Figure, alternate, describe, seconds

Call = Callable[[], Sequence[Any]]  # Queues the work, and returns its tensors.

SAMPLE_S = 0.03  # Shorter calls are repeated.
PAUSE_S = 0.01  # The other side's idle threads spin for a while, on the same cores.
MAX_ROUNDS = 15


class Case(NamedTuple):
    name: str
    make: Callable[[str], Call]  # From a device's name. Each device gets the same values.
    make_tinygrad: Callable[[], Call] | None = None
    tolerance: float = 1e-4  # Of each error, as a share of the result's largest magnitude.
    budget_s: float = 0.7  # For the rounds, of which there are at least three.


class Ratios(NamedTuple):
    """To the time on PyTorch's CPU."""

    ocl: float
    tinygrad: float | None
    cpu_s: float

    def figure(self, name: str, limit: float | None) -> Figure:
        detail = f"{describe(self.ocl * self.cpu_s)} against {describe(self.cpu_s)}"
        detail += f"; tinygrad {self.tinygrad:.2f}" if self.tinygrad else ""
        return Figure(name, self.ocl, limit, detail)


def check(name: str, results: Sequence[Any], expected: Sequence[Any], tolerance: float) -> None:
    for got, want in zip(results, expected, strict=True):
        bound = tolerance * want.abs().max().item() if want.is_floating_point() else 0
        torch.testing.assert_close(
            got.cpu().to(want.dtype), want, rtol=0, atol=bound, msg=lambda why: f"{name}: {why}"
        )


def sampler(call: Call, wait: Callable[[], object], choice: Choice) -> Callable[[], float]:
    """Gives the seconds of one call. Each sample sets the repeats of the next."""
    repeats, clock = 1, time.process_time if choice.is_processor_time else time.perf_counter

    def run() -> None:
        for _ in range(repeats):
            call()
        wait()

    def sample() -> float:
        nonlocal repeats
        time.sleep(PAUSE_S)
        duration = seconds(run, clock) / repeats
        repeats = math.ceil(SAMPLE_S / duration)
        return duration

    return sample


def tinygrad_seconds(case: Case, call: Call, expected: Sequence[Any], choice: Choice) -> float:
    import on_tinygrad

    check(f"{case.name} in tinygrad", on_tinygrad.to_torch(call()), expected, case.tolerance)
    call()  # Its JIT records the second call, and replays it from then on.
    on_tinygrad.wait()
    sample = sampler(call, on_tinygrad.wait, choice)
    samples = [sample()]
    while len(samples) < 5 and sum(samples) < case.budget_s / 2:
        samples.append(sample())
    return min(samples)  # There are few, so tinygrad gets the benefit of the doubt.


def measure(case: Case, choice: Choice) -> Ratios:
    on_ocl, on_cpu = case.make("ocl"), case.make("cpu")
    expected = [tensor.detach().clone() for tensor in on_cpu()]
    check(case.name, on_ocl(), expected, case.tolerance)
    ours = sampler(on_ocl, torch.accelerator.synchronize, choice)
    theirs = sampler(on_cpu, lambda: None, choice)
    pairs = alternate(ours, theirs, MAX_ROUNDS, case.budget_s)
    cpu_s = statistics.median(baseline for _, baseline in pairs)
    tinygrad = None
    if case.make_tinygrad and choice.has_tinygrad:
        tinygrad = tinygrad_seconds(case, case.make_tinygrad(), expected, choice) / cpu_s
    return Ratios(statistics.median(a / b for a, b in pairs), tinygrad, cpu_s)


def single(case: Case, target: float, choice: Choice) -> Iterator[Figure]:
    if choice.includes(case.name):
        ratios = measure(case, choice)
        yield ratios.figure(case.name, target)
        yield from _to_tinygrad(case.name, [ratios])


def spread(row: str, cases: list[Case], target: float | None, choice: Choice) -> Iterator[Figure]:
    """Each shape. Then, if none was left out, their mean and the worst, which may be twice it."""
    found = {}
    for case in cases:
        if choice.includes(name := f"{row} {case.name}"):
            found[case.name] = measure(case._replace(name=name), choice)
            yield found[case.name].figure(name, None)
    if len(found) < len(cases):
        return
    mean = statistics.geometric_mean(ratios.ocl for ratios in found.values())
    yield Figure(f"{row}, geometric mean", mean, target, f"of {len(found)} shapes")
    worst = max(found, key=lambda shape: found[shape].ocl)
    yield Figure(f"{row}, worst shape", found[worst].ocl, target and 2 * target, worst)
    yield from _to_tinygrad(row, list(found.values()))


def _to_tinygrad(row: str, found: list[Ratios]) -> Iterator[Figure]:
    if pairs := [(ratios.ocl, ratios.tinygrad) for ratios in found if ratios.tinygrad]:
        ours, theirs = map(statistics.geometric_mean, zip(*pairs, strict=True))
        detail = f"{ours:.2f} against {theirs:.2f} times the CPU's time"
        yield Figure(f"{row}, to tinygrad", ours / theirs, 1.0, detail)
