"""Rules for tensor subclasses and dispatch modes. They need no device and no bridge."""

import functools
from collections.abc import Callable
from typing import Any

from torch_graft import _runtime, _torch
from torch_graft._ops import Op
from torch_graft._rules.chain import Arguments, Chain, Keywords, Rule, items_of


class Holder:
    """Stands in for PyTorch's holder of one op's rules, which it asks at each call."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.rules: tuple[Rule, ...] = ()  # Newest first.

    def __getattr__(self, name: str) -> Any:
        """`register_torch_dispatch` goes on using the original."""
        return getattr(self.original, name)

    def rules_for(self, kind: type) -> tuple[Rule, ...]:
        rules = self.rules
        return tuple(rule for base in kind.__mro__ for rule in rules if rule.target is base)

    def find(self, kind: type) -> Any:
        rules, pytorchs = self.rules_for(kind), self.original.find(kind)
        if not rules:
            return pytorchs
        return _runtime.untraced(functools.partial(_dispatch, rules, pytorchs))


class _ClassChain(Chain):
    def __init__(
        self, op: Op, rules: tuple[Rule, ...], pytorchs: Any, owner: Any, types: Any
    ) -> None:
        super().__init__(op, rules)
        self.pytorchs, self.owner, self.types = pytorchs, owner, types

    def call_rule(self, rule: Rule, args: Arguments, kwargs: Keywords) -> Any:
        try:
            return rule.function(self.owner, self.op, self.types, args, dict(kwargs))
        except TypeError as error:  # Operators turn that into NotImplemented: `x == y` is False.
            raise self.blame(rule, f"raised TypeError: {error}") from error

    def finish(self, args: Arguments, kwargs: Keywords) -> Any:
        if self.pytorchs:
            result = self.pytorchs(self.owner, self.op, self.types, args, dict(kwargs))
            if result is not NotImplemented:
                return result
        return _own_handler(self.owner, args, kwargs)(self.op, self.types, args, kwargs)


def _own_handler(owner: Any, args: Arguments, kwargs: Keywords) -> Any:
    """PyTorch looks it up on the tensor, so a subclass may have it as a plain method."""
    if isinstance(owner, type):
        for item in items_of(*args, *kwargs.values()):
            if type(item) is owner:
                return item.__torch_dispatch__  # type: ignore[attr-defined]
    return owner.__torch_dispatch__


def _dispatch(rules: tuple[Rule, ...], pytorchs: Any, *call: Any) -> Any:
    # When a subclass's rule declines, PyTorch calls it again as if it were __torch_dispatch__.
    if len(call) == 4:
        return NotImplemented
    owner, op, types, args, kwargs = call
    return _ClassChain(op, rules, pytorchs, owner, types).run(args, kwargs or {})


def _entry(op: Op) -> Any:
    return _torch.registry_entry(op.__qualname__)


def holder_of(op: Op) -> Holder:
    """The op's Holder. If the op has no rule yet, a new one that is not installed."""
    holder = _entry(op).torch_dispatch_rules
    return holder if isinstance(holder, Holder) else Holder(holder)


def add(op: Op, rule: Rule) -> Callable[[], None]:
    """Adds a rule, and returns a function that removes it. Both need the lock."""
    entry, holder = _entry(op), holder_of(op)
    holder.rules = (rule, *holder.rules)
    entry.torch_dispatch_rules = holder

    def undo() -> None:
        holder.rules = tuple(other for other in holder.rules if other is not rule)
        if not holder.rules:
            entry.torch_dispatch_rules = holder.original

    return undo
