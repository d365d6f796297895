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


def against_kernel(title: str, op: str, function: Callable[[torch.Tensor], torch.Tensor]) -> Figure:
    library = torch.library.Library("graft_benchmark", "FRAGMENT")
    names = f"{op}_by_rule", f"{op}_by_kernel"
    for name in names:
        library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(names[1], function, "PrivateUse1")
    with torch_graft.register_rule(f"graft_benchmark::{names[0]}", "host", function):
        rule, pytorchs = (timer(f"torch.ops.graft_benchmark.{name}(x)", "host") for name in names)
        return ratio(title, 4.0, rule, pytorchs, 5)


def figures() -> Iterator[Figure]:
    add = timer("x + y", "host")
    yield ratio("x + y, with a rule for mul / with none", 1.03, under_rule("mul", add), add, ROUNDS)

    torch_graft.register_rule("add", "host", passing_on).remove()
    yield against_cpu("x + y", "kernel", 1.0)._replace(name="x + y, its rule removed")

    # Both have only a composite kernel, and the first stays intercepted once it has had a rule.
    torch_graft.register_rule("ones_like", "host", passing_on).remove()
    ones, zeros = timer("torch.ones_like(x)", "host"), timer("torch.zeros_like(x)", "host")
    yield ratio("ones_like, its rule removed / zeros_like", 1.5, ones, zeros, ROUNDS)

    other = torch.ones(16, device="host")
    yield against_kernel("a rule in Python / a kernel in Python", "other", lambda x: other)
    # Only the rule's result is copied, so that it does not share the argument's memory.
    yield against_kernel("the same, returning its argument", "same", lambda x: x)
