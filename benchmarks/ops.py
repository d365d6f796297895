"""The cost of one small op, and of one allocation."""

import timeit
from collections.abc import Callable, Iterator

import torch
from timing import Figure, ratio

CALLS = 5000
ROUNDS = 41


def timer(statement: str, device: str) -> Callable[[], float]:
    names = {"torch": torch, "device": torch.device(device)}
    names |= {name: torch.rand(16).add(1).to(device) for name in "xy"}
    loop = timeit.Timer(statement, globals=names)
    return lambda: loop.timeit(CALLS) / CALLS


def against_cpu(statement: str, route: str | None, limit: float, device: str = "host") -> Figure:
    module = torch.get_device_module(device)
    ours = timer(statement, device)
    module.reset_route_counts()
    ours()
    routes = {name for name, counts in module.route_counts().items() if counts}
    assert routes == {route} - {None}, f"{statement} took {routes}"
    name = f"{statement}, by {route}" if route else statement
    return ratio(name, limit, ours, timer(statement, "cpu"), ROUNDS)


def figures() -> Iterator[Figure]:
    for statement in ("x + y", "x - y", "x * y", "x / y", "x * 2", "x.add_(y)"):
        yield against_cpu(statement, "kernel", 1.0)
    for statement in ("x.sin()", "torch.maximum(x, y)", "x.cumsum(0)", "x.sum()", "x.abs()"):
        yield against_cpu(statement, "fallback", 2.0)
