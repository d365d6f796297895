"""PyTorch's database of optimizers against the CPU."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from torch_graft._conformance import databases
from torch_graft._conformance.cases import Case
from torch_graft._conformance.compare import trees
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import DTYPES, Description, dtype_name

STEPS = 3
SEARCH_STEPS = 2  # Within each step of L-BFGS.
SHAPES = [(5, 7), (33, 2)]
REAL = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
COMPLEX = {torch.complex64, torch.complex128}


def cases(description: Description) -> Iterator[Case]:
    for name, entry in databases.OPTIMIZERS.items():
        runnable = (REAL | COMPLEX if entry.supports_complex else REAL) & description.dtypes_for(
            name
        )
        flags = [flag for flag in ("foreach", "fused") if flag in entry.supported_impls]
        for dtype in (dtype for dtype in DTYPES.values() if dtype in runnable):
            for variant in ("loop", *flags):
                choice = {flag: flag == variant for flag in flags}
                yield Case(
                    f"optimizers/{name}/{dtype_name(dtype)}/{variant}",
                    functools.partial(_check, entry=entry, dtype=dtype, choice=choice),
                    name,
                    dtype,
                    is_quick=dtype == torch.float32,
                )
        if entry.optim_error_inputs_func:
            yield Case(f"optimizers/{name}/errors", functools.partial(_errors, entry=entry), name)


def _check(context: Context, entry: Any, dtype: torch.dtype, choice: dict[str, bool]) -> None:
    starts = [torch.randn(shape, dtype=dtype).requires_grad_() for shape in SHAPES]
    grads = [[torch.randn(shape, dtype=dtype) for shape in SHAPES] for _ in range(STEPS)]
    if entry.only_supports_sparse_grads:
        grads = trees.map_tensors(torch.Tensor.to_sparse, grads)

    def check(sample: Any) -> None:
        def compute(place: Placement) -> dict[str, Any]:
            parameters = place(starts)
            # Hyperparameters that are tensors stay on the CPU, as users leave them.
            settings = Placement("cpu")(sample.kwargs) | choice
            if entry.step_requires_closure:
                settings.setdefault("max_iter", SEARCH_STEPS)
            optimizer = entry.optim_cls(parameters, **settings)

            def closure() -> torch.Tensor:
                optimizer.zero_grad()
                # One optimum, and a smooth way to it, or rounding would decide where it ends.
                bowls = [(p.abs().square() + 1).pow(1.5).sum() for p in parameters]
                loss = torch.stack(bowls).sum() * (-1 if settings.get("maximize") else 1)
                loss.backward()
                return loss

            for step_grads in grads:
                for parameter, grad in zip(parameters, place(step_grads), strict=True):
                    parameter.grad = grad
                optimizer.step(closure if entry.step_requires_closure else None)
            if entry.step_requires_closure:
                return {"parameter": parameters}
            state, left = list(optimizer.state.values()), [each.grad for each in parameters]
            return {"parameter": parameters, "the state": state, "afterwards, gradient": left}

        context.compare(compute, writes_inputs=True, stays_on_device=False)

    context.each(entry.optim_inputs_func("cpu", dtype), check, lambda sample: sample.desc)


def _errors(context: Context, entry: Any) -> None:
    def check(sample: Any) -> None:
        def compute(place: Placement) -> None:
            parameters = place(sample.params)
            pairs = zip(trees.tensors(parameters), trees.tensors(sample.params), strict=True)
            for parameter, original in pairs:
                parameter.grad = place(original.grad) if original.is_leaf else None
            entry.optim_cls(parameters, **sample.kwargs).step()

        grads = [parameter.grad for parameter in trees.tensors(sample.params)]
        is_dense = all(map(trees.is_dense, trees.tensors((sample.params, grads))))
        context.require(is_dense or "sparse" in context.description.capabilities, "sparse tensors")
        context.compare_errors(compute)

    errors = context.on_cpu(entry.optim_error_inputs_func, "cpu", torch.float32)
    context.each([error.optimizer_error_input for error in errors], check, lambda s: s.desc)
