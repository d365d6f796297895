"""Graft's decompositions: ops that run as simpler ops on the device where no kernel takes a call.

They are for ops that PyTorch sends to an accelerator whole, and that have no CPU kernel to fall
back on. Any other op is lowered by a formula of compiler/ops. Nothing is traced or compiled here.

Each function is a kernel on a dispatch key that no tensor has, which the router calls by that key.
As any kernel in Python, it is not passed trailing arguments that are at their defaults. It may
return NotImplemented, and the call then goes on to the op's composite kernel or to the CPU's.
"""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from torch_graft import _fused, _ops, _requests, _runtime, _sparse, _torch

Function = TypeVar("Function", bound=Callable[..., Any])


class _Decomposition(NamedTuple):
    function: Callable[..., Any]
    needs_programs: bool


_table: dict[str, _Decomposition] = {}


def _decomposes(*names: str, needs_programs: bool = False) -> Callable[[Function], Function]:
    """`needs_programs` is for an op that has a CPU kernel, which only programs would beat."""

    def add(function: Function) -> Function:
        for name in names:
            _table[f"aten::{name}"] = _Decomposition(function, needs_programs)
        return function

    return add


@functools.cache
def register() -> Any:
    """The cache keeps the kernels. A torch.library.Library would go before exit handlers."""
    library = _torch.dispatch_library("IMPL", "aten", "", __file__, 0)
    for name, function in (_fused.DECOMPOSITIONS | _sparse.DECOMPOSITIONS).items():
        _decomposes(name)(function)
    for name, function in _fused.AUTOGRAD_KERNELS.items():
        kernel = _runtime.untraced(functools.partial(_run, name, function))
        library.impl(name, _torch.DispatchKey.AutogradPrivateUse2, kernel, False)
    for name, function in _fused.SHAPE_FUNCTIONS.items():
        if not _torch.has_kernel_for_key(f"aten::{name}", "Meta"):
            library.impl(name, _torch.DispatchKey.Meta, function, False)
    for name, (function, needs_programs) in _table.items():
        kernel = _runtime.untraced(functools.partial(_run, name, function))
        library.impl(name, _torch.DispatchKey.PrivateUse2, kernel, False)
        _requests.send("add_decomposition", name, needs_programs)
    return library


