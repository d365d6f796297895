"""Which ops are taken apart while tracing, so that their parts can be programs."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_graft import _torch
from torch_graft._compat import tracing
from torch_graft._torch import OpOverload, get_decompositions

aten = torch.ops.aten

# These go by PyTorch's own decompositions, whose parts have to be exact, and no slower once fused.
# Called alone, each has a composite kernel or a formula.
LONG_TAIL = (
    "_native_batch_norm_legit_functional",
    "binary_cross_entropy_with_logits",
    "isinf",
    "logsumexp",
    "rsub",
    "stack",
)

FOR_EACH = (
    "abs add addcdiv addcmul clamp_max clamp_min div exp lerp log maximum minimum mul neg pow "
    "reciprocal rsqrt sign sqrt sub"
)


def for_graphs(used: set[OpOverload]) -> dict[OpOverload, Callable[..., Any]]:
    """Each adds its op to `used` when it takes a call apart."""
    return {op: functools.partial(_take_apart, op, used) for op in known() if is_open(op)}


def _take_apart(op: OpOverload, used: set[OpOverload], /, *args: Any, **keywords: Any) -> Any:
    made = known()[op](*args, **keywords)
    if made is NotImplemented:
        return made
    used.add(op)
    # The parts may leave another layout than the op has, and the views that follow count on it.
    with disable_proxy_modes_tracing():
        models = op(*args, **keywords)
    if isinstance(made, torch.Tensor):
        return tracing.laid_out(made, tracing.geometry_of(models))
    return type(made)(map(tracing.laid_out, made, map(tracing.geometry_of, models)))


def is_open(op: OpOverload) -> bool:
    """Leaves whole what lowers as it is, and what the plugin or a rule has claimed."""
    graph = torch.classes.graft_graphs.Graph
    if op is aten.native_dropout.default:  # A claim on any of these would change the draws.
        draws = (op, aten.bernoulli.p, aten.bernoulli_.float)
        return not any(graph.is_claimed(each.name()) for each in draws)
    return op is aten.native_group_norm.default or bool(graph.is_open(op.name()))


@functools.cache
def known() -> dict[OpOverload, Callable[..., Any]]:
    table: dict[Any, Any] = get_decompositions([getattr(aten, name) for name in LONG_TAIL])
    table[torch.ops.prims.convert_element_type.default] = _convert
    table[aten.native_dropout.default] = _dropout
    table[aten.native_group_norm.default] = _group_norm
    for name in FOR_EACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        for op in (getattr(packet, overload) for overload in packet.overloads()):
            if not _torch.schema_of(op).is_mutable:
                table[op] = functools.partial(_one_by_one, name)
    return table


def _convert(tensor: torch.Tensor, dtype: torch.dtype) -> Any:
    return aten._to_copy(tensor, dtype=dtype)


def _dropout(tensor: torch.Tensor, p: float, train: bool | None) -> Any:
    """The mask, which backward needs anyway, is drawn as in eager mode. Applying it fuses."""
    is_plain = tensor.is_floating_point() and tensor.device.type == _torch.slot_name()
    # The CPU's kernel draws in the order of memory, and a program in that of the dimensions.
    is_permuted = any(statically_known_true(a < b) for a, b in itertools.pairwise(tensor.stride()))
    if train is False or not is_plain or not 0 < p < 1 or is_permuted:
        return NotImplemented
    # It does not depend on the tensor, so it can be drawn ahead of the ops that compute that.
    blank = torch.empty(tensor.shape, dtype=torch.bool, device=tensor.device)
    mask = aten.bernoulli.p(blank, 1 - p)
    return tensor * mask * (1 / (1 - p)), mask


def _group_norm(tensor: torch.Tensor, weight: Any, bias: Any, *sizes_and_eps: Any) -> Any:
    """Beside float32 parameters the statistics are float32, but would be traced as 16-bit."""
    dtypes = {each.dtype for each in (weight, bias) if each is not None}
    if tensor.dtype not in (torch.float16, torch.bfloat16) or dtypes != {torch.float32}:
        return NotImplemented
    result, *statistics = aten.native_group_norm(tensor.float(), weight, bias, *sizes_and_eps)
    return result.to(tensor.dtype), *statistics


def _one_by_one(name: str, *args: Any, **keywords: Any) -> Any:
    if name in tracing.WITH_FACTOR and isinstance(args[-1], torch.Tensor):
        return NotImplemented
    return tracing.one_by_one(name, *args, **keywords)
