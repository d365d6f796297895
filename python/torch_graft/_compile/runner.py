"""Runs a traced graph. Usually it is one subgraph, which the runtime replays.

Python runs the nodes that a subgraph cannot hold: control flow, sizes that depend on data, and
values other than tensors and plain numbers.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from torch_graft._compile import rewrites
from torch_graft._compile.subgraph import NUMBERS, Subgraph
from torch_graft._compile.symbols import Symbols

# A subgraph is planned anew for each set of dynamic sizes, and finds its kernels compiled.
MAX_SIZES_KEPT = 128

Values = list[Any]


@contextlib.contextmanager
def writing(values: Values) -> Iterator[None]:
    """Keeps other threads from writing to the tensors among these."""
    plain = (torch.Tensor, torch.nn.Parameter)
    write = torch.classes.graft_graphs.Write([each for each in values if type(each) in plain])
    try:
        yield
    finally:
        write.end()


class GraphRunner:
    def __init__(self, module: torch.fx.GraphModule, frees_inputs: bool) -> None:
        self._boxed_call = True  # AOTAutograd then passes one list, which may be emptied.
        graph = module.graph
        inputs, constants = graph.find_nodes(op="placeholder"), _constants(module)
        self._frees_inputs = frees_inputs
        self._places = {node: i for i, node in enumerate([*inputs, *constants])}
        (output,) = graph.find_nodes(op="output")

        parts = _divide(graph, [*self._places])
        needs = [_needs(part) for part in parts]
        last_needed = {node: i for i, nodes in enumerate(needs) for node in nodes}
        last_needed |= dict.fromkeys(output.all_input_nodes, len(parts))
        self._tasks = []
        for i, part in enumerate(parts):
            spent = [self._places[node] for node in needs[i] if last_needed[node] == i]
            if isinstance(part, Subgraph):
                self._tasks.append(self._replaying(part, spent))
            else:
                self._tasks.append(self._calling(part, spent))

        # A single subgraph locks the inputs that it writes. Several need one lock around them all.
        written = rewrites.written_inputs(graph) if len(parts) > 1 else []
        self._written = [self._places[node] for node in written]

        # AOTAutograd's outputs are flat. One that is no node gets a place too.
        results = output.args[0]
        made_count = len(self._places) - len(inputs) - len(constants)
        self._rest = [*constants.values(), *[None] * made_count, *results]
        self._outputs = [
            self._places[result] if isinstance(result, Node) else i - len(results)
            for i, result in enumerate(results)
        ]

    def __call__(self, inputs: Values) -> Values:
        values = inputs + self._rest
        inputs.clear()
        if self._written:
            with writing([values[place] for place in self._written]):
                self._run(values)
        else:
            self._run(values)
        return [values[place] for place in self._outputs]

    def _run(self, values: Values) -> None:
        for task in self._tasks:
            task(values)

    def _place(self, node: Node) -> int:
        return self._places.setdefault(node, len(self._places))

    def _calling(self, node: Node, spent: Sequence[int]) -> Callable[[Values], None]:
        place, places, function = self._place(node), self._places, node.target
        assert callable(function)

        def call(values: Values) -> None:
            args, keywords = map_arg((node.args, node.kwargs), lambda arg: values[places[arg]])
            values[place] = function(*args, **keywords)
            for done in spent:
                values[done] = None

        return call

    def _replaying(self, subgraph: Subgraph, spent: Sequence[int]) -> Callable[[Values], None]:
        inputs = [self._places[node] for node in subgraph.inputs]
        readers = [(self._places[node], read) for node, read in subgraph.symbol_sources]
        tensor_places = [self._place(node) for node in subgraph.tensor_outputs]
        other_places = [self._place(node) for node in subgraph.other_outputs]
        frees_inputs = self._frees_inputs

        @functools.lru_cache(MAX_SIZES_KEPT)
        def specialise(*numbers: int) -> tuple[Any, ...]:
            graph, others = subgraph.specialise(numbers)
            return graph.call, graph.load, graph.run, [*zip(other_places, others, strict=True)]

        if not readers:
            specialise()

        def replay(values: Values) -> None:
            call, load, run, others = specialise(*[read(values[at]) for at, read in readers])
            if frees_inputs:
                load([values[place] for place in inputs])
            else:
                results = call([values[place] for place in inputs])
            for done in spent:
                values[done] = None
            for place, result in zip(tensor_places, run() if frees_inputs else results):  # noqa: B905
                values[place] = result
            for place, other in others:
                values[place] = other

        return replay


def _constants(module: torch.fx.GraphModule) -> dict[Node, Any]:
    return {
        node: functools.reduce(getattr, str(node.target).split("."), module)
        for node in module.graph.nodes
        if node.op == "get_attr"
    }


def _checks(graph: torch.fx.Graph) -> set[Node]:
    """The assertions and their conditions, which run in Python, as tracing assumed them true."""
    found: set[Node] = set()
    waiting = graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default)
    while waiting:
        found.add(node := waiting.pop())
        waiting += [
            source
            for source in node.all_input_nodes
            if source not in found and isinstance(source.meta.get("val"), NUMBERS)
        ]
    return found


def _in_running_order(graph: torch.fx.Graph) -> list[Node]:
    """Moves each getitem to just after its op, so that both land in the same subgraph."""
    order: dict[Node, None] = {}

    def place(node: Node) -> None:
        order[node] = None
        for user in node.users:
            if user.target is operator.getitem and isinstance(user.args[1], int):
                place(user)

    for node in graph.nodes:
        if node.op == "call_function" and node not in order:
            place(node)
    return [*order]


def _divide(graph: torch.fx.Graph, given: Sequence[Node]) -> list[Subgraph | Node]:
    symbols = Symbols()
    symbols.learn_from(given)
    checks = _checks(graph)
    parts: list[Subgraph | Node] = []
    subgraph = Subgraph(symbols)
    for node in _in_running_order(graph):
        if node not in checks and subgraph.add(node):
            continue
        parts += [subgraph, node]
        symbols.learn_from([node])
        subgraph = Subgraph(symbols)
    return [part for part in [*parts, subgraph] if not isinstance(part, Subgraph) or part.finish()]


def _needs(part: Subgraph | Node) -> list[Node]:
    if isinstance(part, Node):
        return part.all_input_nodes
    return [*part.inputs, *(node for node, _ in part.symbol_sources)]
