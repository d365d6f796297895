"""The copies between devices behind nn.DataParallel, which PyTorch has only for CUDA.

Each stands in for the function of that name in torch.nn.parallel.comm. Like those, they give
complex tensors back as pairs of reals.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import comm

from torch_graft._device._state import NAME, DeviceLike, index_of


def install() -> None:
    for function in (broadcast, broadcast_coalesced, reduce_add, scatter, gather):
        original = getattr(comm, function.__name__)
        setattr(comm, function.__name__, _for_this_device(function, original))
    apply = _carrying_autocast(torch.nn.parallel.parallel_apply)
    # By sys.modules, as a function of the same name hides the second module.
    for module in ("torch.nn.parallel", "torch.nn.parallel.data_parallel"):
        vars(sys.modules[module])["parallel_apply"] = apply


def broadcast(
    tensor: Tensor, devices: Sequence[DeviceLike] | None = None, *, out: Any = None
) -> list[Tensor]:
    if (devices is None) == (out is None):
        raise RuntimeError("broadcast takes either 'devices' or 'out'")
    tensor = _real(tensor)
    if devices is None:
        return [_fill(each, tensor) for each in out]
    return [tensor.to(_device(device)) for device in devices]


def broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[DeviceLike], buffer_size: int = 0
) -> list[list[Tensor]]:
    """The first device gets the tensors themselves, so its replica updates the model's buffers."""
    first, *others = map(_device, devices)
    if any(tensor.device != first for tensor in tensors):
        raise RuntimeError(f"all tensors must be on the first of the devices, {first}")
    reals = [*map(_real, tensors)]
    return [reals, *([tensor.to(device, copy=True) for tensor in reals] for device in others)]


def reduce_add(inputs: Sequence[Tensor], destination: DeviceLike = None) -> Tensor:
    if len({each.shape for each in inputs}) > 1:
        raise ValueError(f"cannot add tensors of sizes {[list(each.shape) for each in inputs]}")
    return functools.reduce(torch.add, (each.to(_device(destination)) for each in inputs))


def scatter(
    tensor: Tensor,
    devices: Sequence[DeviceLike] | None = None,
    chunk_sizes: Sequence[int] | None = None,
    dim: int = 0,
    streams: Sequence[torch.Stream | None] | None = None,
    *,
    out: Any = None,
) -> tuple[Tensor, ...]:
    if (devices is None) == (out is None) or (devices is None and chunk_sizes is not None):
        raise RuntimeError("scatter takes either 'devices', with 'chunk_sizes', or 'out'")
    if devices is None:
        chunk_sizes = [each.size(dim) for each in out]
    elif chunk_sizes is not None and len(chunk_sizes) != len(devices):
        raise RuntimeError(f"there are {len(devices)} devices, but {len(chunk_sizes)} chunk sizes")
    targets, tensor = devices or out, _real(tensor)
    if chunk_sizes is None:
        chunks = tensor.chunk(len(targets), dim)
    else:
        chunks = tensor.split_with_sizes(chunk_sizes, dim)

    results = []
    for i, chunk in enumerate(chunks):
        with (streams[i] if streams else None) or contextlib.nullcontext():
            results.append(_fill(out[i], chunk) if out else chunk.to(_device(targets[i])))
    return tuple(results)


def gather(
    tensors: Sequence[Tensor], dim: int = 0, destination: DeviceLike = None, *, out: Any = None
) -> Tensor:
    if out is not None and destination is not None:
        raise RuntimeError("gather takes either 'destination' or 'out'")
    if out is not None:
        device = out.device
    else:
        device = torch.device("cpu") if str(destination) in ("-1", "cpu") else _device(destination)
    joined = torch.cat([_real(each).to(device) for each in tensors], dim)
    return joined if out is None else _fill(out, joined)


def _device(device: DeviceLike) -> torch.device:
    return torch.device(NAME, index_of(device))


def _real(tensor: Tensor) -> Tensor:
    is_complex = not torch.nn.parameter.is_lazy(tensor) and tensor.is_complex()
    return torch.view_as_real(tensor) if is_complex else tensor


def _fill(out: Tensor, values: Tensor) -> Tensor:
    if out.shape != values.shape:
        raise RuntimeError(f"'out' has sizes {list(out.shape)}, but needs {list(values.shape)}")
    return out.copy_(values)


def _for_this_device(ours: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `ours` for this device's tensors, and for CPU tensors, which are headed for it."""

    @functools.wraps(original)
    def choose(*args: Any, **keywords: Any) -> Any:
        given = args[0] if args else keywords.get(ours.__code__.co_varnames[0], ())
        tensors = [given] if isinstance(given, Tensor) else given
        is_ours = all(tensor.device.type in (NAME, "cpu") for tensor in tensors)
        return (ours if is_ours else original)(*args, **keywords)

    return choose


def _carrying_autocast(original: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's parallel_apply drops autocast's dtype, and accepts only CUDA's device objects."""

    @functools.wraps(original)
    def parallel_apply(
        modules: Sequence[Any], inputs: Any, kwargs_tup: Any = None, devices: Any = None
    ) -> Any:
        if torch.is_autocast_enabled(NAME):
            dtype = torch.get_autocast_dtype(NAME)
            modules = [torch.autocast(NAME, dtype)(module) for module in modules]
        if devices is not None:
            devices = [*map(index_of, devices)]
        return original(modules, inputs, kwargs_tup, devices)

    return parallel_apply
