"""A test case, and its result."""

import dataclasses
import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch

if TYPE_CHECKING:
    from torch_graft._conformance.context import Context


class NotApplicableError(Exception):
    """There is nothing to test, as the CPU does not run it or the device has no such part."""


class MissingLayoutError(Exception):
    """The device clearly refused a layout that it does not claim to have."""


class Case(NamedTuple):
    id: str  # "ops/add/float32/forward". Cases that differ only in the last part share samples.
    run: "Callable[[Context], None]"
    op: str | None = None
    dtype: torch.dtype | None = None
    is_quick: bool = True
    needs_new_process: bool = False


class Status(str, enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    EXPECTED_FAILURE = "expected failure"
    SKIPPED = "skipped"
    NOT_APPLICABLE = "not applicable"


# A test's route is the first of these that any of its ops took. A Python rule may compute anywhere,
# so like a fallback or a borrowed kernel it does not count as support by the device.
ROUTES = {
    "fallback": "host fallback",
    "borrowed": "borrowed from the CPU",
    "rule": "Python rule",
    "program": "program",
    "kernel": "plugin kernel",
}
NO_ROUTE = "none"
ROUTE_TITLES = {**dict(reversed(ROUTES.items())), NO_ROUTE: "only views and copies"}


@dataclasses.dataclass
class Result:
    id: str
    op: str | None
    dtype: str | None
    status: Status
    message: str = ""
    seconds: float = 0
    ops_by_route: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    command: str = ""  # Reproduces a failure.

    @property
    def suite(self) -> str:
        return self.id.partition("/")[0]

    @property
    def route(self) -> str:
        return next((route for route in ROUTES if route in self.ops_by_route), NO_ROUTE)
