"""The TorchFunctionMode that translates the device arguments of PyTorch's functions.

It sees every call and every attribute of a tensor, for a microsecond or two each. Most of those in
a training step are an optimizer's, so the mode is lifted there.
"""

import functools
import re
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from torch_graft import _torch
from torch_graft._redirect.patcher import Patcher
from torch_graft._redirect.target import Target

Function = Callable[..., Any]

_DEVICE = torch.device
_TO = _torch.TensorBase.to
_PARSE_TO = _torch.parse_to
_TYPE = _torch.TensorBase.type
_LEGACY_NAME = re.compile(r"torch\.cuda\.(\w+Tensor)")


class Translation(TorchFunctionMode):
    def __init__(self, patcher: Patcher, target: Target) -> None:
        super().__init__()
        self.patcher, self.target = patcher, target

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # PyTorch's functions are compared by identity, since hashing a method wrapper is slower.
        if func is _TO or func is _DEVICE or func is _PARSE_TO or func is _TYPE:
            return self._translate(func, args, kwargs or {})
        if not kwargs:
            return func(*args)
        if "device" in kwargs:
            return self._translate(func, args, kwargs)
        return func(*args, **kwargs)

    def _translate(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A thread may outlive the redirect.
        if not self.patcher.is_active:
            return func(*args, **kwargs)
        target = self.target
        if "device" in kwargs:
            kwargs = {**kwargs, "device": target.placement(kwargs["device"])}
        if func is _DEVICE:
            return self._make_device(*args, **kwargs)
        if func is _TO and len(args) > 1:
            args = (args[0], target.placement(args[1]), *args[2:])
        elif func is _PARSE_TO and args:
            args = (target.placement(args[0]), *args[1:])
        elif func is _TYPE and len(args) > 1 and (dtype := legacy_dtype(args[1])):
            return args[0].to(target.name, dtype, *args[2:], **kwargs)
        elif func is _TYPE and (dtype := legacy_dtype(kwargs.get("dtype"))):
            return args[0].to(target.name, **{**kwargs, "dtype": dtype})
        return func(*args, **kwargs)

    def _make_device(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            return torch.device(self.target.placement(args[0]))
        return self.target.device(torch.device(*args, **kwargs))

    def around(self, function: Function) -> Function:
        """Wraps a function so that it runs under the mode, on any thread and in any call."""

        def call(*args: Any, **kwargs: Any) -> Any:
            if self in _torch.function_modes():
                return function(*args, **kwargs)
            with self:
                return function(*args, **kwargs)

        return call

    def lifted_from(self, function: Function) -> Function:
        """Wraps a function so that it runs without the mode, for code that names no device."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or _torch.function_modes()[-1:] != [self]:
                return function(*args, **kwargs)
            self.__exit__(None, None, None)
            try:
                return function(*args, **kwargs)
            finally:
                self.__enter__()

        return call


def legacy_dtype(kind: Any) -> torch.dtype | None:
    """For "torch.cuda.FloatTensor", and for that class."""
    name = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else kind
    match = _LEGACY_NAME.fullmatch(name) if isinstance(name, str) else None
    return getattr(torch, match[1]).dtype if match else None


def install(patcher: Patcher, target: Target) -> Translation:
    mode = Translation(patcher, target)
    patcher.enter_context(mode)
    owner: Any
    for owner, name in (
        (threading.Thread, "_bootstrap_inner"),
        (torch.autograd, _torch.RUN_BACKWARD),
    ):
        patcher.replace(owner, name, mode.around(getattr(owner, name)))
    for owner, name in (
        (Optimizer, "zero_grad"),
        (torch.nn.utils, "clip_grad_norm_"),
        (torch.amp.GradScaler, "unscale_"),
    ):
        patcher.replace(owner, name, mode.lifted_from(getattr(owner, name)))
    _lift_from_steps(patcher, mode)
    return mode


def _lift_from_steps(patcher: Patcher, mode: Translation) -> None:
    """Each class of optimizer has its `step` wrapped once. Hooks and closures keep the mode."""
    add_hooks = Optimizer.profile_hook_step

    def wrap_step(step: Function) -> Function:
        if not str(getattr(step, "__module__", "")).startswith("torch.optim."):
            return add_hooks(step)
        lifted = mode.lifted_from(step)

        @functools.wraps(step)
        def step_with_closure(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return step(self, *args, **kwargs)
            if args and args[0]:
                args = (mode.around(args[0]), *args[1:])
            if kwargs.get("closure"):
                kwargs["closure"] = mode.around(kwargs["closure"])
            return lifted(self, *args, **kwargs)

        return add_hooks(step_with_closure)

    patcher.replace(Optimizer, "profile_hook_step", staticmethod(wrap_step))
