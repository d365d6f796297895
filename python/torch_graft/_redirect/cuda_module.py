"""torch.cuda, as code outside PyTorch sees it."""

import dataclasses
import inspect
import math
import os
from types import ModuleType
from typing import Any, NoReturn

import torch

from torch_graft import _torch
from torch_graft._redirect.patcher import Patcher
from torch_graft._redirect.target import Target

_CYCLES_PER_PRODUCT = 1_000_000

_CONSTANTS = ("device_count", "is_available", "is_bf16_supported")

_OLD_NAMES = {
    "max_memory_cached": "max_memory_reserved",
    "memory_cached": "memory_reserved",
    "reset_max_memory_allocated": "reset_peak_memory_stats",
    "reset_max_memory_cached": "reset_peak_memory_stats",
}


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    """The properties of a GPU too old for Triton, FlashAttention or any other CUDA kernel.

    Libraries choose such kernels by the compute capability, so they fall back on PyTorch's ops.
    """

    name: str
    total_memory: int
    uuid: str
    is_integrated: bool
    major: int = 0
    minor: int = 0
    multi_processor_count: int = 1
    max_threads_per_multi_processor: int = 1
    warp_size: int = 1
    L2_cache_size: int = 0
    is_multi_gpu_board: bool = False
    gcnArchName: str = ""


def install(patcher: Patcher, target: Target) -> None:
    offered = {name: getattr(target.module, name) for name in dir(target.module)}
    offered |= {old: offered[new] for old, new in _OLD_NAMES.items() if new in offered}
    offered |= _extras(target) | _hardware(target)
    offered |= {name: _constant(offered[name]) for name in _CONSTANTS if name in offered}

    def disguise(module: ModuleType, counterparts: dict[str, Any]) -> None:
        members = {}
        for name, real in vars(module).items():
            if _is_legacy_type(real):
                members[name] = _legacy_type(target, name, real.dtype)
            elif name in counterparts and (_is_cudas_own(real) or name == "default_generators"):
                members[name] = counterparts[name]
            elif _is_cudas_own(real) and not name.startswith("__"):
                members[name] = _refusal(target, f"{module.__name__}.{name}", real)
        patcher.disguise(module, members)

    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams):
        disguise(module, offered)
    # amp is redirected where it calls torch.amp, and nvtx needs no GPU.
    for name in ("comm", "gds", "graphs", "jiterator", "nccl", "profiler", "tunable"):
        patcher.when_imported(f"torch.cuda.{name}", lambda module: disguise(module, {}))


def _constant(function: Any) -> Any:
    """As torch.compiler.assume_constant_result, which would import Dynamo."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    setattr(call, _torch.MARKED_CONSTANT, True)
    return call


def _is_cudas_own(member: Any) -> bool:
    """Whether torch.cuda defines it, rather than imports it. Exceptions do not count."""
    if inspect.isclass(member) and issubclass(member, BaseException):
        return False
    home = str(getattr(member, "__module__", ""))
    return callable(member) and home.startswith(("torch.cuda", "torch.nn.parallel.comm"))


def _refusal(target: Target, name: str, real: Any) -> Any:
    """A stub that raises when called, since imports and annotations only mention the name."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{name} has no counterpart on {target.name}, which stands in for CUDA"
        )

    return type(name, (), {"__new__": refuse}) if inspect.isclass(real) else refuse


def _hardware(target: Target) -> dict[str, Any]:
    def get_device_properties(device: Any = None) -> DeviceProperties:
        if target.name == "cpu":
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            return DeviceProperties("cpu", memory, "cpu", True)
        index = device if isinstance(device, int | None) else torch.device(device).index
        index = target.module.current_device() if index is None else index
        own = target.module.get_device_properties(target.device(device))
        is_integrated = getattr(own, "is_host_visible", False)
        return DeviceProperties(own.name, own.total_memory, f"{target.name}:{index}", is_integrated)

    return {
        "get_device_properties": get_device_properties,
        # Libraries ask while they are imported, so this opens no device.
        "get_device_capability": lambda device=None: (0, 0),
        "get_arch_list": list,
        "is_tf32_supported": lambda: False,
        "ipc_collect": lambda: None,
    }


def _extras(target: Target) -> dict[str, Any]:
    def sleep(cycles: int) -> None:
        """Tests of streams use it to keep one busy, for a time that they measure first."""
        square = torch.zeros(128, 128, device=target.name)
        for _ in range(math.ceil(cycles / _CYCLES_PER_PRODUCT)):
            square = square @ square

    extras: dict[str, Any] = {_torch.CUDA_SLEEP: sleep}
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
