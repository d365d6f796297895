"""For a person at a terminal."""

from torch_graft._conformance.cases import ROUTE_TITLES, Result, Status
from torch_graft._conformance.description import DTYPES
from torch_graft._conformance.reports.run import Coverage, Run
from torch_graft._errors import printable
from torch_graft._tools.table import table

MOST_NAMED = 20


def failure(result: Result) -> str:
    lines = [*result.message.splitlines()]
    lines += [
        f"{ROUTE_TITLES[route]}: {', '.join(ops)}"
        for route, ops in result.ops_by_route.items()
        if route != "fallback"
    ]
    lines += [f"$ {result.command}"]
    return "\n  ".join([f"FAILED {result.id}", *map(printable, lines)])


def _staying(dtype: str, coverage: Coverage) -> str:
    total, left = len(coverage.entries), coverage.left
    lines = [
        f"{dtype}: {total - len(left)} of {total} ops pass with no fallback, forward and backward"
    ]
    if len(left) <= MOST_NAMED:
        lines += [f"{name}: {', '.join(causes)}" for name, causes in sorted(left.items())]
    return "\n  ".join(lines)


def summary(run: Run) -> str:
    suites = dict.fromkeys(result.suite for result in run.results)
    rows = [[suite, *map(run.counts(suite).__getitem__, Status)] for suite in suites]
    rows.append(["all", *map(run.counts().__getitem__, Status)])
    parts = [table(["tests", *(status.value for status in Status)], rows)]
    if support := run.support():
        rows = [[d, *(support[d][r] for r in ROUTE_TITLES)] for d in DTYPES if d in support]
        parts.append(table(["ops that pass, by route", *ROUTE_TITLES.values()], rows))
    if coverage := run.coverage():
        parts.append("\n".join(_staying(d, coverage[d]) for d in DTYPES if d in coverage))
    place = printable(f"{run.device} ({run.hardware})")
    parts.append(f"{place} on PyTorch {run.torch_version}, in {run.seconds:.0f} s: {run.verdict}")
    return "\n" + "\n\n".join(parts)
