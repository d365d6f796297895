"""Which tests to run."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from torch_graft._conformance import databases
from torch_graft._conformance.cases import Case, Result, Status
from torch_graft._conformance.description import DTYPES, Description, matches
from torch_graft._conformance.suites import (
    collectives,
    compiled,
    contract,
    dtypes,
    models,
    modules,
    ops,
    optimizers,
    runtime,
    sparse,
)
from torch_graft._errors import GraftError, nearest, tell
from torch_graft._startup import bridge_build

# The simplest first, so that the first failure is the most telling one.
SUITES = (
    contract,
    dtypes,
    runtime,
    ops,
    sparse,
    modules,
    optimizers,
    models,
    compiled,
    collectives,
)


def select(description: Description, options: argparse.Namespace) -> list[Case]:
    every = [case for suite in SUITES for case in suite.cases(description)]
    every = [case for case in every if not case.dtype or case.dtype in description.dtypes]
    _warn_of_idle_patterns(description, every)
    chosen = [case for case in every if case.is_quick or not options.quick]
    for pattern in options.only:
        if not any(_selects(pattern, case) for case in every):
            raise GraftError(f"--only {pattern!r} names no test; {_suggest(pattern, every)}")
    if options.only:
        chosen = [case for case in chosen if any(_selects(p, case) for p in options.only)]
    if options.op:
        _check_names("op", options.op, list(databases.names()))
        chosen = [case for case in chosen if case.op in options.op]
    if options.dtype:
        _check_names("dtype", options.dtype, list(DTYPES))
        chosen = [case for case in chosen if case.dtype in map(DTYPES.get, options.dtype)]
    if options.failed:
        failed = last_failures(description.device)
        if not failed:
            raise GraftError(f"no failure of {description.device} is on record, so no test ran")
        chosen = [case for case in chosen if case.id in failed]
    if not chosen:
        raise GraftError("no test meets all of the filters, so no test ran")
    return chosen


def _selects(pattern: str, case: Case) -> bool:
    return matches(case.id, pattern) or matches(case.id, f"{pattern.rstrip('/')}/*")


def _suggest(pattern: str, cases: Sequence[Case]) -> str:
    depth = pattern.count("/") + 1
    starts = {"/".join(case.id.split("/")[:depth]) for case in cases}
    return f"did you mean {nearest(pattern, starts)!r}?"


def _check_names(kind: str, names: list[str], valid: list[str]) -> None:
    for name in names:
        if name not in valid:
            raise GraftError(f"unknown {kind} {name!r}; did you mean {nearest(name, valid)!r}?")


def _warn_of_idle_patterns(description: Description, cases: Sequence[Case]) -> None:
    """Warns of patterns that match no test, which may exist in another version of PyTorch.

    A pattern with no slash names a pytest test, and is skipped.
    """
    for scope, _ in (*description.tolerances, *description.skips, *description.expected_failures):
        for pattern in scope.tests:
            if any(matches(case.id, pattern) for case in cases):
                continue
            if any(_selects(pattern, case) for case in cases):  # As --only would take it.
                whole = f"{pattern.rstrip('/')}/*"
                tell(f"{description.path}: {pattern!r} names no test; did you mean {whole!r}?")
            elif "/" in pattern.partition("[")[0]:
                tell(f"{description.path}: {pattern!r} names no test; {_suggest(pattern, cases)}")


def _record_of(device: str) -> Path:
    return bridge_build.cache_folder() / f"failures-{device}.json"


def last_failures(device: str) -> set[str]:
    try:
        return set(json.loads(_record_of(device).read_bytes()))
    except (OSError, ValueError, TypeError):
        return set()


def remember_failures(device: str, results: Sequence[Result]) -> None:
    """Earlier failures stay on record until they have run again."""
    failed = last_failures(device) - {result.id for result in results}
    failed |= {result.id for result in results if result.status == Status.FAILED}
    try:
        _record_of(device).write_text(json.dumps(sorted(failed)))
    except OSError as error:
        tell(f"--failed will not know of this run: {error}")
