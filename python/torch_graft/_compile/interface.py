"""What PyTorch's tracers ask of a device: streams, device contexts and the generator's state."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_graft import _device, _torch
from torch_graft._torch import tree_leaves

SHARED = (
    "Event",
    "Stream",
    "current_device",
    "current_stream",
    "device",
    "device_count",
    "get_device_properties",
    "is_available",
    "is_bf16_supported",
    "memory_allocated",
    "set_device",
    "set_stream",
    "stream",
    "synchronize",
)


def interface_for(base: Any) -> type:
    """`base` is Dynamo's DeviceInterface."""
    members = {name: getattr(_device, name) for name in SHARED}
    members |= dict.fromkeys(("exchange_device", "maybe_exchange_device"), _device._exchange_device)
    members["get_compute_capability"] = lambda device=None: ""
    members = {
        name: member if isinstance(member, type) else staticmethod(member)
        for name, member in members.items()
    }
    worker = {name: members[name] for name in vars(base.Worker) if name in members}
    return type("GraftInterface", (base,), members | {"Worker": type("Worker", (), worker)})


def extend_rng_ops(name: str) -> None:
    """With these two, checkpointing draws the same again. They know only PyTorch's own devices."""
    key = _torch.DispatchKey.BackendSelect
    for op, ours in (
        (_torch.run_and_save_rng_state, _run_and_save_state),
        (_torch.run_with_rng_state, _run_with_state),
    ):
        op.py_kernels[key] = functools.partial(_by_device, name, ours, op.py_kernels[key])


def _by_device(
    name: str, ours: Callable[..., Any], theirs: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    for leaf in tree_leaves(kwargs.get("device") or args):
        device = leaf.device if isinstance(leaf, torch.Tensor) else leaf
        if isinstance(device, torch.device) and device.type == name:
            return ours(device, *args, **kwargs)
    return theirs(*args, **kwargs)


def _run_and_save_state(device: torch.device, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _device.get_rng_state(device), op(*args, **kwargs)


def _run_with_state(
    device: torch.device, state: torch.Tensor, op: Any, /, *args: Any, **kwargs: Any
) -> Any:
    current = _device.get_rng_state(device)
    _device.set_rng_state(state, device)
    try:
        return op(*args, **kwargs)
    finally:
        _device.set_rng_state(current, device)