def _run(name: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    with _torch.DisableTorchFunction():
        results = function(*args, **keywords)
    if results is not NotImplemented:
        return results
    from torch_graft._rules import devices, stages

    return devices.resume(_ops.find(name), stages.Stage.COMPOSITE, args, keywords)


def _wide(tensor: Tensor) -> Tensor:
    """As CUDA's kernels do, decompositions compute in float32 and round only their results."""
    return tensor.float() if tensor.itemsize < 4 and tensor.is_floating_point() else tensor


def _computes_in(device: torch.device, *dtypes: torch.dtype) -> bool:
    """A device may hold a dtype whose ops all fall back."""
    supported = torch.accelerator.get_device_capability(device.index)["supported_dtypes"]
    return all(dtype in supported for dtype in dtypes)


def _plus(tensor: Tensor, more: Tensor | None) -> Tensor:
    return tensor if more is None else tensor + more


def _resized(out: Tensor, like: Tensor) -> Tensor:
    """An out= tensor of other sizes takes the sizes and the layout of the result."""
    if out.shape == like.shape:
        return out
    if out.numel():
        warnings.warn(
            f"An output with one or more elements was resized since it had shape {[*out.shape]}, "
            f"which does not match the required output shape {[*like.shape]}",
            stacklevel=2,
        )
    return out.resize_(like.shape).as_strided_(like.shape, torch.empty_like(like).stride())


def _repeats_elements(out: Tensor) -> bool:
    return any(size > 1 and not step for size, step in zip(out.shape, out.stride(), strict=True))


# ---------------------------------------------------------------------------- Wide products


@_decomposes("mm.dtype", "bmm.dtype")
def _product_as(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    is_widened = dtype == torch.float32 and left.itemsize < 4 and left.is_floating_point()
    if left.dtype != right.dtype or not (dtype == left.dtype or is_widened):
        raise RuntimeError(
            "out_dtype must be the dtype of both inputs, or float32 for inputs of 16 bits"
        )
    multiply = torch.bmm if left.dim() == 3 else torch.mm
    return multiply(left.to(dtype), right.to(dtype))


@_decomposes("addmm.dtype", "baddbmm.dtype")
def _add_product_as(
    term: Tensor, left: Tensor, right: Tensor, dtype: torch.dtype, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    product = _product_as(left, right, dtype).mul_(alpha)
    return product if beta == 0 else product.add_(term, alpha=beta)


# ---------------------------------------------------------------------------- Factorizations


def _checking_errors(name: str, public_name: str) -> Callable[..., Any]:
    """A program only gives `info`. To raise at once takes a wait, as on CUDA."""

    def factor(matrices: Tensor, *args: Any, check_errors: bool = False, **keywords: Any) -> Any:
        if not check_errors:
            return NotImplemented
        results = _ops.find(f"aten::{name}")(matrices, *args, **keywords)
        torch.ops.aten._linalg_check_errors(results[-1], public_name, is_matrix=matrices.dim() == 2)
        return results

    return factor


for _op, _out_form, _public_name in [
    ("linalg_cholesky_ex", "L", "linalg.cholesky_ex"),
    ("linalg_inv_ex", "inverse", "linalg.inv_ex"),
    ("linalg_ldl_factor_ex", "out", "torch.linalg.ldl_factor_ex"),
    ("linalg_lu_factor_ex", "out", "torch.linalg.lu_factor_ex"),
    ("_linalg_solve_ex", "result", "torch.linalg.solve_ex"),
]:
    for _name in (_op, f"{_op}.{_out_form}"):
        _decomposes(_name, needs_programs=True)(_checking_errors(_name, _public_name))


# ---------------------------------------------------------------------------- GradScaler


@_decomposes("_amp_foreach_non_finite_check_and_unscale_", needs_programs=True)
def _unscale(grads: list[Tensor], found: Tensor, factor: Tensor) -> Any:
    """In foreach ops, which take many tensors to a launch."""
    are_numbers = all(x.numel() == 1 and x.dtype == torch.float32 for x in (found, factor))
    if not are_numbers or not all(grad.is_floating_point() for grad in grads):
        return NotImplemented
    if grads := [grad for grad in grads if grad.numel()]:
        largest = torch.ops.aten._foreach_norm(grads, torch.inf)
        found.masked_fill_(torch.stack(largest).isfinite().all().logical_not(), 1)
        torch.ops.aten._foreach_mul_.Tensor(grads, factor.reshape(()))
    return None


# ---------------------------------------------------------------------------- Recurrent cells

_sigmoid_backward = torch.ops.aten.sigmoid_backward.default
_tanh_backward = torch.ops.aten.tanh_backward.default


def _rounded_like(like: Tensor, *results: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if result is None else result.to(like.dtype) for result in results)


def _check_gates(from_input: Tensor, from_state: Tensor, state: Tensor, gate_count: int) -> None:
    sizes = (state.size(0), gate_count * state.size(1)) if state.dim() == 2 else None
    if from_input.shape != sizes or from_state.shape != sizes:
        raise RuntimeError(
            f"gates of sizes {[*from_input.shape]} and {[*from_state.shape]} "
            f"do not fit a state of sizes {[*state.shape]}"
        )


@_decomposes("_thnn_fused_lstm_cell")
def _lstm_cell(
    from_input: Tensor,
    from_state: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> Any:
    """The third result, the workspace, holds the four activated gates."""
    _check_gates(from_input, from_state, cell, 4)
    sums = (_plus(_wide(from_input), input_bias) + _plus(_wide(from_state), state_bias)).chunk(4, 1)
    input_gate, forget_gate, output_gate = sums[0].sigmoid(), sums[1].sigmoid(), sums[3].sigmoid()
    candidate = sums[2].tanh()
    next_cell = forget_gate * cell + input_gate * candidate
    workspace = torch.cat([input_gate, forget_gate, candidate, output_gate], 1)
    return _rounded_like(cell, output_gate * next_cell.tanh(), next_cell, workspace)


@_decomposes("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    grad_out: Tensor | None,
    grad_next_cell: Tensor | None,
    cell: Tensor,
    next_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> Any:
    if grad_out is None and grad_next_cell is None:
        return None, None, None
    if grad_out is None:
        grad_out = torch.zeros_like(next_cell)
    input_gate, forget_gate, candidate, output_gate = _wide(workspace).chunk(4, 1)
    squashed = _wide(next_cell).tanh()
    grad_cell = _plus(_tanh_backward(grad_out * output_gate, squashed), grad_next_cell)
    by_gate = [
        _sigmoid_backward(grad_cell * candidate, input_gate),
        _sigmoid_backward(grad_cell * cell, forget_gate),
        _tanh_backward(grad_cell * input_gate, candidate),
        _sigmoid_backward(grad_out * squashed, output_gate),
    ]
    grad_gates = torch.cat(by_gate, 1)
    grad_bias = grad_gates.sum(0) if has_bias else None
    return _rounded_like(cell, grad_gates, grad_cell * forget_gate, grad_bias)


@_decomposes("_thnn_fused_gru_cell")
def _gru_cell(
    from_input: Tensor,
    from_state: Tensor,
    state: Tensor,
    input_bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> Any:
    """The workspace holds the activated gates, the old state, and its term of the candidate."""
    _check_gates(from_input, from_state, state, 3)
    input_terms = _plus(_wide(from_input), input_bias).chunk(3, 1)
    state_terms = _plus(_wide(from_state), state_bias).chunk(3, 1)
    reset_gate = (input_terms[0] + state_terms[0]).sigmoid()
    update_gate = (input_terms[1] + state_terms[1]).sigmoid()
    candidate = (input_terms[2] + reset_gate * state_terms[2]).tanh()
    workspace = torch.cat([reset_gate, update_gate, candidate, state, state_terms[2]], 1)
    return _rounded_like(state, candidate + update_gate * (state - candidate), workspace)


@_decomposes("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(grad_out: Tensor, workspace: Tensor, has_bias: bool) -> Any:
    reset_gate, update_gate, candidate, state, state_term = _wide(workspace).chunk(5, 1)
    grad_state = grad_out * update_gate
    grad_candidate = _tanh_backward(grad_out - grad_state, candidate)
    grad_reset = _sigmoid_backward(grad_candidate * state_term, reset_gate)
    grad_update = _sigmoid_backward(grad_out * (state - candidate), update_gate)
    to_input = torch.cat([grad_reset, grad_update, grad_candidate], 1)
    to_state = torch.cat([grad_reset, grad_update, grad_candidate * reset_gate], 1)
    grad_biases = (to_input.sum(0), to_state.sum(0)) if has_bias else (None, None)
    return _rounded_like(workspace, to_input, to_state, grad_state, *grad_biases)


# ---------------------------------------------------------------------------- SyncBatchNorm

# Statistics have one entry a channel, and are float32 for inputs of 16 bits.


def _all_but_channels(batch: Tensor) -> list[int]:
    if batch.dim() < 2 or not batch.is_floating_point():
        raise RuntimeError(
            "batch norm needs floating point with a batch and a channel dimension, "
            f"but got {batch.dtype} of sizes {[*batch.shape]}"
        )
    return [0, *range(2, batch.dim())]


def _by_channel(values: Tensor, batch: Tensor) -> Tensor:
    """Shapes a value for each channel so that it broadcasts over the batch."""
    others = _all_but_channels(batch)
    if values.numel() != batch.size(1):
        raise RuntimeError(
            f"batch norm has {batch.size(1)} channels, but got {values.numel()} values for them"
        )
    return _wide(values).reshape(1, batch.size(1), *[1 for _ in others[1:]])


def _centred(batch: Tensor, mean: Tensor) -> Tensor:
    return batch - _by_channel(mean, batch)


def _gain(invstd: Tensor, weight: Tensor | None, batch: Tensor) -> Tensor:
    factor = _by_channel(invstd, batch)
    return factor if weight is None else factor * _by_channel(weight, batch)


@_decomposes("batch_norm_stats")
def _local_statistics(batch: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(batch), _all_but_channels(batch), correction=0)
    return mean, (variance + eps).rsqrt()


@_decomposes("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts")
def _join_statistics(
    _batch: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """`means` and `invstds` have a row for each rank. A plain number is the count of each rank."""
    means = _wide(means)
    if not isinstance(counts, Tensor):
        counts = means.new_full(means.shape[:1], counts)
    if means.dim() != 2 or invstds.shape != means.shape or counts.numel() != means.size(0):
        raise RuntimeError(
            "expected a row of means, a row of invstds and a count for each rank, "
            f"but got sizes {[*means.shape]}, {[*invstds.shape]} and {[*counts.shape]}"
        )
    counts = counts.to(means.dtype).reshape(means.size(0), 1)
    count = counts.sum()
    shares = counts / count.clamp_min(1)
    mean = (means * shares).sum(0)

    # The variance is that within the ranks, and that between their means.
    within = (_wide(invstds).square().reciprocal() - eps).clamp_min(0)
    spreads = within + (means - mean).square()
    variance = (spreads.masked_fill(counts == 0, 0) * shares).sum(0)

    # As in BatchNorm, a batch with no elements leaves the running statistics alone.
    weight = count.clamp_max(1) * momentum
    unbiased = variance * (count / (count - 1).clamp_min(1))
    for running, value in ((running_mean, mean), (running_var, unbiased)):
        if running is not None:
            running.copy_(_wide(running) * (1 - weight) + value * weight)
    return mean, (variance + eps).rsqrt()


@_decomposes("batch_norm_elemt", "batch_norm_elemt.out")
def _normalize(
    batch: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    _eps: float,
    out: Tensor | None = None,
) -> Tensor:
    result = _centred(batch, mean).mul_(_gain(invstd, weight, batch))
    if bias is not None:
        result.add_(_by_channel(bias, batch))
    result = result.to(batch.dtype)
    return result if out is None else _resized(out, result).copy_(result)


@_decomposes("batch_norm_backward_reduce")
def _sum_gradients(
    grad_out: Tensor,
    batch: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> Any:
    """The two sums that the ranks add up, and this rank's gradients of the weight and the bias."""
    dims = _all_but_channels(batch)
    sum_dy_xmu = _centred(batch, mean).mul_(grad_out).sum(dims)
    sum_dy = grad_out.sum(dims, dtype=sum_dy_xmu.dtype)
    dtype = (sum_dy if weight is None else weight).dtype
    return (
        sum_dy if for_input else None,
        sum_dy_xmu if for_input else None,
        (sum_dy_xmu * invstd).to(dtype) if for_weight else None,
        sum_dy.to(dtype, copy=True) if for_bias else None,
    )


@_decomposes("batch_norm_backward_elemt")
def _input_gradient(
    grad_out: Tensor,
    batch: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    counts: Tensor,
) -> Tensor:
    sum_dy = _wide(sum_dy)
    count = counts.to(sum_dy.dtype).sum()
    slope = _wide(sum_dy_xmu) / count * _wide(invstd).square()
    result = _centred(batch, mean).mul_(_by_channel(-slope, batch))
    result.add_(grad_out).sub_(_by_channel(sum_dy / count, batch))
    return result.mul_(_gain(invstd, weight, batch)).to(batch.dtype)


# ---------------------------------------------------------------------------- Forms for programs


@_decomposes("hash_tensor", "hash_tensor.out", needs_programs=True)
def _hash_of_floats(values: Tensor, *args: Any, **keywords: Any) -> Any:
    """It is the hash of their bits as float64, which a formula cannot read."""
    if not values.is_floating_point() or values.itemsize < 2:
        return NotImplemented
    if not _computes_in(values.device, torch.float64):
        return NotImplemented
    bits = values.double().view(torch.int64)
    op = torch.ops.aten.hash_tensor
    return (op.out if "out" in keywords else op.default)(bits, *args, **keywords)


class _Thread(threading.local):
    is_in_factory = False


_thread = _Thread()


def _fill_by_factory(factory: str, *args: Any, out: Tensor) -> Any:
    """A factory's out= form has no dtype argument, so the factory's formula cannot serve it."""
    if _thread.is_in_factory or _repeats_elements(out):
        return NotImplemented
    _thread.is_in_factory = True  # Where the formula declines, the factory calls its out= form.
    try:
        result = _ops.find(f"aten::{factory}")(*args, dtype=out.dtype, device=out.device)
    finally:
        _thread.is_in_factory = False
    if result.dim() == 1 and result.numel() == out.numel():  # Such an `out` keeps its shape.
        return out.copy_(result.view(out.shape))
    if out.numel() and factory.startswith("arange"):  # As on the CPU, the others are silent.
        message = f"arange gives {len(result)} elements, not {out.numel()}"
        warnings.warn(f"{message}, so the out tensor will be resized", stacklevel=2)
    return out.resize_(result.shape).copy_(result)


for _form, _factory in {
    "arange.start_out": "arange.start_step",
    "eye.m_out": "eye.m",
    "eye.out": "eye",
    "linspace.out": "linspace",
    "logspace.out": "logspace",
    "range.out": "range.step",
}.items():
    _decomposes(_form, needs_programs=True)(functools.partial(_fill_by_factory, _factory))
