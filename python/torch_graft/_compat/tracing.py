"""Gives the device's fake tensors the strides of its real ones. See bridge/dispatch/layouts.cpp."""

import contextlib
import functools
import math
import threading
from typing import Any, NamedTuple

import torch

from torch_graft import _requests, _torch

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
RESAMPLING = (
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
    "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d "
    "upsample_bicubic2d upsample_trilinear3d"
)
WITH_FACTOR = ("addcdiv", "addcmul")


class _Thread(threading.local):
    is_in_shape_function = False


_thread = _Thread()


class Geometry(NamedTuple):
    sizes: list[int]
    strides: list[int]


class _Facts(NamedTuple):
    has_cpu_kernel: bool
    has_known_layout: bool  # Known to the bridge. For other ops the tracer decides.
    keeps_row_major: bool


class _UnknownError(Exception):
    """The value depends on data, or is no dense tensor."""


def follow_eager_layouts(name: str) -> None:
    _patch_fake_dispatch(name)
    for op in _resampling_ops():
        for key in (_torch.DispatchKey.Autograd, _torch.DispatchKey.CompositeImplicitAutograd):
            if key in op.py_kernels:
                op.py_kernels[key] = functools.partial(_resample, name, op.py_kernels[key])
        _torch.dispatch_cache_of(op).clear()


def laid_out(tensor: Any, want: Geometry | None) -> Any:
    """The same values with these strides, by ops that can be traced."""
    have = geometry_of(tensor)
    if not have or not want or have.sizes != want.sizes or have.strides == want.strides:
        return tensor
    dims = range(tensor.dim())
    order = sorted(dims, key=lambda d: (want.strides[d], want.sizes[d]), reverse=True)
    packed = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return packed.permute([order.index(d) for d in dims])


def one_by_one(name: str, *args: Any, **keywords: Any) -> list[Any]:
    """What the op `_foreach_<name>` does, on a device that has no kernel for it."""
    single = getattr(torch, {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name))
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    results = []
    for i in range(count):
        operands = [arg[i] if isinstance(arg, list | tuple) else arg for arg in args]
        factor = {"value": operands.pop()} if name in WITH_FACTOR and len(args) == 4 else {}
        results.append(single(*operands, **factor, **keywords))
    return results


def _patch_fake_dispatch(name: str) -> None:
    original = _torch.FakeTensorMode.dispatch

    @functools.wraps(original)
    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _thread.is_in_shape_function:
            return original(mode, op, types, args, kwargs)
        # A shape function may be written in other ops, and expects PyTorch's layouts from them.
        _thread.is_in_shape_function = _has_cpu_kernel(op)
        try:
            made = original(mode, op, types, args, kwargs)
        finally:
            _thread.is_in_shape_function = False
        is_foreach = isinstance(made, list) and _is_aten(op) and _elementwise_foreach(op)
        results = tuple(made) if is_foreach or isinstance(made, tuple) else (made,)
        device = getattr(results[0], "fake_device", None) if results else None
        if device is None or device.type != name or mode.propagate_real_tensors:
            return made
        find_layouts = _foreach_layouts if is_foreach else _eager_layouts
        if not (layouts := find_layouts(op, args, kwargs or {}, results)):
            return made

        def restrided(result: Any, layout: Geometry | None) -> Any:
            if not (strides := _other_strides(result, layout)):
                return result
            options = {"dtype": result.dtype, "device": result.fake_device}
            empty = torch.ops.aten.empty_strided.default
            return original(mode, empty, (), (result.shape, strides), options)

        results = tuple(map(restrided, results, layouts))
        if is_foreach:
            return list(results)
        return results if isinstance(made, tuple) else results[0]

    _torch.FakeTensorMode.dispatch = dispatch


def _resampling_ops() -> list[Any]:
    """The tracer takes these apart before a fake tensor sees them."""
    packets = [getattr(torch.ops.aten, name) for name in RESAMPLING.split()]
    return [op for packet in packets for op in (packet.default, packet.vec)]


def _resample(name: str, parts: Any, image: Any, *args: Any, **keywords: Any) -> Any:
    result = parts(image, *args, **keywords)
    if image.device.type != name or not (made := geometry_of(result)):
        return result
    # All kinds of resampling have the same layout.
    nearest = getattr(torch.ops.aten, f"upsample_nearest{image.dim() - 2}d").default
    layouts = _eager_layouts(nearest, (image, made.sizes[2:]), {}, (result,))
    return laid_out(result, layouts[0]) if layouts else result


