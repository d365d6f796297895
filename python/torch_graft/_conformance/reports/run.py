"""A finished run, and the figures that all reports share."""

import dataclasses
from collections import Counter, defaultdict

from torch_graft._conformance.cases import ROUTE_TITLES, Result, Status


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
