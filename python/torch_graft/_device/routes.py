"""Which way each op went."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from torch_graft._device._state import backend


def route_counts() -> dict[str, Counter[str]]:
    """For each of 'kernel', 'transfer', 'fallback' and 'rule', how often each op took the route."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    counts |= {route: Counter() for route in ("kernel", "transfer", "fallback")}
    for op, route, count in backend.routes():
        counts[route][op] += count
    return counts


def reset_route_counts() -> None:
    backend.reset_routes()


@contextlib.contextmanager
def fallback_policy(policy: str) -> Iterator[None]:
    """A context in which all threads follow 'allow', 'warn' or 'error', as in GRAFT_FALLBACK."""
    previous = backend.set_fallback_policy(policy)
    try:
        yield
    finally:
        backend.set_fallback_policy(previous)
