"""Each of the device's backends for torch.compile gives what the CPU gives eagerly."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

from torch_graft._conformance import databases, layouts
from torch_graft._conformance.cases import Case
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.compiling import CompilingContext, OpContext
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import Description
from torch_graft._conformance.gradients import gradients
from torch_graft._conformance.suites import models, ops

QUICK_MODELS = {models.mlp}
QUICK_OPS = {"add", "cat", "index_select", "matmul", "softmax", "sum"}


def cases(description: Description) -> Iterator[Case]:
    behaviours = (dynamic_shapes, offsets, mutation, aliasing, random, autocast, graph_break)
    for backend in description.compile_backends:
        prefix = f"compile/{backend}"
        for behaviour in behaviours:
            run = functools.partial(_compiled, behaviour, CompilingContext, backend)
            yield Case(f"{prefix}/functions/{behaviour.__name__}", run, dtype=torch.float32)
        for name, op in databases.OPS.items():
            if torch.float32 not in op.supported_dtypes("cpu") & description.dtypes_for(name):
                continue
            has_backward = torch.float32 in op.supported_backward_dtypes("cpu")
            for variant in [ops.forward] + [ops.backward] * has_backward:
                check = functools.partial(variant, op=op, dtype=torch.float32)
                run = functools.partial(_compiled, check, OpContext, backend)
                test = f"{prefix}/ops/{name}/{variant.__name__}"
                yield Case(test, run, name, torch.float32, is_quick=name in QUICK_OPS)
        for task in models.TASKS:
            check = functools.partial(
                models.train, task=task, make_optimizer=models.OPTIMIZERS["sgd"]
            )
            run = functools.partial(_compiled, check, CompilingContext, backend)
            test = f"{prefix}/models/{task.__name__}"
            yield Case(test, run, dtype=torch.float32, is_quick=task in QUICK_MODELS)


def _compiled(
    check: Callable[[Context], None], kind: type[CompilingContext], backend: str, context: Context
) -> None:
    check(kind(context, backend=backend))


def _compare_calls(context: Context, function: Callable[..., Any], *calls: tuple[Any, ...]) -> None:
    """One compiled function gets each tuple of arguments in turn."""

    def compute(place: Placement) -> dict[str, Any]:
        run, outcome = place.function(function), {}
        for number, args in enumerate(map(place, calls), 1):
            result = run(*args)
            outcome[f"call {number}"] = {"result": result, "arguments afterwards": args}
            if args[0].requires_grad:
                outcome[f"call {number}"] |= gradients(result, {"argument": args}, place)
        return outcome

    context.compare(compute, writes_inputs=True)


def dynamic_shapes(context: Context) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return (x.flatten()[len(x) :].sin() / len(x)).softmax(0)

    calls = [(torch.randn(rows, 4, requires_grad=True),) for rows in (3, 5, 8, 33)]
    _compare_calls(context, function, *calls)


def offsets(context: Context) -> None:
    """Dynamo does not trace anew for another offset."""
    whole = torch.randn(12, 5)
    inputs = whole[:4], whole[3:7], whole[8:], layouts.strided(whole[:4])
    _compare_calls(context, lambda x: x[1:].t() * 3 - x[0, 0], *((x,) for x in inputs))


def mutation(context: Context) -> None:
    def function(x: torch.Tensor, y: torch.Tensor) -> Any:
        before = y.sin()
        x.mul_(2)[0].add_(1)
        return before, y.cos()

    whole = torch.randn(5, 4)
    _compare_calls(context, function, (layouts.offset(torch.randn(3, 4)), torch.randn(3, 4)))
    _compare_calls(context, function, (whole[:3], whole[2:]))


def aliasing(context: Context) -> None:
    """A write to a result shows in what it is a view of, and nowhere else."""
    given = torch.randn(3, 4)

    def function(x: torch.Tensor) -> Any:
        y = x.sin()
        return x[1:], y, y.t()[2:], y.clone(), x.clone()

    def compute(place: Placement) -> dict[str, Any]:
        x = place(given)
        results = place.function(function)(x)
        for number, result in enumerate(results):
            result.add_(2**number)
        return {"after a write to each, result": results, "the input": x}

    context.compare(compute, writes_inputs=True)


def random(context: Context) -> None:
    """A backend may draw other numbers than eager ops do."""
    ones = torch.ones(200, requires_grad=True)

    def function(x: torch.Tensor) -> Any:
        return F.dropout(x, 0.25), torch.rand_like(x) - torch.rand_like(x)

    def draws(place: Placement) -> dict[str, Any]:
        return {"the result": place.function(function)(place(ones))}

    def facts(place: Placement) -> dict[str, Any]:
        run, x = place.function(function), place(ones)
        with torch.random.fork_rng([], device_type=context.device):
            torch.manual_seed(1)
            first, second = run(x), run(x)
            torch.manual_seed(1)
            again = run(x)
        (gradient,) = torch.autograd.grad(first[0].sum(), x)
        return {
            "whether two calls drew the same": [*map(torch.equal, first, second)],
            "whether a seed repeated its draws": [*map(torch.equal, first, again)],
            "whether backward dropped the same": torch.equal(gradient == 0, first[0] == 0),
        }

    context.compare(draws, by_distribution=True)
    context.compare(facts)


def autocast(context: Context) -> None:
    dtype = torch.get_autocast_dtype(context.device)
    context.require_dtypes(dtype)
    # Their products and sums are exact in 16 bits.
    x, weight = (torch.randint(-4, 5, (5, 6)).float().requires_grad_() for _ in range(2))

    def function(x: torch.Tensor, weight: torch.Tensor) -> Any:
        y = F.linear(x, weight).relu()
        return y, F.mse_loss(y, x[:, 1:])

    def compute(place: Placement) -> dict[str, Any]:
        args = place((x, weight))
        with torch.autocast(place.device.type, dtype):
            result = place.function(function)(*args)
        return {"the result": result, "the gradient": torch.autograd.grad(result[0].sum(), args)}

    context.compare(compute)


def graph_break(context: Context) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        y = x.tanh()
        return y.exp() if y.sum() > 0 else y * x

    x = torch.rand(7)
    _compare_calls(context, function, ((-x).requires_grad_(),), (x.requires_grad_(),))
