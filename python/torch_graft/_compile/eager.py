"""Traces the decomposition of one call into a graph, for bridge/graph/decomposition.cpp."""

import functools
import operator
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_graft import _ops, _torch
from torch_graft._compile import decompositions
from torch_graft._compile.subgraph import Subgraph, UnfitError
from torch_graft._compile.symbols import Symbols
from torch_graft._torch import (
    FakeTensorMode,
    OpOverload,
    TorchDispatchMode,
    tree_leaves,
    tree_map_only,
)

MAX_SIGNATURES_KEPT = 256

_tracing = threading.Lock()  # PyTorch keeps some of the state of modes in globals.


class Traced(NamedTuple):
    graph: Any
    op_count: int
    inputs: list[int]  # Places among the call's tensors.


class _Geometry(NamedTuple):
    sizes: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    device: torch.device


class _Constant(NamedTuple):
    value: Any
    text: str  # Tells 1 from 1.0 and True, and 0.0 from -0.0.


def find_graph(name: str, args: tuple[Any, ...]) -> tuple[Any, tuple[torch.Tensor, ...]] | None:
    """A graph that is all programs, and its inputs."""
    tensors: list[torch.Tensor] = []
    traced = _trace_or_decline(name, _signature(args, tensors), torch.get_default_dtype())
    if not traced or traced.graph.fused_count() < traced.op_count:
        return None
    return traced.graph, tuple(tensors[place] for place in traced.inputs)


def _signature(value: Any, tensors: list[torch.Tensor]) -> Any:
    if isinstance(value, list | tuple):
        return tuple([_signature(item, tensors) for item in value])
    if not isinstance(value, torch.Tensor):
        return _Constant(value, repr(value))
    tensors.append(value)
    return _Geometry(value.shape, value.stride(), value.dtype, value.device)


@functools.lru_cache(MAX_SIGNATURES_KEPT)
def _trace_or_decline(name: str, signature: Any, _default_dtype: torch.dtype) -> Traced | None:
    try:
        with _tracing, FakeTensorMode():
            nodes = _record(_ops.find(name), signature)
        subgraph = Subgraph(Symbols())
        if not all(subgraph.add(node) for node in nodes.nodes if node.op == "call_function"):
            return None
    except Exception:  # The CPU's kernel says best what is wrong with the arguments.
        return None
    subgraph.finish()
    places = {node: place for place, node in enumerate(nodes.find_nodes(op="placeholder"))}
    inputs = [places[node] for node in subgraph.inputs]
    return Traced(subgraph.specialise(())[0], subgraph.op_count, inputs)


def _record(op: OpOverload, signature: Any) -> torch.fx.Graph:
    recorder = _Recorder()
    args, keywords = [], {}
    schema = _torch.schema_of(op)
    for parameter, value in zip(schema.arguments, recorder.stand_in(signature), strict=True):
        if parameter.kwarg_only:
            keywords[parameter.name] = value
        else:
            args.append(value)
    expected = tree_leaves(op(*args, **keywords))
    made = tree_leaves(recorder.take_apart(op, args, keywords))
    if len(made) != len(schema.returns):
        raise UnfitError
    results = map(recorder.copy_like, made, expected)
    recorder.graph.output([*results])
    recorder.graph.eliminate_dead_code()
    return recorder.graph


class _Recorder(TorchDispatchMode):
    """Unlike make_fx, it patches nothing that other threads use."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = torch.fx.Graph()
        self._table = decompositions.known()
        self._nodes: dict[int, Node] = {}  # By the identity of a tensor, which its node holds.
        self._open_ops: list[OpOverload] = []

    def stand_in(self, signature: Any) -> Any:
        if isinstance(signature, _Constant):
            return signature.value
        if not isinstance(signature, _Geometry):
            return [*map(self.stand_in, signature)]
        sizes, strides, dtype, device = signature
        tensor = torch.empty_strided(sizes, strides, dtype=dtype, device=device)
        self._note(self.graph.placeholder("tensor"), tensor)
        return tensor

    def take_apart(self, op: OpOverload, args: Any, keywords: Any) -> Any:
        if op in self._open_ops:
            raise UnfitError(f"the decomposition of {op} leads back to it")
        self._open_ops.append(op)
        with self:
            result = self._table[op](*args, **keywords)
        self._open_ops.pop()
        if result is NotImplemented:
            raise UnfitError
        return result

    def copy_like(self, tensor: torch.Tensor, like: torch.Tensor) -> Node:
        """A result has memory of its own, and the dtype and strides of the op's shape function."""
        if tensor.shape != like.shape:
            raise UnfitError
        copy = torch.ops.aten._to_copy.default
        node = self.graph.call_function(copy, (self._nodes[id(tensor)],), {"dtype": like.dtype})
        return self._note(node, like)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if op is torch.ops.prim.device.default:
            return op(*args)
        if op in self._table and decompositions.is_open(op):
            return self.take_apart(op, args, keywords)
        given = tree_map_only(torch.Tensor, lambda t: self._nodes[id(t)], (args, keywords))
        result = op(*args, **keywords)
        node = self._note(self.graph.call_function(op, *given), result)
        for i, item in enumerate(result if isinstance(result, list | tuple) else ()):
            self._note(self.graph.call_function(operator.getitem, (node, i)), item)
        return result

    def _note(self, node: Node, value: Any) -> Node:
        node.meta["val"] = value
        self._nodes[id(value)] = node
        return node
