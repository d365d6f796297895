"""Where tensors go, and where they say they are."""

import codecs
import re
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torch_graft import _torch
from torch_graft.testing._redirect.patcher import Patcher
from torch_graft.testing._redirect.target import Target

_TO = _torch.TensorBase.to
_PARSE_TO = _torch.parse_to
_TYPE = _torch.TensorBase.type
_LEGACY_NAME = re.compile(r"torch\.cuda\.(\w+Tensor)")


def install(patcher: Patcher, target: Target) -> None:
    mode = _Translation(patcher, target)
    patcher.enter_context(mode)
    _follow_into_threads(patcher, mode)

    def cuda(
        self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
    ) -> torch.Tensor:
        place = torch.device(target.placement("cuda" if device is None else device))
        if place.type != target.name:
            raise RuntimeError(f"Invalid device, must be cuda device, but got {device}")
        return self.to(place, non_blocking=non_blocking, **options)

    patcher.replace(torch.Tensor, "cuda", cuda)
    _translate_default_type(patcher, target)
    if target.name != "cpu":  # Or there would be no tensor left that says it is on the CPU.
        _claim_to_be_cuda(patcher, target)


class _Translation(TorchFunctionMode):
    def __init__(self, patcher: Patcher, target: Target) -> None:
        super().__init__()
        self.patcher, self.target = patcher, target

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # A thread may outlive the redirect.
        if not self.patcher.is_active:
            return func(*args, **kwargs)
        target = self.target
        if "device" in kwargs:
            kwargs = {**kwargs, "device": target.placement(kwargs["device"])}
        if func is torch.device:
            return self._make_device(*args, **kwargs)
        if func is _TO and len(args) > 1:
            args = (args[0], target.placement(args[1]), *args[2:])
        elif func is _PARSE_TO and args:
            args = (target.placement(args[0]), *args[1:])
        elif func is _TYPE and len(args) > 1 and (dtype := _legacy_dtype(args[1])):
            return args[0].to(target.name, dtype, *args[2:], **kwargs)
        elif func is _TYPE and (dtype := _legacy_dtype(kwargs.get("dtype"))):
            return args[0].to(target.name, **{**kwargs, "dtype": dtype})
        return func(*args, **kwargs)

    def _make_device(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            return torch.device(self.target.placement(args[0]))
        return self.target.device(torch.device(*args, **kwargs))


def _legacy_dtype(kind: Any) -> torch.dtype | None:
    """For "torch.cuda.FloatTensor", and for that class."""
    name = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else kind
    match = _LEGACY_NAME.fullmatch(name) if isinstance(name, str) else None
    return getattr(torch, match[1]).dtype if match else None


def _translate_default_type(patcher: Patcher, target: Target) -> None:
    real = torch.set_default_tensor_type

    def set_default_tensor_type(kind: Any, /) -> None:
        if dtype := _legacy_dtype(kind):
            torch.set_default_dtype(dtype)
            torch.set_default_device(target.name)
        else:
            real(kind)
            torch.set_default_device(None)

    patcher.replace(torch, "set_default_tensor_type", set_default_tensor_type)


def _follow_into_threads(patcher: Patcher, mode: _Translation) -> None:
    """A mode holds for one thread, and is off inside the calls that it handles, as in backward."""

    def within_mode(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if mode in _torch.function_modes():
                return function(*args, **kwargs)
            with mode:
                return function(*args, **kwargs)

        return call

    for owner, name in (
        (threading.Thread, "_bootstrap_inner"),
        (torch.autograd, _torch.RUN_BACKWARD),
    ):
        patcher.replace(owner, name, within_mode(getattr(owner, name)))


def _claim_to_be_cuda(patcher: Patcher, target: Target) -> None:
    """Programs take any other answer to mean the CPU, and then leave out their synchronization."""

    class BothNames(str):
        __slots__ = ()
        __hash__ = str.__hash__

        def __eq__(self, other: object) -> bool:
            return isinstance(other, str) and str(other) in ("cuda", target.name)

        def __ne__(self, other: object) -> bool:
            return not self == other

        def __reduce__(self) -> tuple[Any, ...]:
            # Of the functions that torch.load allows by default, only this one gives a str.
            return codecs.encode, (codecs.encode("cuda", "rot13"), "rot13")

    cuda = BothNames("cuda")
    real_type = vars(torch.device)["type"].__get__

    def device_type(device: torch.device) -> Any:
        name = real_type(device)
        return cuda if name == target.name and target.is_outsider_asking() else name

    def is_cuda(tensor: torch.Tensor) -> bool:
        name = real_type(tensor.device)
        return bool(name == "cuda" or (name == target.name and target.is_outsider_asking()))

    patcher.replace_in_builtin(torch.device, "type", property(device_type))
    patcher.replace(torch.Tensor, "is_cuda", property(is_cuda))
