"""Which way each op went."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from torch_graft._device._state import backend


def route_counts() -> dict[str, Counter[str]]:
    """How often each op took each route: kernel, program, transfer, rule, borrowed, fallback."""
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


def program_stats() -> dict[str, int]:
    """How many kernels this process has 'compiled', 'loaded' from the disk, and 'launched'."""
    return dict(zip(("compiled", "loaded", "launched"), backend.program_stats(), strict=True))
