"""Runs one call of an op down a chain of rules."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch_graft import _torch
from torch_graft._errors import GraftError
from torch_graft._ops import Op

Arguments = Sequence[Any]
Keywords = dict[str, Any]


def items_of(*values: Any) -> Iterator[Any]:
    """Arguments of an op, with the items of each list in its place."""
    for value in values:
        yield from value if isinstance(value, list | tuple) else (value,)


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    function: Callable[..., Any]
    target: type | str
    place: str  # The file and line that registered it.

    # Which of the op's arguments a device's rule has parameters for; None for all.
    max_positional: int | None = None
    keywords: frozenset[str] | None = None

    @property
    def name(self) -> str:
        return getattr(self.function, "__qualname__", None) or repr(self.function)

    def takes(self, args: Arguments, kwargs: Keywords) -> bool:
        """Whether the rule has a parameter for each argument. PyTorch omits defaulted ones."""
        return (self.max_positional is None or len(args) <= self.max_positional) and (
            not kwargs or self.keywords is None or kwargs.keys() <= self.keywords
        )


class Chain:
    """One call. `rules` is a snapshot, so nothing that other threads do can change it."""

    def __init__(self, op: Op, rules: tuple[Rule, ...]) -> None:
        self.op, self.rules = op, rules
        self.was_taken = False

    def call_rule(self, rule: Rule, args: Arguments, kwargs: Keywords) -> Any:
        raise NotImplementedError

    def finish(self, args: Arguments, kwargs: Keywords) -> Any:
        """What happens past the last rule."""
        raise NotImplementedError

    def run(self, args: Arguments, kwargs: Keywords, start: int = 0) -> Any:
        outer = _running.step
        try:
            for position in range(start, len(self.rules)):
                rule = self.rules[position]
                step = _running.step = _Step(self, position + 1)
                result = self.call_rule(rule, args, kwargs)
                if result is not NotImplemented:
                    self.was_taken = True
                    return result
                if step.has_run_rest and _torch.schema_of(self.op).is_mutable:
                    raise self.blame(rule, "declined after call_next, so the op would write twice")
            _running.step = None
            return self.finish(args, kwargs)
        finally:
            _running.step = outer

    def run_anew(self, args: Arguments, kwargs: Keywords, start: int) -> Any:
        """Like `run`, for arguments that a rule has passed to `call_next`."""
        return self.run(args, kwargs, start)

    def blame(self, rule: Rule, fault: str) -> GraftError:
        return GraftError(f"the rule {rule.name} for {self.op.name()} ({rule.place}) {fault}")


@dataclasses.dataclass(slots=True)
class _Step:
    chain: Chain
    rest: int
    has_run_rest: bool = False


class _Running(threading.local):
    step: _Step | None = None


_running = _Running()


def call_next(*args: Any, **kwargs: Any) -> Any:
    """From a rule, run the op on these arguments as if this rule and later ones did not exist.

    That is the next rule, and in the end the class's own `__torch_dispatch__`, or the device's
    usual route.
    """
    step = _running.step
    if step is None:
        raise GraftError("call_next works only while a rule runs, and on that rule's thread")
    result = step.chain.run_anew(args, kwargs, step.rest)
    step.has_run_rest |= result is not NotImplemented
    return result
