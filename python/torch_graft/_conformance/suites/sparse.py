"""The sparse samples of PyTorch's OpInfo database against the CPU, in each layout."""

import contextlib
import functools
import unittest
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_graft._conformance import databases
from torch_graft._conformance.cases import Case
from torch_graft._conformance.compare import same_way, trees
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context, seed_everything
from torch_graft._conformance.description import DTYPES, Description, dtype_name
from torch_graft._conformance.gradients import gradients
from torch_graft._conformance.suites.ops import Call

LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


def cases(description: Description) -> Iterator[Case]:
    for name, op in databases.OPS.items():
        if "sparse" not in description.capabilities or not _layouts_of(op):
            continue
        runnable = op.supported_dtypes("cpu") & description.dtypes_for(name)
        for dtype in (dtype for dtype in DTYPES.values() if dtype in runnable):
            checks = [forward] + [inplace] * bool(op.inplace_variant)
            checks += [backward] * (dtype in op.supported_backward_dtypes("cpu"))
            for check in checks:
                yield Case(
                    f"sparse/{name}/{dtype_name(dtype)}/{check.__name__}",
                    functools.partial(check, op=op, dtype=dtype),
                    name,
                    dtype,
                    is_quick=dtype == torch.float32,
                )
        if op.error_inputs_sparse_func:
            yield Case(f"sparse/{name}/errors", functools.partial(errors, op=op), name)


def _layouts_of(op: Any) -> list[torch.layout]:
    return [layout for layout in LAYOUTS if op.supports_sparse_layout(layout)]


def _call_of(sample: Any) -> Call:
    return Call((sample.input, *sample.args), sample.kwargs, sample)


def _converted(op: Any, layout: torch.layout, dtype: torch.dtype) -> Iterator[Call]:
    """For an op with no sparse samples: its dense ones, with holes in their first arguments."""
    for call in map(_call_of, op.sample_inputs("cpu", dtype)):
        first, *others = call.args
        is_blocked = layout in (torch.sparse_bsr, torch.sparse_bsc)
        with contextlib.suppress(RuntimeError, IndexError):  # The layout cannot hold each tensor.
            holed = first.where(torch.rand(first.shape) < 0.6, first.new_zeros(()))
            sparse = holed.to_sparse(layout=layout, blocksize=(1, 1) if is_blocked else None)
            yield call._replace(args=(sparse, *others))


@functools.lru_cache(1)
def _samples(name: str, dtype: torch.dtype) -> list[Call]:
    op, calls = databases.OPS[name], list[Call]()
    seed_everything()
    for layout in _layouts_of(op):
        try:
            calls += map(_call_of, op.sample_inputs_sparse(layout, "cpu", dtype))
        except (NotImplementedError, unittest.SkipTest):
            calls += _converted(op, layout, dtype)
    return calls


def _each(
    context: Context, op: Any, dtype: torch.dtype, run: Callable[..., dict[str, Any]], **how: bool
) -> None:
    def check(call: Call) -> None:
        context.require_dtypes((call.args, call.kwargs))
        context.compare(
            lambda place: run(place, *place((call.args, call.kwargs))),
            by_metadata=op.name in same_way.UNINITIALISED,
            stays_on_device="device" not in call.kwargs,
            **how,
        )

    context.each(context.on_cpu(_samples, databases.name_of(op), dtype), check, str)


def _well_formed(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch's `masked.amax` of a CSR matrix with an empty row gives more values than indices.
    The CPU cannot read such a tensor either, so the sample has no reference."""
    if tensor.layout == torch.sparse_csr:
        indices = tensor.col_indices().shape
        if tensor.values().shape[: len(indices)] != indices:
            raise RuntimeError("a sparse result has not one value for each index")
    return tensor


def _calling(function: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    return lambda _place, args, kwargs: {
        "the result": trees.map_tensors(_well_formed, function(*args, **kwargs)),
        "afterwards, argument": trees.tensors((args, kwargs)),
    }


def forward(context: Context, op: Any, dtype: torch.dtype) -> None:
    _each(context, op, dtype, _calling(op.op))


def inplace(context: Context, op: Any, dtype: torch.dtype) -> None:
    _each(context, op, dtype, _calling(op.inplace_variant), writes_inputs=True)


def backward(context: Context, op: Any, dtype: torch.dtype) -> None:
    def run(place: Placement, args: Any, kwargs: Any) -> dict[str, Any]:
        args[0].requires_grad_()
        result = trees.map_tensors(torch.Tensor.to_dense, op.op(*args, **kwargs))
        return gradients(result, {"argument": args}, place)

    _each(context, op, dtype, run)


def errors(context: Context, op: Any) -> None:
    def check(call: Call) -> None:
        def compute(place: Placement) -> None:
            args, kwargs = place((call.args, call.kwargs))
            op.op(*args, **kwargs)

        context.require_dtypes((call.args, call.kwargs))
        context.compare_errors(compute)

    samples = context.on_cpu(
        lambda: [
            each for layout in _layouts_of(op) for each in op.error_inputs_sparse("cpu", layout)
        ]
    )
    context.each([_call_of(error.sample_input) for error in samples], check, str)
