"""torch.cuda, as code outside PyTorch sees it."""

import inspect
import math
from types import ModuleType
from typing import Any, NoReturn

import torch

from torch_graft.testing._redirect.patcher import Patcher
from torch_graft.testing._redirect.target import Target

# The first is a GPU's generation in torch.cuda, and something else in torch.<name>.
_FALSE_FRIENDS = ("get_device_capability",)
_CYCLES_PER_PRODUCT = 1_000_000


def install(patcher: Patcher, target: Target) -> None:
    extras = _extras(target)
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams):
        members = {}
        for name, real in vars(module).items():
            if name.startswith("__") or isinstance(real, ModuleType):
                continue
            if name in extras:
                members[name] = extras[name]
            elif _is_legacy_type(real):
                members[name] = _legacy_type(target, name, real.dtype)
            elif name == "default_generators" or _is_cudas_own(real):
                counterpart = None if name in _FALSE_FRIENDS else getattr(target.module, name, None)
                if counterpart is not None or callable(real):
                    members[name] = counterpart or _refusal(target, name, real)
        patcher.disguise(module, members)


def _is_cudas_own(member: Any) -> bool:
    """Not what torch.cuda only imports, nor its exceptions."""
    if inspect.isclass(member) and issubclass(member, BaseException):
        return False
    return callable(member) and str(getattr(member, "__module__", "")).startswith("torch.cuda")


def _refusal(target: Target, name: str, real: Any) -> Any:
    """It raises only when called, since imports and annotations merely mention it."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"torch.cuda.{name} has no counterpart on {target.name}, which stands in for CUDA"
        )

    return type(name, (), {"__new__": refuse}) if inspect.isclass(real) else refuse


def _extras(target: Target) -> dict[str, Any]:
    def sleep(cycles: int) -> None:
        """Tests of streams use it to keep one busy, for a time that they measure first."""
        square = torch.zeros(128, 128, device=target.name)
        for _ in range(math.ceil(cycles / _CYCLES_PER_PRODUCT)):
            square = square @ square

    extras: dict[str, Any] = {"_sleep": sleep}
    if target.name == "cpu":
        extras |= {"manual_seed": torch.manual_seed, "manual_seed_all": torch.manual_seed}
        extras |= {"current_device": lambda: 0, "empty_cache": lambda: None}
    return extras


def _is_legacy_type(member: Any) -> bool:
    return type(member) is type(torch.FloatTensor)


def _legacy_type(target: Target, name: str, dtype: torch.dtype) -> type:
    """Such as torch.cuda.FloatTensor."""

    class Meta(type):
        def __instancecheck__(cls, item: Any) -> bool:
            return torch.is_tensor(item) and (item.device.type, item.dtype) == (target.name, dtype)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return torch.empty(0, dtype=dtype, device=target.name).new(*args, **kwargs)

    return Meta(name, (), {"__module__": "torch.cuda", "dtype": dtype, "is_cuda": True})
