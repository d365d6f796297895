"""The backend "graft". Dynamo and AOTAutograd trace, and the runtime does the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torch_graft import _activation
from torch_graft._errors import GraftError


def uses_device(module: torch.fx.GraphModule, name: str) -> bool:
    return any(
        isinstance(value, torch.Tensor) and value.device.type == name
        for part in module.modules()
        if isinstance(part, torch.fx.GraphModule)
        for node in part.graph.nodes
        for value in tree_leaves(node.meta.get("example_value", node.meta.get("val")))
    )


def compile_graph(
    module: torch.fx.GraphModule, inputs: Sequence[Any], **inductor_settings: Any
) -> Callable[..., Any]:
    if _activation.active is None:
        raise GraftError("the backend 'graft' needs a device; select one with GRAFT_DEVICE")
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition

    from torch_graft._compile import decompositions
    from torch_graft._compile.stages import Stages

    # Computing again in backward, and taking ops apart, pay only where the pieces are fused.
    fuses = _activation.active.backend.has_programs()
    compiler = aot_autograd(
        fw_compiler=lambda traced, _: Stages(traced, frees_inputs=False),
        bw_compiler=lambda traced, _: Stages(traced, frees_inputs=True),
        partition_fn=min_cut_rematerialization_partition if fuses else default_partition,
        decompositions=decompositions.for_graphs() if fuses else {},
        keep_inference_input_mutations=True,
    )
    compiled = compiler(module, inputs)
    context = torch._guards.TracingContext.try_get()
    facts = context and context.fw_metadata
    if facts and any(argument.mutates_data for argument in facts.input_info):
        return _minding_aliases(compiled, module, _sharing(inputs))
    return compiled


def _minding_aliases(
    compiled: Callable[..., Any], module: torch.fx.GraphModule, traced: list[list[Any]]
) -> Callable[..., Any]:
    """Dynamo does not notice inputs that share memory in a new way, and a write would go astray."""
    eager = torch._dynamo.disable(module.forward)

    def run(*inputs: Any) -> Any:
        return (compiled if _sharing(inputs) == traced else eager)(*inputs)

    return torch._dynamo.disable(run)  # type: ignore[no-any-return]


def _sharing(inputs: Sequence[Any]) -> list[list[Any]]:
    """For each storage that has several of the inputs, which they are and where they lie."""
    tenants: dict[int, list[int]] = {}
    for i, value in enumerate(inputs):
        if isinstance(value, torch.Tensor) and torch._C._has_storage(value):
            tenants.setdefault(torch._C._storage_id(value), []).append(i)  # type: ignore[attr-defined]
    return [
        [(i, inputs[i].storage_offset(), inputs[i].shape, inputs[i].stride()) for i in places]
        for places in tenants.values()
        if len(places) > 1
    ]
