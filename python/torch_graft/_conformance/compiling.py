"""Contexts in which the device runs the code under test through a backend of torch.compile."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from torch_graft import _torch
from torch_graft._conformance.cases import MissingLayoutError, NotApplicableError
from torch_graft._conformance.compare.agreement import Computation, MismatchError
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context, first_line

OP_SAMPLES = 3  # Each costs a trace.
# Errors of PyTorch's tracing, which are not the backend's fault.
TRACING_ERRORS = (_torch.InternalDynamoError, _torch.TorchRuntimeError)


class CompilingPlacement(Placement):
    def __init__(self, device: str, settings: dict[str, Any]) -> None:
        super().__init__(device)
        self.settings = settings

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:  # Dynamo starts in none of PyTorch's frames.
            return function(*args, **kwargs)

        compiled: Callable[..., Any] = torch.compile(call, **self.settings)
        return compiled


class CompilingContext(Context):
    def __init__(self, context: Context, **settings: Any) -> None:
        """`settings` are those of torch.compile."""
        super().__init__(context.description, context.tolerance, context.is_quick, context.limit)
        self.settings = settings

    def placement(self) -> Placement:
        return CompilingPlacement(self.device, self.settings)

    def compare(self, compute: Computation, **how: bool) -> None:
        torch.compiler.reset()
        graph_count = _torch.dynamo_counters["stats"]["unique_graphs"]
        with _torch.patch_dynamo_config(suppress_errors=False):
            super().compare(compute, **how)
        if _torch.dynamo_counters["stats"]["unique_graphs"] == graph_count:
            raise MismatchError("Dynamo gave the backend no graph")


class OpContext(CompilingContext):
    """A sample does not apply if PyTorch's tracing fails on it whatever the device does."""

    def __init__(self, context: Context, **settings: Any) -> None:
        super().__init__(context, fullgraph=True, **settings)
        self.max_samples = 1 if context.is_quick else OP_SAMPLES

    def compare(self, compute: Computation, **how: bool) -> None:
        try:
            super().compare(compute, **how)
        except (NotApplicableError, MissingLayoutError):
            raise
        except Exception as error:
            self._require_cpu_to_pass(compute, how)
            if isinstance(error, TRACING_ERRORS):
                self._require_meta_to_differ(compute, error)
            raise

    def _require_cpu_to_pass(self, compute: Computation, how: dict[str, bool]) -> None:
        control = copy.copy(self)
        control.device, control.settings = "cpu", self.settings | {"backend": "aot_eager"}
        try:
            CompilingContext.compare(control, compute, **how)
        except Exception as error:
            raise NotApplicableError(
                f"with aot_eager on the CPU, it fails too: {first_line(error)}"
            ) from None

    def _require_meta_to_differ(self, compute: Computation, error: Exception) -> None:
        """Dynamo traces some calls only on the devices that it knows by name."""
        torch.compiler.reset()
        try:
            compute(CompilingPlacement("meta", self.settings | {"backend": "eager"}))
        except Exception as other:
            if type(other) is type(error):
                raise NotApplicableError(
                    f"on the meta device, tracing fails too: {first_line(other)}"
                ) from None
