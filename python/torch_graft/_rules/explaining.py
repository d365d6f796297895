"""explain: what would be tried for a call, and who put it there."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from torch_graft import _ops, _torch
from torch_graft._errors import GraftError, printable
from torch_graft._ops import Op
from torch_graft._rules import classes, devices, refusals
from torch_graft._rules.chain import Arguments, Keywords, Rule, items_of
from torch_graft._rules.stages import Stage
from torch_graft._startup import activation


class Step(NamedTuple):
    kind: str  # docs/user/rules.md lists them.
    what: str
    origin: str  # A file and line, a library, "Graft" or "PyTorch".


@dataclasses.dataclass(frozen=True)
class Explanation:
    """The steps in the order in which they are tried. The first that does not decline runs."""

    op: str
    steps: tuple[Step, ...]

    def __repr__(self) -> str:
        lines = [f"{n}. {s.kind}: {s.what} ({s.origin})" for n, s in enumerate(self.steps, 1)]
        return "\n  ".join([self.op, *map(printable, lines)])


def explain(op: object, /, *args: Any, **kwargs: Any) -> Explanation:
    """List what would be tried for this call, on this thread and now. Runs none of it."""
    modes = _torch.dispatch_modes()[::-1]
    with _torch.DisableTorchFunction():
        chosen = _choose(_ops.overloads(op), args, kwargs)
        with _torch.DisableTorchDispatch():
            steps = tuple(_steps(chosen, modes, *_as_dispatched(chosen, args, kwargs)))
    return Explanation(chosen.name(), steps)


def _choose(ops: list[Op], args: Arguments, kwargs: Keywords) -> Op:
    if len(ops) == 1:
        return ops[0]
    base = _torch.schema_of(ops[0]).name
    try:
        overload = _torch.resolve_packet(base, *args, **kwargs)
    except RuntimeError as error:
        raise GraftError(f"no overload of {base} takes these arguments: {error}") from None
    return _ops.overloads(f"{base}.{overload}")[0]


def _as_dispatched(op: Op, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
    """As a rule gets them: by position where they can be, and with no trailing defaults."""
    declared = _torch.schema_of(op).arguments
    positional = [arg for arg in declared if not arg.kwarg_only]
    given = {**dict(zip((arg.name for arg in positional), args, strict=False)), **kwargs}
    required = {arg.name for arg in declared if not arg.has_default_value()}
    if len(given) != len(args) + len(kwargs) or not (
        required <= given.keys() <= {arg.name for arg in declared}
    ):
        raise GraftError(f"these are not the arguments of {_torch.schema_of(op)}")

    def is_default(arg: torch.Argument) -> bool:
        value = given.get(arg.name, arg.default_value)
        value = list(value) if isinstance(value, tuple) else value
        length = arg.N  # type: ignore[attr-defined]  # PyTorch's stubs leave it out.
        value = [value] * length if length and type(value) is int else value
        is_alike = type(value) is type(arg.default_value)
        return arg.has_default_value() and is_alike and value == arg.default_value

    while positional and is_default(positional[-1]):
        positional.pop()
    return (
        [given.get(arg.name, arg.default_value) for arg in positional],
        {arg.name: given[arg.name] for arg in declared if arg.kwarg_only and not is_default(arg)},
    )


def _steps(op: Op, modes: list[Any], args: Arguments, kwargs: Keywords) -> Iterator[Step]:
    split = Step("parts", "other ops, into which it is split above autograd", "PyTorch")
    if refusals.for_mode(op) and not torch.is_inference_mode_enabled():
        yield split
        return
    for mode in modes:
        yield from _class_steps(op, "mode", type(mode))
    tensors = [each for each in items_of(*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if subclasses := _subclasses(tensors):  # Which ops reach a device is then up to them.
        for subclass in subclasses:
            yield from _class_steps(op, "subclass", subclass)
        return

    places = [tensor.device.type for tensor in tensors]
    if device := kwargs.get("device"):
        places.append(torch.device(device).type)
    active = activation.active
    if not active or active.name not in places:
        place = next((place for place in places if place != "cpu"), "cpu")
        yield Step("built-in", f"the dispatcher's kernel for {place}", "PyTorch")
    elif op.name() in refusals.GRAFTS_OWN or refusals.is_view(op):
        yield Step("built-in", "memory, views and copies, which no rule changes", "Graft")
    elif refusals.is_split(op, "CPU"):
        yield split
    else:
        yield from _device_steps(op, active, args, kwargs)


def _subclasses(tensors: list[torch.Tensor]) -> list[type[torch.Tensor]]:
    """In PyTorch's order: from left to right, but each ahead of its bases."""
    found: list[type[torch.Tensor]] = []
    for kind in dict.fromkeys(type(tensor) for tensor in tensors):
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            bases = (i for i, other in enumerate(found) if issubclass(kind, other))
            found.insert(next(bases, len(found)), kind)
    return found


def _class_steps(op: Op, sort: str, kind: Any) -> Iterator[Step]:
    holder = classes.holder_of(op)
    for rule in holder.rules_for(kind):
        yield _rule_step(f"{sort} rule", rule)
    if function := holder.original.find(kind):
        yield Step(f"{sort} rule", f"register_torch_dispatch on {kind.__name__}", _home(function))
    yield Step(sort, f"{kind.__name__}.__torch_dispatch__", _home(kind.__torch_dispatch__))


def _rule_step(kind: str, rule: Rule) -> Step:
    return Step(kind, f"{rule.name} on {getattr(rule.target, '__name__', rule.target)}", rule.place)


def _home(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def _device_steps(
    op: Op, plugin: activation.Plugin, args: Arguments, kwargs: Keywords
) -> Iterator[Step]:
    findings = devices.resume(op, Stage.DRY_RUN, args, kwargs)
    entries = plugin.backend.describe_entries()
    for stage, detail in findings:
        if stage == Stage.DEVICE:
            rules = (rule for rule in devices.rules_at(op, stage) if rule.takes(args, kwargs))
            yield from (_rule_step("device rule", rule) for rule in rules)
        elif stage < Stage.DEVICE:
            yield from (_rule_step("mode rule", rule) for rule in devices.rules_at(op, stage))
        elif stage in (Stage.USUAL_ROUTE, Stage.ENTRIES):
            schema, origin, route, is_rule, _, _ = entries[detail]
            yield Step(f"{route} rule" if is_rule else route, schema, origin or str(plugin.path))
        elif stage == Stage.OVERRIDDEN_KERNEL:
            origin = detail.removeprefix("registered at ")
            yield Step("foreign kernel", f"a library's own kernel for {plugin.name}", origin)
        elif stage != Stage.FALLBACK:
            origin = "Graft" if stage == Stage.DECOMPOSITION else "its composite kernel"
            yield Step("parts", f"other ops on {plugin.name}", origin)
        elif not detail:
            yield Step("error", "the op has no CPU kernel to fall back on", "Graft")
        elif plugin.backend.fallback_policy() == "error":
            yield Step("error", "the fallback policy forbids the CPU's kernel", "Graft")
        else:
            yield Step("fallback", "the CPU's kernel, on the host", "Graft")
