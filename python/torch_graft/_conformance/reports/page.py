"""One self-contained page. Its script builds it from JSON, and only ever sets text."""

import json
from pathlib import Path

from torch_graft._conformance.cases import NO_ROUTE, ROUTE_TITLES, ROUTES
from torch_graft._conformance.description import DTYPES
from torch_graft._conformance.reports.run import Run

TEMPLATE = Path(__file__).with_suffix(".html")


def as_html(run: Run) -> str:
    route_sets: dict[str, int] = {}  # Tests share a few of them, which would fill the page.
    tests = []
    # Rows appear in this order: suites as they ran, and their ops by name.
    suites = list(dict.fromkeys(r.suite for r in run.results))
    for r in sorted(run.results, key=lambda r: (suites.index(r.suite), (r.op or "").lower())):
        routes = route_sets.setdefault(json.dumps(r.ops_by_route), len(route_sets))
        tests.append([r.id, r.op, r.dtype, r.status, r.route, routes, r.message, r.command])
    data = {
        "device": run.device,
        "about": f"{run.hardware} · PyTorch {run.torch_version} · {run.seconds:.0f} s",
        "verdict": run.verdict,
        "dtypes": list(DTYPES),
        "routes": {route: ROUTE_TITLES[route] for route in (*ROUTES, NO_ROUTE)},
        "routeSets": list(map(json.loads, route_sets)),
        "tests": tests,
    }
    # Without a "<", no text can end the script element or open a comment in it.
    inert = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return TEMPLATE.read_text(encoding="utf-8").replace("RUN_AS_JSON", inert)
