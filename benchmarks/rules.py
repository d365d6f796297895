"""What rules cost the ops that have none, and what one costs."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch_graft
from ops import ROUNDS, against_cpu, timer
from timing import Figure, ratio


def passing_on(*args: Any, **kwargs: Any) -> Any:
    return torch_graft.call_next(*args, **kwargs)


def under_rule(op: str, measure: Callable[[], float]) -> Callable[[], float]:
    def measure_under_rule() -> float:
        with torch_graft.register_rule(op, "host", passing_on):
            return measure()

    return measure_under_rule


def figures() -> Iterator[Figure]:
    add = timer("x + y", "host")
    yield ratio("x + y, with a rule for mul / with none", 1.03, under_rule("mul", add), add, ROUNDS)

    torch_graft.register_rule("add", "host", passing_on).remove()
    yield against_cpu("x + y", "kernel", 1.0)._replace(name="x + y, its rule removed")

    # Both have only a composite kernel, and the first stays intercepted once it has had a rule.
    torch_graft.register_rule("ones_like", "host", passing_on).remove()
    ones, zeros = timer("torch.ones_like(x)", "host"), timer("torch.zeros_like(x)", "host")
    yield ratio("ones_like, its rule removed / zeros_like", 1.5, ones, zeros, ROUNDS)

    def kernel(x: torch.Tensor) -> torch.Tensor:
        return x

    library = torch.library.Library("graft_benchmark", "DEF")
    for name in ("by_rule", "by_kernel"):
        library.define(f"{name}(Tensor x) -> Tensor")
    library.impl("by_kernel", kernel, "PrivateUse1")
    with torch_graft.register_rule("graft_benchmark::by_rule", "host", kernel):
        rule, pytorchs = (
            timer(f"torch.ops.graft_benchmark.by_{n}(x)", "host") for n in ("rule", "kernel")
        )
        yield ratio("a rule in Python / a kernel in Python", 4.0, rule, pytorchs, 5)
