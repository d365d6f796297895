"""The backend "graft". Dynamo and AOTAutograd trace, and the runtime does the rest."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from torch_graft import _torch
from torch_graft._compile import uncompiled
from torch_graft._errors import GraftError
from torch_graft._startup import activation
from torch_graft._torch import tree_leaves


def uses_device(module: GraphModule, name: str) -> bool:
    return any(
        isinstance(value, torch.Tensor) and value.device.type == name
        for node in uncompiled.all_nodes(module)
        for value in tree_leaves(node.meta.get("example_value", node.meta.get("val")))
    ) or uncompiled.enters_streams(module)


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], **inductor_settings: Any
) -> Callable[..., Any]:
    if activation.active is None:
        raise GraftError("the backend 'graft' needs a device; select one with GRAFT_DEVICE")
    if uncompiled.enters_streams(module):
        return uncompiled.on_its_streams(module)
    from torch_graft._compile import decompositions, draws

    # Recomputing in backward and decomposing ops pay off only if the pieces are fused.
    fuses = activation.active.backend.has_programs()
    trace = uncompiled.Trace()
    decomposed: set[Any] = set()
    parts = decompositions.for_graphs(decomposed) if fuses else {}
    compiler = _torch.aot_autograd(
        fw_compiler=lambda traced, _: _compile_forward(traced, trace, fuses),
        bw_compiler=lambda traced, _: _compile_backward(traced, fuses),
        partition_fn=functools.partial(_partition, fuses),
        decompositions=draws.anchoring_table() | parts,
        keep_inference_input_mutations=True,
    )
    compiled = compiler(module, inputs)
    context = _torch.tracing_context()
    facts = context and context.fw_metadata
    if facts:
        facts.bw_donated_idxs = []  # Backward reuses no saved tensor, so it may run twice.
        if facts.mutated_inp_runtime_indices:
            # If AOTAutograd has merged inputs, its input indices no longer match Dynamo's.
            is_aligned = len(facts.input_info) == len(inputs)
            places = facts.mutated_inp_runtime_indices if is_aligned else range(len(inputs))
            compiled = _as_one_write(compiled, places)
    writes = bool(facts and any(argument.mutates_data for argument in facts.input_info))
    return uncompiled.where_the_trace_fails(compiled, module, inputs, writes, trace, decomposed)


def _as_one_write(compiled: Callable[..., Any], places: Sequence[int]) -> Callable[..., Any]:
    """Holds these inputs' write locks across the graph and AOTAutograd's copies back to them."""
    from torch_graft._compile import runner

    def run(*inputs: Any) -> Any:
        with runner.writing([inputs[place] for place in places]):
            return compiled(*inputs)

    return torch.compiler.disable(run)  # type: ignore[no-any-return]


def _partition(recomputes: bool, joint: GraphModule, *args: Any, **keywords: Any) -> Any:
    """Splits forward from backward. It recomputes nothing if forward writes to an input."""
    from torch_graft._compile import draws

    # The default partitioner refuses an anchor in a graph with checkpoints.
    recomputes |= draws.remove_needless_anchors(joint.graph)
    writes = joint.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    partition = _torch.min_cut_partition if recomputes and not writes else _torch.default_partition
    forward, backward = partition(joint, *args, **keywords)
    draws.remove_misplaced_anchors(forward.graph, is_backward=False)
    draws.remove_misplaced_anchors(backward.graph, is_backward=True)
    return forward, backward


def _compile_forward(
    traced: GraphModule, trace: uncompiled.Trace, fuses: bool
) -> Callable[..., Any]:
    from torch_graft._compile import draws, rewrites, runner

    draws.remove_needless_anchors(traced.graph)
    trace.note(traced)
    if fuses:
        rewrites.compute_complex_views(traced.graph, _torch.slot_name())
    rewrites.update_inputs_in_place(traced.graph)
    return runner.GraphRunner(traced, frees_inputs=False)


def _compile_backward(traced: GraphModule, fuses: bool) -> Callable[..., Any]:
    from torch_graft._compile import rewrites, runner

    if fuses:
        rewrites.compute_complex_views(traced.graph, _torch.slot_name())
    rewrites.separate_gradients(traced.graph)
    return runner.GraphRunner(traced, frees_inputs=True)
