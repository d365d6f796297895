"""Runs Dynamo's graph op by op, for programs that AOTAutograd would trace wrongly."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from torch_graft import _device, _torch
from torch_graft._torch import tree_leaves

# Eagerly, the results of these have the storage offset of their first argument.
KEEP_OFFSETS = (
    "slice_scatter",
    "select_scatter",
    "diagonal_scatter",
    "as_strided_scatter",
    "aten.copy.",
)


@dataclasses.dataclass
class Trace:
    """What matters here of the forward graph that AOTAutograd made."""

    ops: set[str] = dataclasses.field(default_factory=set)
    has_base_at_offset: bool = False

    def note(self, forward: GraphModule) -> None:
        self.ops |= op_names(forward)
        bases = tree_leaves(
            [node.kwargs.get(_torch.MUTATED_BASES, []) for node in all_nodes(forward)]
        )
        self.has_base_at_offset |= any(map(_is_result_at_offset, bases))


def all_nodes(module: GraphModule) -> Iterator[Node]:
    for part in _parts(module):
        yield from part.graph.nodes


def op_names(module: GraphModule) -> set[str]:
    return {str(node.target) for node in all_nodes(module) if node.op.startswith("call_")}


def enters_streams(module: GraphModule) -> bool:
    """Whether the graph enters a stream of our device."""
    indices = set(map(_stream_of, all_nodes(module))) - {None}
    kinds = {_torch.external_object(index).device.type for index in indices}
    return _torch.slot_name() in kinds or any(
        node.target is torch.accelerator.set_stream for node in all_nodes(module)
    )


def has_memory(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and _torch.has_storage(value)


def on_its_streams(module: GraphModule) -> Callable[..., Any]:
    """Runs each node on its stream, which Dynamo records only in the node's metadata."""
    _warn("it enters a stream")
    for part in _parts(module):
        for node in [*part.graph.nodes]:
            if node.op.startswith("call_") and (index := _stream_of(node)) is not None:
                with part.graph.inserting_before(node):
                    stream = part.graph.call_function(_enter_stream, (index,))
                with part.graph.inserting_after(node):
                    part.graph.call_method("__exit__", (stream, None, None, None))
        part.recompile()

    def run(*inputs: Any) -> Any:
        outer = torch.accelerator.current_stream()
        try:
            return module.forward(*inputs)
        except BaseException:
            torch.accelerator.set_stream(outer)
            raise

    return torch.compiler.disable(run)  # type: ignore[no-any-return]


def where_the_trace_fails(
    compiled: Callable[..., Any],
    module: GraphModule,
    inputs: Sequence[Any],
    writes_inputs: bool,
    trace: Trace,
    decomposed: set[Any],
) -> Callable[..., Any]:
    """Checks in each call what the trace took for granted and Dynamo does not guard.

    `decomposed` has the ops that the trace took apart.
    """
    restrides = _any_has(op_names(module), "as_strided")
    readers: dict[str, Callable[[Sequence[Any]], Any]] = {}
    if any(map(_names_no_index, all_nodes(module))):
        readers["the current device has changed"] = lambda _: _device.current_device()
    if writes_inputs:
        readers["its inputs share memory in a new way"] = _sharing
    if decomposed:
        reason = "an op that it took apart has a new rule or kernel; torch.compiler.reset() helps"
        readers[reason] = _open_ops_reader(decomposed)
    writes_by_offset = _any_has(trace.ops, "as_strided", "auto_functionalized")
    has_gradients = torch.is_grad_enabled() and any(
        getattr(value, "requires_grad", False) for value in inputs
    )
    if (writes_inputs and writes_by_offset) or (restrides and has_gradients):
        readers["an input has another offset in its storage"] = _offsets
    assumed = [(reason, read, read(inputs)) for reason, read in readers.items()]
    if _any_has(trace.ops, "unfold_backward"):
        # The trace zeroes what lies between the windows.
        assumed.append(("it writes through unfold", lambda _: True, False))
    if trace.has_base_at_offset:
        # A custom op is told where to write by an offset in the storage, but results start at 0.
        reason = "a custom op writes to a part of a storage that the graph has changed"
        assumed.append((reason, lambda _: True, False))
    if restrides and (writes_inputs or _any_has(trace.ops, *KEEP_OFFSETS)):
        # The trace moves what is written to a storage of its own, where offsets mean another thing.
        assumed.append(("it restrides what it wrote to a part of a storage", _has_parts, False))
    if not assumed:
        return compiled

    def run(*given: Any) -> Any:
        for reason, read, value in assumed:
            if read(given) != value:
                _warn(reason)
                return module.forward(*given)
        return compiled(*given)

    return torch.compiler.disable(run)  # type: ignore[no-any-return]


def _warn(reason: str) -> None:
    warnings.warn(f"graft: a compiled graph runs op by op, because {reason}", stacklevel=2)


def _parts(module: GraphModule) -> list[GraphModule]:
    return [part for part in module.modules() if isinstance(part, GraphModule)]


def _stream_of(node: Node) -> Any:
    return node.meta.get("custom", {}).get("stream")


def _enter_stream(index: int) -> Any:
    return _torch.external_object(index).__enter__()


def _names_no_index(node: Node) -> bool:
    name = _torch.slot_name()
    return node.target == name or any(
        isinstance(leaf, str | torch.device) and str(leaf) == name
        for leaf in tree_leaves((node.args, node.kwargs))
    )


def _is_result_at_offset(node: Node) -> bool:
    return isinstance(node.target, _torch.OpOverload) and bool(node.meta["val"].storage_offset())


def _any_has(names: set[str], *parts: str) -> bool:
    return any(part in name for name in names for part in parts)


def _open_ops_reader(ops: set[Any]) -> Callable[[Sequence[Any]], list[bool]]:
    is_open, names = torch.classes.graft_graphs.Graph.is_open, [op.name() for op in ops]
    return lambda _: [*map(is_open, names)]


def _offsets(inputs: Sequence[Any]) -> list[Any]:
    return [value.storage_offset() for value in inputs if has_memory(value)]


def _has_parts(inputs: Sequence[Any]) -> bool:
    return any(
        has_memory(value) and value.nbytes != value.untyped_storage().nbytes() for value in inputs
    )


def _sharing(inputs: Sequence[Any]) -> list[list[Any]]:
    """For each storage in which inputs may overlap, which they are and where they lie."""
    by_storage: dict[int, list[int]] = {}
    for i, value in enumerate(inputs):
        if has_memory(value):
            by_storage.setdefault(_torch.storage_id(value), []).append(i)
    return [
        [(i, inputs[i].storage_offset(), inputs[i].shape, inputs[i].stride()) for i in places]
        for places in by_storage.values()
        if len(places) > 1 and not _lie_apart([inputs[i] for i in places])
    ]


def _lie_apart(tensors: list[torch.Tensor]) -> bool:
    """Whether their spans are disjoint, in which case AOTAutograd treats them as unrelated."""
    end = 0
    for tensor in sorted(tensors, key=torch.Tensor.storage_offset):
        start = int(tensor.storage_offset())
        if start < end or not tensor.is_contiguous() or tensor.dtype != tensors[0].dtype:
            return False
        end = start + tensor.numel()
    return True
