"""Keeps a random op whose result is unused, since dropping it would shift the later draws.

The tracer drops what leads to no output and no effect. So each random op is traced with an anchor:
an assertion that reads its result and checks nothing.
"""

import functools
import operator
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_graft import _ops, _requests, _torch
from torch_graft._torch import OpOverload

ANCHOR = torch.ops.aten._assert_tensor_metadata.default

_calling = threading.local()


def anchoring_table() -> dict[OpOverload, Callable[..., Any]]:
    """Adds the anchors. It is a decomposition table, the tracer's only hook for an op."""
    ops = map(_ops.find, _requests.send("random_ops"))
    return {op: functools.partial(_call_with_anchor, op) for op in ops}


def remove_needless_anchors(graph: Graph) -> bool:
    """Removes the anchors of results that are used anyway. Returns whether any anchor is left."""
    anchors = _anchors(graph)
    if not anchors:
        return False
    used = _with_sources(node for node in graph.nodes if node not in anchors and _has_effect(node))
    for anchor in anchors:
        (result,) = anchor.all_input_nodes
        is_item = result.target is operator.getitem
        if (result.args[0] if is_item else result) in used:
            graph.erase_node(anchor)
            if is_item and not result.users:
                graph.erase_node(result)
    return bool(_anchors(graph))


def remove_misplaced_anchors(graph: Graph, is_backward: bool) -> None:
    """The partitioner copies an anchor, with all that it reads, to both graphs if it can."""
    misplaced = [
        anchor
        for anchor in _anchors(graph)
        if ("backward" in anchor.meta.get("partitioner_tag", "")) != is_backward
    ]
    sources = _with_sources(misplaced)
    for node in reversed(graph.nodes):
        if node in sources and not node.users and (node in misplaced or not _has_effect(node)):
            graph.erase_node(node)


def _call_with_anchor(op: OpOverload, /, *args: Any, **keywords: Any) -> Any:
    if getattr(_calling, "op", None) is op:
        return NotImplemented  # The tracer then records the op itself.
    _calling.op = op
    try:
        made = op(*args, **keywords)
    finally:
        _calling.op = None
    for tensor in [leaf for leaf in _torch.tree_leaves(made) if isinstance(leaf, torch.Tensor)][:1]:
        ANCHOR(tensor)
    return made


def _anchors(graph: Graph) -> list[Node]:
    calls = graph.find_nodes(op="call_function", target=ANCHOR)
    return [node for node in calls if len(node.args) == 1 and not node.kwargs]


def _has_effect(node: Node) -> bool:
    return bool(node.is_impure(impure_random=False))


def _with_sources(nodes: Iterable[Node]) -> set[Node]:
    found = set(nodes)
    waiting = [*found]
    while waiting:
        sources = set(waiting.pop().all_input_nodes) - found
        found |= sources
        waiting += sources
    return found
