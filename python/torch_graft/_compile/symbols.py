"""Dynamic sizes: where each symbol's value can be read at run time, and what depends on it."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx import Node

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

Source = tuple[Node, Callable[[Any], int]]


def plain(number: Any) -> Any:
    """As a Python number if it is constant, and else as an expression. It installs no guard."""
    if not isinstance(number, SYMBOLIC):
        return number
    return _simplest(number.node.expr)


def difference(a: Any, b: Any) -> Any:
    return _simplest(a - b)


def _simplest(value: Any) -> Any:
    if not isinstance(value, sympy.Basic) or value.free_symbols:
        return value
    if isinstance(value, sympy.logic.boolalg.Boolean):
        return bool(value)
    return int(value) if value.is_Integer else float(value)


def symbols_in(nest: Any) -> set[sympy.Symbol]:
    if isinstance(nest, tuple):
        return set().union(*(symbols_in(item) for item in nest if type(item) is not int))
    return nest.free_symbols if isinstance(nest, sympy.Basic) else set()


def substitute(nest: Any, known: dict[Any, Any]) -> Any:
    """`known` has the symbols' values, and gains those of the expressions."""
    if isinstance(nest, tuple):
        return tuple([item if type(item) is int else substitute(item, known) for item in nest])
    if not isinstance(nest, sympy.Basic):
        return nest
    if nest not in known:
        numbers = {symbol: sympy.Integer(known[symbol]) for symbol in nest.free_symbols}
        known[nest] = _simplest(nest.xreplace(numbers))
    return known[nest]


class Symbols:
    """The graph's integer symbols. A float may change at every call, too often to plan for."""

    def __init__(self) -> None:
        self.sources: dict[sympy.Symbol, Source] = {}

    def learn_from(self, nodes: Sequence[Node]) -> None:
        """Finds each symbol's source. Sizes come first, as strides may differ at run time."""
        tensors = {}
        for node in nodes:
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt):
                self._learn(value, node, int)
            elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
                tensors[node] = value
                for dim in range(value.dim()):
                    self._learn(value.shape[dim], node, lambda real, dim=dim: real.shape[dim])
        for node, value in tensors.items():
            for dim in range(value.dim()):
                self._learn(value.stride(dim), node, lambda real, dim=dim: real.stride(dim))
            self._learn(value.storage_offset(), node, torch.Tensor.storage_offset)

    def _learn(self, number: Any, node: Node, read: Callable[..., Any]) -> None:
        if isinstance(symbol := plain(number), sympy.Symbol):
            self.sources.setdefault(symbol, (node, read))

    def can_evaluate(self, nest: Any) -> bool:
        return symbols_in(nest) <= self.sources.keys()
