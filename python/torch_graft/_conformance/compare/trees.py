"""Nested arguments and results. PyTorch's pytree costs more than the small ops being checked."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

PLAIN = {torch.Tensor, int, float, bool, str, type(None)}  # Spares most leaves the slower tests.


def leaves(tree: Any, name: str = "") -> list[tuple[str, Any]]:
    """Each leaf, with a name such as "result[1]"."""
    found: list[tuple[str, Any]] = []
    _collect(tree, name, found)
    return found


def _collect(node: Any, name: str, found: list[tuple[str, Any]]) -> None:
    if type(node) in PLAIN:
        found.append((name, node))
    elif isinstance(node, dict):
        for key, item in node.items():
            _collect(item, f"{name}[{key!r}]" if name else str(key), found)
    elif isinstance(node, PackedSequence):
        found.append((name, node.data))
    elif isinstance(node, list | tuple):
        for index, item in enumerate(node):
            _collect(item, f"{name}[{index}]", found)
    else:
        found.append((name, node))


def tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in PLAIN:
        return change(tree)
    if isinstance(tree, PackedSequence):  # Its batch sizes stay on the CPU.
        data, order, inverse = map_leaves(change, (tree.data, *tree[2:]))
        return PackedSequence(data, tree.batch_sizes, order, inverse)
    if isinstance(tree, torch.Size):
        return tree
    if isinstance(tree, list | tuple):
        items = [map_leaves(change, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if isinstance(tree, dict):
        return {key: map_leaves(change, item) for key, item in tree.items()}
    return change(tree)


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    """A tensor that appears twice is changed once."""
    changed: dict[int, torch.Tensor] = {}

    def visit(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) not in changed:
            changed[id(leaf)] = change(leaf)
        return changed[id(leaf)]

    return map_leaves(visit, tree)


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def summary(tree: Any) -> str:
    """A line that shows tensors by dtype and layout."""

    class Shown(str):
        __repr__ = str.__str__

    def show(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        text = str(leaf.dtype).removeprefix("torch.")
        if not is_dense(leaf):
            return Shown(f"{text} {leaf.layout}")
        text += str(list(leaf.shape))
        text += "" if leaf.is_contiguous() else f" strides {leaf.stride()}"
        return Shown(text + (f" offset {leaf.storage_offset()}" if leaf.storage_offset() else ""))

    return repr(map_leaves(show, tree))


def call_summary(args: Any, kwargs: Mapping[str, Any]) -> str:
    parts = [*map(summary, args), *(f"{key}={summary(item)}" for key, item in kwargs.items())]
    return f"({', '.join(parts)})"
