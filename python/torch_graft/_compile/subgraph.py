"""A run of traced nodes, described as the runtime's graphs are: see compiler/graph.h."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_graft import _torch
from torch_graft._compile.symbols import (
    SYMBOLIC,
    Source,
    Symbols,
    difference,
    plain,
    substitute,
    symbols_in,
)
from torch_graft._torch import OpOverload

aten = torch.ops.aten

NUMBERS = (bool, int, float, complex, *SYMBOLIC)
CONSTANTS = (str, torch.device, torch.dtype, type(None))
NUMBERED = {  # Their values in c10's enums.
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}

# as_strided's offset is from the start of the storage, and a buffer may start elsewhere.
VIEWS_THAT_ARE_CALLED = (aten.as_strided.default,)


class View(NamedTuple):
    buffer: int
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any


class UnfitError(Exception):
    """The node has to run in Python."""


class Subgraph:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._buffers: list[tuple[Any, ...]] = []
        self._ops: list[tuple[str, tuple[Any, ...], tuple[Any, ...]]] = []
        self._made: dict[Node, Any] = {}
        self.inputs: dict[Node, View] = {}
        self.tensor_outputs: list[Node] = []
        self.other_outputs: list[Node] = []
        self.symbol_sources: list[Source] = []

    @property
    def op_count(self) -> int:
        return len(self._ops)

    def add(self, node: Node) -> bool:
        buffer_count, input_count = len(self._buffers), len(self.inputs)
        try:
            self._made[node] = self._describe(node)
        except UnfitError:
            del self._buffers[buffer_count:]
            while len(self.inputs) > input_count:
                self.inputs.popitem()
            return False
        return True

    def finish(self) -> bool:
        """Returns whether there is anything to run."""
        for node, made in self._made.items():
            if any(user not in self._made for user in node.users):
                (self.tensor_outputs if isinstance(made, View) else self.other_outputs).append(node)
        self._description = (
            tuple(self._buffers),
            tuple(self._ops),
            tuple(view.buffer for view in self.inputs.values()),
            tuple(self._made[node] for node in self.tensor_outputs),
            tuple(self._made[node] for node in self.other_outputs),
        )
        self._used_symbols = [*symbols_in(self._description)]
        self.symbol_sources = [self._symbols.sources[symbol] for symbol in self._used_symbols]
        return bool(self._made)

    def specialise(self, numbers: Sequence[int]) -> tuple[Any, tuple[Any, ...]]:
        """The compiled graph for these values of `symbol_sources`, and the other outputs."""
        known = dict(zip(self._used_symbols, numbers, strict=True))
        *description, others = substitute(self._description, known)
        return torch.classes.graft_graphs.Graph(*description), others

    def _describe(self, node: Node) -> Any:
        op: Any = node.target
        value = node.meta.get("val")
        if (
            op is operator.getitem
            and isinstance(whole := node.args[0], Node)
            and whole in self._made
        ):
            return self._made[whole][node.args[1]]
        is_call = isinstance(op, OpOverload) and op.namespace not in ("aten", "prims")
        if isinstance(value, NUMBERS) and not is_call:
            return self._number(value)
        if not _is_dispatched(op) or ("val" not in node.meta and _torch.schema_of(op).returns):
            raise UnfitError
        if isinstance(value, list | tuple) and any(
            u.target is not operator.getitem for u in node.users
        ):
            raise UnfitError

        schema = _torch.schema_of(op)
        given = dict(zip((arg.name for arg in schema.arguments), node.args, strict=False))
        given |= node.kwargs
        args = tuple(
            self._argument(given.get(arg.name, arg.default_value)) for arg in schema.arguments
        )
        if _is_only_geometry(op, node):
            return self._view(value, node.all_input_nodes[0].meta["val"], args[0])

        values = (value,) if len(schema.returns) == 1 else value or ()
        wanted = {user.args[1] for user in node.users} if len(values) > 1 else {0}
        made, results = [], []
        for i, result in enumerate(schema.returns):
            written = _argument_returned_as(schema, result)
            made.append(self._result(values[i]) if written is None else args[written])
            is_new = written is None and "Tensor" in str(result.type)
            results.append(made[-1] if is_new and i in wanted else None)
        self._ops.append((op.name(), args, tuple(results)))
        return made[0] if len(made) == 1 else tuple(made) or None

    def _number(self, value: Any) -> Any:
        number = plain(value)
        if not self._symbols.can_evaluate(number):
            raise UnfitError
        return number

    def _argument(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return tuple(map(self._argument, given))
        if isinstance(given, Node):
            if given in self._made:
                return self._made[given]
            if not isinstance(value := given.meta.get("val"), torch.Tensor):
                return self._number(value) if isinstance(value, NUMBERS) else _refuse()
            if given not in self.inputs:
                self.inputs[given] = self._new_buffer(value)
            return self.inputs[given]
        if isinstance(given, torch.layout | torch.memory_format) and given in NUMBERED:
            return NUMBERED[given]
        if type(given) is int and not -(2**63) <= given < 2**63:
            raise UnfitError
        return given if isinstance(given, NUMBERS + CONSTANTS) else _refuse()

    def _result(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self._result, value))
        if isinstance(value, torch.Tensor):
            return self._new_buffer(value)
        return (
            value
            if value is None
            else self._number(value)
            if isinstance(value, NUMBERS)
            else _refuse()
        )

    def _geometry(self, tensor: torch.Tensor) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            raise UnfitError
        if tensor.is_nested or tensor.is_quantized:
            raise UnfitError
        return tuple(map(self._number, tensor.shape)), tuple(map(self._number, tensor.stride()))

    def _new_buffer(self, tensor: torch.Tensor) -> View:
        geometry = self._geometry(tensor)
        self._buffers.append((tensor.device, tensor.dtype, *geometry))
        return View(len(self._buffers) - 1, *geometry, 0)

    def _view(self, viewed: Any, base: torch.Tensor, view: View) -> Any:
        if isinstance(viewed, list | tuple):
            return tuple(self._view(item, base, view) for item in viewed)
        start = difference(plain(base.storage_offset()), view.offset)
        offset = self._number(difference(plain(viewed.storage_offset()), start))
        return View(view.buffer, *self._geometry(viewed), offset)


def _refuse() -> Any:
    raise UnfitError


def _is_dispatched(op: Any) -> bool:
    """Whether the dispatcher has it, and it leaves the geometry of its arguments alone."""
    return (
        isinstance(op, OpOverload)
        and _torch.has_kernel(op.name())
        and torch.Tag.inplace_view not in op.tags
        and not any(arg.is_out for arg in _torch.schema_of(op).arguments)
    )


def _is_only_geometry(op: OpOverload, node: Node) -> bool:
    if op is not aten._unsafe_view.default and not (op.namespace == "aten" and op.is_view):
        return False
    value = node.meta["val"]
    return op not in VIEWS_THAT_ARE_CALLED and all(
        view.dtype == node.all_input_nodes[0].meta["val"].dtype
        for view in (value if isinstance(value, list | tuple) else [value])
    )


def _argument_returned_as(schema: Any, result: Any) -> int | None:
    if result.alias_info is None or not result.alias_info.is_write:
        return None
    return next(
        i
        for i, arg in enumerate(schema.arguments)
        if arg.alias_info and arg.alias_info.before_set == result.alias_info.before_set
    )
