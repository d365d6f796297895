"""Times `nv` beside torch.cuda on the same card, and checks that their results agree.

PyTorch runs backward for one accelerator in a process, so each side has a process of its own, and
they take turns.
"""

import argparse
import contextlib
import math
import multiprocessing
import sys
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from timing import ratio

from gpu import side

ROUNDS = 5
T = TypeVar("T")


class Side:
    """A process that runs the functions of `side`. One that crashes is replaced."""

    def __init__(self, device: str, group: str, is_tiny: bool) -> None:
        self._arguments = device, group, is_tiny
        self._ahead: dict[int, futures.Future[side.Prepared]] = {}
        self._start()

    def _start(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._process = futures.ProcessPoolExecutor(1, spawn, side.start, self._arguments)

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._process.submit(function, *arguments).result()
        except futures.BrokenExecutor:
            self._start()
            raise

    def prepare_ahead(self, number: int) -> "futures.Future[side.Prepared]":
        self._ahead[number] = self._process.submit(side.prepare, number)
        return self._ahead[number]

    def prepare(self, number: int) -> side.Prepared:
        """What was prepared ahead may have failed for want of the memory that others held."""
        ahead = self._ahead.pop(number, None)
        return ahead.result() if ahead and not ahead.exception() else self.ask(side.prepare, number)

    def release(self) -> None:
        with contextlib.suppress(futures.BrokenExecutor):
            self.ask(side.release)

    def end(self) -> None:
        self._process.shutdown()


def measure(number: int, name: str, tolerance: float, ours: Side, theirs: Side) -> bool:
    """Prints a case's line. Returns whether it ran on the device and gave the peer's result."""
    our_case, their_case = ours.prepare(number), theirs.prepare(number)
    (our_seconds, our_peak), (their_seconds, their_peak) = (
        each.ask(side.calibrate) for each in (ours, theirs)
    )
    figure = ratio(
        name, None, lambda: ours.ask(side.seconds), lambda: theirs.ask(side.seconds), ROUNDS
    )
    notes = [figure.detail]
    for amount, unit in ((our_case.least_bytes / 1e9, "GB/s"), (our_case.flops / 1e12, "TFLOP/s")):
        if amount:
            notes += [f"{amount / our_seconds:.0f} against {amount / their_seconds:.0f} {unit}"]
    if their_peak > 1e8:
        notes += [f"peak {our_peak / 1e9:.1f} against {their_peak / 1e9:.1f} GB"]
    distance = math.dist(our_case.sample, their_case.sample) / math.hypot(*their_case.sample)
    agrees = distance <= tolerance
    notes += [f"results {distance:.0e} apart" + (", WHICH IS WRONG" if not agrees else "")]
    if our_case.fallbacks:
        notes += [f"NOT ALL ON THE DEVICE: {' '.join(our_case.fallbacks)}"]
    print(f"{name:<40}{figure.value:>7.2f}  {'; '.join(notes)}")
    return agrees and not our_case.fallbacks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["ops", "models"])
    parser.add_argument("--only", default="", help="the cases with this in their name")
    parser.add_argument("--tiny", action="store_true", help="rehearse: tiny sizes, beside the CPU")
    options = parser.parse_args()

    def pair() -> tuple[Side, Side]:
        peer = "cpu" if options.tiny else "cuda"
        return Side("nv", options.group, options.tiny), Side(peer, options.group, options.tiny)

    spare = [pair()]
    hardware, listed = spare[0][0].ask(side.describe)
    print(f"nv on {hardware}: time as a ratio to {'the CPU' if options.tiny else 'torch.cuda'}")
    by_process: dict[str, list[int]] = {}
    for number, (name, _, process) in enumerate(listed):
        if options.only in name:
            by_process.setdefault(process, []).append(number)

    # Compiling takes minutes of one core, so all compile at once, and nothing is timed meanwhile.
    pairs = [(spare.pop() if spare else pair(), numbers) for numbers in by_process.values()]
    futures.wait([each.prepare_ahead(numbers[0]) for both, numbers in pairs for each in both])
    for both, _ in pairs:
        for each in both:
            each.release()

    has_passed = bool(pairs)
    for both, numbers in pairs:
        for number in numbers:
            name, tolerance, _ = listed[number]
            try:
                has_passed &= measure(number, name, tolerance, *both)
            except Exception as error:
                print(f"{name:<40} FAILED: {error!r}")
                has_passed = False
        for each in both:
            each.end()
    return not has_passed


if __name__ == "__main__":
    sys.exit(main())
