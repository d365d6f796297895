"""Why a rule could never fire. Each function gives the reason, or None."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from torch_graft import _fused, _ops, _torch
from torch_graft._errors import nearest
from torch_graft._ops import Op

Parameter = inspect.Parameter

# The bridge's kernels for these make memory, views and copies, and are not on the way of an op.
GRAFTS_OWN = frozenset(
    f"aten::{name}"
    for name in (
        *("empty.memory_format", "empty_strided", "_efficientzerotensor", "resize_", "_lazy_clone"),
        *("set_", "set_.source_Storage", "set_.source_Storage_storage_offset", "is_set_to"),
        *("set_.source_Tensor", "record_stream", "_has_compatible_shallow_copy_type"),
        *("copy_", "_copy_from", "_copy_from_and_resize", "_local_scalar_dense"),
        *("_nested_tensor_from_mask_left_aligned", "_fused_sdp_choice"),
    )
)

# The ops that these decompose into. The most similar name would be a misleading suggestion.
PARTS = {
    "aten::linear": ("addmm", "mm"),
    "aten::matmul": ("mm", "bmm"),
    "aten::einsum": ("bmm",),
    "aten::reshape": ("view",),
    "aten::to": ("_to_copy",),
    "aten::contiguous": ("clone",),
    "aten::convolution_overrideable": ("convolution",),
    "aten::convolution_backward_overrideable": ("convolution_backward",),
    **{f"aten::conv{rank}d": ("convolution",) for rank in "123"},
}

SPLIT = "PyTorch splits the op above autograd, so only its parts arrive"


def is_split(op: Op, *backends: str) -> bool:
    return _ops.has_kernel(op, "CompositeImplicitAutograd") and not _ops.has_kernel(op, *backends)


def is_view(op: Op) -> bool:
    is_unannounced = op.name().startswith(("aten::_unsafe_view", "aten::unsafe_split"))
    is_announced = bool(op.is_view) or torch.Tag.inplace_view in op.tags
    return is_announced or (is_unannounced and not is_out_form(op))


def for_mode(op: Op) -> str | None:
    return SPLIT if is_split(op, "CPU", "CUDA", "XPU") else None


def for_subclass(op: Op) -> str | None:
    if not any("Tensor" in str(arg.type) for arg in _torch.schema_of(op).arguments):
        return "the op takes no tensor, so it never meets a subclass; a mode does see it"
    return for_mode(op)


def for_device(op: Op) -> str | None:
    if op.name() in GRAFTS_OWN:
        return "Graft implements the op itself; a mode does see it"
    if op.name().startswith("aten::convolution") and "_overrideable" in op.name():
        return "Graft takes a convolution whole, before PyTorch would call the op"
    if is_split(op, "CPU", *["PrivateUse1"] * _fused.may_stay_whole(op.name())):
        return SPLIT
    return "the op makes a view, and views never reach a device" if is_view(op) else None


def alternative(op: Op, refusal: Callable[[Op], str | None]) -> str:
    """The nearest op that `refusal` lets through."""
    base = _torch.schema_of(op).name
    names = [f"aten::{part}" for part in PARTS.get(base, ())]
    names = [name for name in names if not refusal(_ops.find(name))]
    others = {name for name in _torch.all_op_names() if _ops.live_schema(name)}
    while not names:
        name = nearest(base, others)
        other = _ops.find(name)
        names += [name] * (not is_out_form(other) and not refusal(other))
        others.remove(name)
    return " or ".join(f"'{name}'" for name in names)


def is_out_form(op: Op) -> bool:
    return any(arg.is_out for arg in _torch.schema_of(op).arguments)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # A built-in function may not tell.
        return inspect.signature(lambda *args, **kwargs: None)


def for_handler(function: Callable[..., Any], first: str) -> str | None:
    try:
        _signature(function).bind(*range(5))
    except TypeError as error:
        return f"its function must take ({first}, func, types, args, kwargs): {error}"
    return None


def for_kernel(function: Callable[..., Any], op: Op) -> str | None:
    required = [arg for arg in _torch.schema_of(op).arguments if not arg.has_default_value()]
    positional = [arg for arg in required if not arg.kwarg_only]
    try:
        _signature(function).bind(*positional, **{a.name: a for a in required if a.kwarg_only})
    except TypeError as error:
        hint = "; PyTorch leaves out an argument that is at its default" * (
            "missing" in str(error) and len(required) < len(_torch.schema_of(op).arguments)
        )
        return f"its function must take the arguments of {_torch.schema_of(op)}: {error}{hint}"
    return _misplaced_option(function, op)


def _misplaced_option(function: Callable[..., Any], op: Op) -> str | None:
    """Arguments come by position, so `largest` right after topk's `k` would get its `dim`."""
    schema = _torch.schema_of(op)
    names = {arg.name for arg in schema.arguments}
    pairs = zip(_signature(function).parameters.values(), schema.arguments, strict=False)
    for parameter, arg in pairs:
        if arg.kwarg_only or parameter.kind > Parameter.POSITIONAL_OR_KEYWORD:
            break
        is_option = arg.has_default_value() or parameter.default is not Parameter.empty
        if is_option and parameter.name in names - {arg.name}:
            return f"its parameter `{parameter.name}` would get the `{arg.name}` of {schema}"
    return None


def arguments_taken(function: Callable[..., Any]) -> tuple[int | None, frozenset[str] | None]:
    """How many by position, and which by keyword. None stands for any."""
    parameters = _signature(function).parameters.values()
    kinds = [parameter.kind for parameter in parameters]
    count = kinds.count(Parameter.POSITIONAL_ONLY) + kinds.count(Parameter.POSITIONAL_OR_KEYWORD)
    named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    keywords = frozenset(parameter.name for parameter in parameters if parameter.kind in named)
    return (
        None if Parameter.VAR_POSITIONAL in kinds else count,
        None if Parameter.VAR_KEYWORD in kinds else keywords,
    )