def geometry_of(tensor: Any) -> Geometry | None:
    """The tensor's geometry, with symbolic sizes at their traced values. None if unknown."""
    try:
        return _geometry(tensor) if isinstance(tensor, torch.Tensor) else None
    except _UnknownError:
        return None


def _geometry(tensor: torch.Tensor) -> Geometry:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise _UnknownError
    return Geometry([*map(_concrete, tensor.shape)], [*map(_concrete, tensor.stride())])


def _concrete(value: Any) -> Any:
    """Replaces symbols by their traced values. It adds no guard, as only strides are at stake."""
    if isinstance(value, list | tuple):
        return [*map(_concrete, value)]
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(*_geometry(value), dtype=value.dtype, device="meta")
    if not isinstance(value, SYMBOLIC):
        return value
    if (hint := getattr(value.node, "hint", None)) is None:
        raise _UnknownError
    return hint


def _is_row_major(tensor: torch.Tensor) -> bool:
    sizes, strides = _geometry(tensor)
    return all(stride == math.prod(sizes[d + 1 :]) for d, stride in enumerate(strides))


def _is_aten(op: Any) -> bool:
    return isinstance(op, _torch.OpOverload) and op.namespace == "aten"


def _has_cpu_kernel(op: Any) -> bool:
    return _is_aten(op) and _describe(op).has_cpu_kernel


@functools.cache
def _describe(op: Any) -> _Facts:
    if not _torch.has_kernel(op.name()):
        return _Facts(False, False, True)
    has_cpu_kernel = _torch.has_kernel_for_key(op.name(), "CPU")
    return _Facts(has_cpu_kernel, *_requests.send("describe_layout", op.name()))


def _eager_layouts(op: Any, args: Any, kwargs: Any, results: tuple[Any, ...]) -> Any:
    """The eager Geometry, or None, of each result. Empty if the tracer's own are right."""
    if not _is_aten(op) or not _describe(op).has_known_layout:
        return ()
    leaves = _torch.tree_leaves((args, kwargs, results))
    try:
        with _torch.DisableTorchFunction():
            tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
            if _describe(op).keeps_row_major and all(map(_is_row_major, tensors)):
                return ()
            with _torch.DisableTorchDispatch():
                args, kwargs = _concrete(args), {key: _concrete(kwargs[key]) for key in kwargs}
    except _UnknownError:
        return ()
    from torch_graft._rules import devices, stages

    layouts = devices.resume(op, stages.Stage.LAYOUTS, args, kwargs)
    return [layout and Geometry(*layout) for layout in layouts]


@functools.cache
def _elementwise_foreach(op: Any) -> str | None:
    """For an elementwise foreach op, the name of the op that it applies to each item."""
    prefix, _, name = op.name().partition(".")[0].partition("_foreach_")
    if prefix != "aten::" or not hasattr(torch, name) or not hasattr(torch.ops.aten, name):
        return None
    packet = getattr(torch.ops.aten, name)
    overloads = (getattr(packet, overload) for overload in packet.overloads())
    is_elementwise = any(torch.Tag.pointwise in each.tags for each in overloads)
    return name if is_elementwise and name != "max" else None  # That one reduces.


def _foreach_layouts(op: Any, args: Any, kwargs: Any, results: tuple[Any, ...]) -> Any:
    """The shape function looks only at the first operand. Eagerly each item is its own op."""
    name = _elementwise_foreach(op) or ""
    leaves = _torch.tree_leaves((args, results))
    with _torch.DisableTorchFunction():
        with contextlib.suppress(_UnknownError):
            if all(_is_row_major(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)):
                return ()
        operands = args[:3] if name in WITH_FACTOR else args
        return [*map(geometry_of, one_by_one(name, *operands, **kwargs))]


def _other_strides(result: Any, want: Geometry | None) -> list[Any] | None:
    """The strides of `want`, in the result's symbolic sizes. None if it has them already."""
    have = geometry_of(result)
    if not have or not want or have.sizes != want.sizes or have.strides == want.strides:
        return None
    if math.prod(have.sizes) <= 1 or result.is_conj() or result.is_neg():
        return None
    if all(isinstance(size, int) for size in result.shape):
        return list(want.strides)
    return [
        math.prod(
            size for size, inner in zip(result.shape, want.strides, strict=True) if inner < stride
        )
        for stride in want.strides
    ]
