"""A finished run, and the figures that all reports share."""

import dataclasses
from collections import Counter, defaultdict
from typing import NamedTuple

from torch_graft._conformance.cases import ROUTE_TITLES, Result, Status

OFF_DEVICE = ("fallback", "borrowed", "rule")


class Coverage(NamedTuple):
    """Of the OpInfo entries in one dtype, by their tests `forward` and `backward`."""

    entries: list[str]
    left: dict[str, list[str]]  # For an entry, the ops that left the device or how it did not pass.


@dataclasses.dataclass
class Run:
    device: str
    hardware: str
    torch_version: str
    seconds: float
    not_run: int  # After an interruption.
    results: list[Result]

    def counts(self, suite: str | None = None) -> Counter[Status]:
        return Counter(result.status for result in self.results if suite in (None, result.suite))

    @property
    def has_passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def verdict(self) -> str:
        counts = self.counts()
        if self.not_run:
            return f"interrupted, with {self.not_run} tests not run"
        if counts[Status.FAILED]:
            return f"failed {counts[Status.FAILED]} of {len(self.results)} tests"
        if not counts[Status.PASSED] + counts[Status.EXPECTED_FAILURE]:
            return "failed, as every test was skipped or did not apply"
        return "passed"

    def support(self) -> dict[str, Counter[str]]:
        """For each dtype, how many OpInfo entries pass forward by each route."""
        by_dtype: dict[str, Counter[str]] = defaultdict(
            lambda: Counter(dict.fromkeys(ROUTE_TITLES, 0))
        )
        for result in self.results:
            is_forward = result.suite == "ops" and result.id.endswith("/forward")
            if is_forward and result.dtype and result.status == Status.PASSED:
                by_dtype[result.dtype][result.route] += 1
        return dict(by_dtype)

    def coverage(self) -> dict[str, Coverage]:
        by_dtype: dict[str, Coverage] = defaultdict(lambda: Coverage([], {}))
        for result in self.results:
            counts = result.suite == "ops" and result.id.endswith(("/forward", "/backward"))
            if not (counts and result.op and result.dtype):
                continue
            if result.status == Status.NOT_APPLICABLE:
                continue
            entries, left = by_dtype[result.dtype]
            if result.op not in entries:
                entries.append(result.op)
            causes = {op for route in OFF_DEVICE for op in result.ops_by_route.get(route, ())}
            if result.status != Status.PASSED:
                causes.add(result.status.value)
            if causes:
                left[result.op] = sorted({*causes, *left.get(result.op, ())})
        return dict(by_dtype)
