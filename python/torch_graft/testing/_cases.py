"""What a description says about one test."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import torch

from torch_graft import _torch
from torch_graft._conformance.description import DTYPES, Description, Tolerance, dtype_name

_Answer = TypeVar("_Answer")


class Case(NamedTuple):
    description: Description
    name: str
    op: str | None
    dtypes: tuple[torch.dtype, ...]

    @classmethod
    def of(cls, description: Description, name: str, parameters: Mapping[str, Any]) -> "Case":
        dtypes = parameters.get("dtypes", parameters.get("dtype"))
        dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes]
        known = tuple(dtype for dtype in dtypes if isinstance(dtype, torch.dtype))
        return cls(description, name, _op_of(parameters), known)

    def skip_reason(self) -> str | None:
        description = self.description
        declared = description.dtypes_for(self.op) if self.op else description.dtypes
        for dtype in self.dtypes:
            # A description cannot name other dtypes, such as qint8.
            if dtype in DTYPES.values() and dtype not in declared:
                where = f" for {self.op}" if dtype in description.dtypes else ""
                return f"{description.device} has no {dtype_name(dtype)}{where}"
        return self._first(description.skip_reason)

    def expected_failure_reason(self) -> str | None:
        return self._first(self.description.expected_failure_reason)

    def _first(self, ask: Callable[..., _Answer | None]) -> _Answer | None:
        answers = (ask(self.name, self.op, dtype) for dtype in self.dtypes or [None])
        return next(filter(None, answers), None)

    @contextlib.contextmanager
    def tolerances(self) -> Iterator[None]:
        """A context in which assert_close and assertEqual allow what the description does."""
        if not self.description.tolerances:
            yield
            return
        original = _torch.comparison.get_tolerances

        def get_tolerances(*compared: Any, **given: Any) -> tuple[float, float]:
            rtol, atol = original(*compared, **given)
            for item in compared:
                if floor := self._floor(getattr(item, "dtype", item)):
                    rtol, atol = max(rtol, floor.rtol), max(atol, floor.atol)
            return rtol, atol

        with mock.patch.object(_torch.comparison, "get_tolerances", get_tolerances):
            yield

    def _floor(self, compared: torch.dtype) -> Tolerance | None:
        # The indices and sizes that a test of floats compares stay exact.
        if not (compared.is_floating_point or compared.is_complex or compared in self.dtypes):
            return None
        return self._replace(dtypes=self.dtypes or (compared,))._first(self.description.tolerance)


def _op_of(parameters: Mapping[str, Any]) -> str | None:
    for key in ("op", "module_info", "optim_info"):
        entry = parameters.get(key)
        if isinstance(entry, str):
            return entry
        if hasattr(entry, "get_decorators"):
            from torch_graft._conformance import databases  # It takes seconds to import.

            return databases.name_of(entry)
    return None
