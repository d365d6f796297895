"""Redirects functions that take a device or backend name, which no TorchFunctionMode sees."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from torch_graft import _torch
from torch_graft._redirect.patcher import Patcher
from torch_graft._redirect.target import Target


def install(patcher: Patcher, target: Target) -> None:
    def translate(owner: Any, name: str, parameter: str, translation: Callable[[Any], Any]) -> None:
        patcher.replace(owner, name, _translating(getattr(owner, name), parameter, translation))

    translate(torch.autocast, "__init__", "device_type", target.device)
    translate(torch.amp.GradScaler, "__init__", "device", target.device)
    translate(torch.amp, "custom_fwd", "device_type", target.device)
    translate(torch.amp, "custom_bwd", "device_type", target.device)
    translate(torch.random, "fork_rng", "device_type", target.device)
    translate(torch.serialization, "default_restore_location", "location", target.device)

    def locations(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {**{target.device(saved): wanted for saved, wanted in given.items()}, **given}

    translate(torch.serialization, _torch.RESTORE_LOCATION, "map_location", locations)
    patcher.disguise(torch, {**_classes(target), **_autocast_state(target)})

    if dist.is_available():
        for owner in (dist, dist.distributed_c10d):
            translate(owner, "init_process_group", "backend", target.backend)
            translate(owner, "new_group", "backend", target.backend)
        patcher.disguise(dist, {"is_nccl_available": lambda: bool(target.collective_backend)})
        translate(dist.device_mesh.DeviceMesh, "__init__", "device_type", target.device)
        if target.name != "cpu" and target.collective_backend:
            _extend_gloo(patcher, target.name, target.collective_backend)


def _extend_gloo(patcher: Patcher, device: str, backend: str) -> None:
    """A group of Gloo takes CUDA's tensors too, so it gets the device's backend for them."""
    config_type = dist.distributed_c10d.BackendConfig
    original = config_type.__init__

    @functools.wraps(original)
    def configure(config: Any, *args: Any, **kwargs: Any) -> None:
        original(config, *args, **kwargs)
        if config.device_backend_map.get("cuda") == "gloo":
            del config.device_backend_map["cuda"]
            config.device_backend_map.setdefault(device, backend)

    patcher.replace(config_type, "__init__", configure)


def _translating(function: Any, parameter: str, translation: Callable[[Any], Any]) -> Any:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        given = bound.arguments.get(parameter, signature.parameters[parameter].default)
        bound.arguments[parameter] = translation(given)
        return function(*bound.args, **bound.kwargs)

    return call


def _classes(target: Target) -> dict[str, type]:
    class Proxy(type):
        real: type

        def __instancecheck__(cls, item: Any) -> bool:
            return isinstance(item, cls.real) if _is_proxy(cls) else super().__instancecheck__(item)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            make = cls.real if _is_proxy(cls) else super().__call__
            named = {key: target.device(value) for key, value in kwargs.items()}
            return make(*map(target.device, args), **named)

    def proxy(real: Any) -> Any:
        # Generator has a metaclass of its own in some versions.
        meta = Proxy if type(real) is type else type("Proxy", (Proxy, type(real)), {})
        # Pickle looks for a class in its module, and torch._C keeps the real one.
        home = "torch" if real is torch.Generator else real.__module__
        return meta(real.__name__, (real,), {"real": real, "__module__": home})

    names = ("Generator", "Stream", "Event", "UntypedStorage")
    return {name: proxy(getattr(torch, name)) for name in names}


def _is_proxy(cls: type) -> bool:
    """True for a proxy class itself, and false for a program's subclass of one."""
    return "real" in vars(cls)


def _autocast_state(target: Target) -> dict[str, Callable[..., Any]]:
    """Without a device type, these mean CUDA."""
    # Dynamo traces the functions below, and would find them again under these names.
    real_is_enabled, real_set_enabled = torch.is_autocast_enabled, torch.set_autocast_enabled
    real_get_dtype, real_set_dtype = torch.get_autocast_dtype, torch.set_autocast_dtype

    def set_enabled(*args: Any) -> None:
        device_type = args[0] if len(args) == 2 else "cuda"
        real_set_enabled(target.device(device_type), args[-1])

    def get_dtype(device_type: str = "cuda") -> torch.dtype:
        return real_get_dtype(target.device(device_type))

    def set_dtype(device_type: str, dtype: torch.dtype) -> None:
        real_set_dtype(target.device(device_type), dtype)

    def is_enabled(device_type: str = "cuda") -> bool:
        return real_is_enabled(target.device(device_type))

    return {
        "is_autocast_enabled": is_enabled,
        "set_autocast_enabled": set_enabled,
        "get_autocast_dtype": get_dtype,
        "get_autocast_gpu_dtype": get_dtype,
        "set_autocast_dtype": set_dtype,
        "set_autocast_gpu_dtype": functools.partial(set_dtype, "cuda"),
    }
