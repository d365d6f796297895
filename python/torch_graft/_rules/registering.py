"""register_rule: checks a rule, and hands it to the module for its kind of target."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, overload

import torch

from torch_graft import _ops
from torch_graft._errors import GraftError
from torch_graft._ops import Op
from torch_graft._rules import classes, devices, handle, refusals
from torch_graft._rules.chain import Rule
from torch_graft._rules.handle import RuleHandle
from torch_graft._rules.stages import RuntimeMode
from torch_graft._torch import TorchDispatchMode

Function = Callable[..., Any]
Target = str | torch.device | type
Refusal = Callable[[Op], str | None]


@overload
def register_rule(op: object, target: Target, fn: Function) -> RuleHandle: ...
@overload
def register_rule(op: object, target: Target) -> Callable[[Function], RuleHandle]: ...


def register_rule(op: object, target: Target, fn: Function | None = None) -> Any:
    """Say what `op` does for a device, a tensor subclass or a dispatch mode. Also a decorator.

    `op` is one of `torch.ops`, a custom op or a name; with no overload, all that can fire.
    For a device, `fn` takes the op's arguments. For a class, and the classes derived from it, it
    takes `(cls or mode, func, types, args, kwargs)`. It runs ahead of earlier rules, and may
    return NotImplemented to decline or use `call_next`.

    Raises GraftError, and changes nothing, if the rule could never fire.
    """
    caller = sys._getframe(1)
    register = functools.partial(
        _register, op, target, f"{caller.f_code.co_filename}:{caller.f_lineno}"
    )
    return register if fn is None else register(fn)


def _register(op: object, target: Target, place: str, function: Function) -> RuleHandle:
    with handle.lock:
        try:
            if not callable(function):
                raise GraftError(f"{function!r} is not a function")
            if isinstance(target, str | torch.device):
                device = devices.name_of(target)
                ops = _vet_for_device(op, function)
                rule = Rule(function, device, place, *refusals.arguments_taken(function))
            else:
                ops = _vet_for_class(op, target, function)
                rule = Rule(function, target, place)
        except GraftError as error:
            title = getattr(target, "__name__", target)
            raise GraftError(f"the rule for {op} on {title} is refused: {error}") from None
        is_diverted = isinstance(rule.target, str) or issubclass(rule.target, RuntimeMode)
        with contextlib.ExitStack() as undoing:
            for each in ops:
                undoing.callback((devices if is_diverted else classes).add(each, rule))
            return RuleHandle(function, (each.name() for each in ops), undoing.pop_all().close)


def _vet_for_device(op: object, function: Function) -> list[Op]:
    ops = _those_that_fire(op, devices.refusal)
    if fitting := [each for each in ops if not refusals.for_kernel(function, each)]:
        return fitting
    raise GraftError(refusals.for_kernel(function, ops[0]))


def _vet_for_class(op: object, target: object, function: Function) -> list[Op]:
    refusal: Refusal
    if not isinstance(target, type):
        raise GraftError("a target is a device, or a class and not an instance of one")
    if issubclass(target, torch.Tensor):
        if target.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
            raise GraftError("the class has no __torch_dispatch__, so PyTorch never asks it")
        first, refusal = "cls", refusals.for_subclass
    elif issubclass(target, TorchDispatchMode):
        first, refusal = "mode", refusals.for_mode
    elif target in RuntimeMode.__subclasses__():
        first, refusal = "mode", devices.refusal
    else:
        raise GraftError("the class is no Tensor, no TorchDispatchMode and no mode of Graft's")
    ops = _those_that_fire(op, refusal)
    if reason := refusals.for_handler(function, first):
        raise GraftError(reason)
    return ops


def _those_that_fire(op: object, refusal: Refusal) -> list[Op]:
    ops = sorted(_ops.overloads(op), key=refusals.is_out_form)
    firing = [each for each in ops if not refusal(each)]
    # A user who names `linear` or `zeros` does not mean only their out= form.
    if firing and refusals.is_out_form(firing[0]) == refusals.is_out_form(ops[0]):
        return firing
    raise GraftError(f"{refusal(ops[0])}; did you mean {refusals.alternative(ops[0], refusal)}?")
