"""PyTorch's database of nn.Module classes against the CPU."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from torch_graft._conformance import databases, layouts
from torch_graft._conformance.cases import Case
from torch_graft._conformance.compare import same_way, trees
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import DTYPES, Description, dtype_name
from torch_graft._conformance.gradients import gradients

# The database lists few dtypes, but the CPU runs most modules in these too.
HALVES = {torch.float16, torch.bfloat16}


def cases(description: Description) -> Iterator[Case]:
    for name, entry in databases.MODULES.items():
        runnable = {*entry.dtypes, *HALVES} & description.dtypes_for(name)
        for dtype in (dtype for dtype in DTYPES.values() if dtype in runnable):
            for variant in ("forward", "eval", "strided", "backward"):
                yield Case(
                    f"modules/{name}/{dtype_name(dtype)}/{variant}",
                    functools.partial(_check, entry=entry, dtype=dtype, variant=variant),
                    name,
                    dtype,
                    is_quick=dtype == torch.float32,
                )
        if entry.module_error_inputs_func:
            yield Case(f"modules/{name}/errors", functools.partial(_errors, entry=entry), name)


def _show(sample: Any) -> str:
    made, called = sample.constructor_input, sample.forward_input
    return "".join(trees.call_summary(part.args, part.kwargs) for part in (made, called) if part)


def _build(entry: Any, sample: Any, dtype: torch.dtype) -> torch.nn.Module:
    made = sample.constructor_input
    module: torch.nn.Module = entry.module_cls(*made.args, **made.kwargs).to(dtype)
    if entry.is_lazy:
        module(*sample.forward_input.args, **sample.forward_input.kwargs)
    return module


def _strided(module: torch.nn.Module, tensor: torch.Tensor) -> torch.Tensor:
    """Adds gaps, except to CTC's concatenated targets, whose strides the CPU's kernel ignores."""
    is_misread = isinstance(module, torch.nn.CTCLoss) and tensor.dim() == 1
    return tensor if is_misread else layouts.strided(tensor)


def _check(context: Context, entry: Any, dtype: torch.dtype, variant: str) -> None:
    is_training, is_backward = variant != "eval", variant == "backward"

    def check(sample: Any) -> None:
        template = context.on_cpu(_build, entry, sample, dtype).train(is_training)
        inputs = (sample.forward_input.args, sample.forward_input.kwargs)
        if is_backward and dtype.itemsize == 2:
            same_way.smooth(template)
        if variant == "strided":
            inputs = trees.map_tensors(functools.partial(_strided, template), inputs)

        def compute(place: Placement) -> dict[str, Any]:
            module, (args, kwargs) = place.module(template), place(inputs)
            with torch.set_grad_enabled(is_training):
                output = module(*args, **kwargs)
            if is_backward:
                sources = {"argument": args, **kwargs, **dict(module.named_parameters())}
                return gradients(output, sources, place)
            return {"the output": output, **dict(module.named_buffers())}

        context.require_dtypes(template.state_dict())
        context.compare(compute, by_distribution=variant == "forward")

    samples = context.on_cpu(
        lambda: list(entry.module_inputs_func(entry, "cpu", dtype, is_backward, is_training))
    )
    context.each([sample for sample in samples if sample.forward_input], check, _show)


def _errors(context: Context, entry: Any) -> None:
    def check(sample: Any) -> None:
        def compute(place: Placement) -> None:
            made, called = sample.constructor_input, sample.forward_input
            module = place.module(entry.module_cls(*made.args, **made.kwargs))
            args, kwargs = place((called.args, called.kwargs))
            module(*args, **kwargs)

        context.compare_errors(compute)

    errors = context.on_cpu(
        entry.module_error_inputs_func, entry, "cpu", torch.float32, False, True
    )
    samples = [error.module_error_input for error in errors]
    context.each([sample for sample in samples if sample.forward_input], check, _show)
