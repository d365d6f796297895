"""Rewrites of a traced graph that depend on which values share memory."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from torch_graft._compile.symbols import plain
from torch_graft._compile.uncompiled import has_memory

aten = torch.ops.aten

# Ops that copy a tensor with a few elements changed.
IN_PLACE_FORMS = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.index_fill.int_Scalar: aten.index_fill_.int_Scalar,
    aten.index_fill.int_Tensor: aten.index_fill_.int_Tensor,
    aten.index_reduce.default: aten.index_reduce_.default,
    aten.masked_scatter.default: aten.masked_scatter_.default,
    aten.put.default: aten.put_.default,
    aten.scatter.reduce: aten.scatter_.reduce,
    aten.scatter.value_reduce: aten.scatter_.value_reduce,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.scatter_add.default: aten.scatter_add_.default,
    aten.scatter_reduce.two: aten.scatter_reduce_.two,
}
CHANGED_PARTS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}

# Views that are more than sizes and strides, and the ops that compute their values.
COMPUTED_VIEWS = {
    aten._conj.default: aten._conj_physical.default,
    aten._neg_view.default: aten.neg.default,
    aten.view_as_complex.default: aten.view_as_complex_copy.default,
    aten.view_as_real.default: aten.view_as_real_copy.default,
}


def update_inputs_in_place(graph: Graph) -> None:
    """Restores writes to parts of an input, such as a cache, which are traced as copies."""
    places = {node: i for i, node in enumerate(graph.nodes)}
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, last = write.args[:2]
        updates = _updates_between(target, last)
        if not updates or not all(_may_be_in_place(each, write, places) for each in updates):
            continue
        graph.erase_node(write)
        versions = {_storage_of(node) for node in (target, *updates)}
        for updated in updates:
            updated.replace_all_uses_with(target)
            if updated.target in IN_PLACE_FORMS:
                updated.target = IN_PLACE_FORMS[updated.target]
            else:
                places[_copy_to_part(graph, updated, versions)] = places[updated]


def separate_gradients(graph: Graph) -> None:
    """Copies aliased gradients. Autograd cannot tell that they alias, and would keep them."""
    (output,) = graph.find_nodes(op="output")
    taken = {_storage_of(node) for node in graph.find_nodes(op="placeholder")}
    for node in output.all_input_nodes:
        storage = _storage_of(node)
        if storage is None or node.op == "placeholder":
            continue
        if storage in taken and 0 not in map(plain, node.meta["val"].stride()):
            with graph.inserting_before(output):
                output.replace_input_with(node, _add(graph, aten.clone.default, node))
        taken.add(storage)


def compute_complex_views(graph: Graph, device_type: str) -> None:
    """A fusion would end at such a view, so it becomes an op wherever nothing can tell."""
    written = {_storage_of(node) for node in written_inputs(graph)}
    for node in graph.nodes:
        if node.target not in COMPUTED_VIEWS or _storage_of(node) in written:
            continue
        source, view = node.args[0].meta["val"], node.meta["val"]
        if view.device.type != device_type or source.is_conj() or source.is_neg():
            continue
        aliases = _with_views(node)
        if any(_minds_memory(user) for alias in aliases for user in alias.users):
            continue
        # `imag` undoes a conj, and could not go on from a tensor that has none to undo.
        if sum(alias.target is node.target for alias in aliases) > 1:
            continue
        computed = COMPUTED_VIEWS[node.target](source)
        if [*map(plain, computed.stride())] != [*map(plain, view.stride())]:
            continue
        node.target, node.meta["val"] = COMPUTED_VIEWS[node.target], computed
        for alias in sorted(aliases - {node}):
            alias.meta["val"] = _value_of(alias)


def written_inputs(graph: Graph) -> list[Node]:
    writes = {aten.copy_.default, *IN_PLACE_FORMS.values()}
    written = {
        _storage_of(node.all_input_nodes[0]) for node in graph.nodes if node.target in writes
    }
    inputs = graph.find_nodes(op="placeholder")
    return [node for node in inputs if _storage_of(node) in written - {None}]


def _minds_memory(node: Node) -> bool:
    """Whether it may see more of an argument than its values."""
    if node.target is operator.getitem:
        return False
    return getattr(node.target, "namespace", None) != "aten" or "as_strided" in str(node.target)


def _updates_between(target: Any, last: Any) -> list[Node]:
    """The updates that make `last` of an input, in order. None if another op has a part in it."""

    def placing(tensor: torch.Tensor) -> list[Any]:
        return [*map(plain, [*tensor.stride(), tensor.storage_offset()])]

    updates: list[Node] = []
    while last.target in IN_PLACE_FORMS or last.target in CHANGED_PARTS:
        if placing(last.meta["val"]) != placing(target.meta["val"]):
            return []
        updates.insert(0, last)
        last = last.args[0]
    return updates if last is target and target.op == "placeholder" else []


def _may_be_in_place(updated: Node, write: Node, places: dict[Node, int]) -> bool:
    """Whether the old value is dead after the update, and the new one stays in the graph."""
    aliases = _with_views(updated.all_input_nodes[0])
    readers = {user for alias in aliases for user in alias.users} - {write}
    others: list[Node] = []
    torch.fx.map_arg((updated.args[1:], updated.kwargs), others.append)
    return (
        all(places[reader] <= places[updated] for reader in readers)
        and aliases.isdisjoint(others)
        and not write.users
        and all(user.op != "output" for view in _with_views(updated) for user in view.users)
    )


def _copy_to_part(graph: Graph, updated: Any, versions: set[StorageWeakRef | None]) -> Node:
    """Makes the update a copy to a view, which is returned. `versions` now are one memory."""
    target, values, *where = updated.args
    with graph.inserting_before(updated):
        part = _add(graph, CHANGED_PARTS[updated.target], target, *where, **updated.kwargs)
    updated.target, updated.args, updated.kwargs = aten.copy_.default, (part, values), {}
    updated.meta["val"] = part.meta["val"]
    # That only broadcasts and converts, but takes memory for all of the view's storage.
    if (
        values.target is aten.copy.default
        and len(values.users) == 1
        and values.meta["val"].dtype == part.meta["val"].dtype
        and values.next is part
        and _storage_of(values.args[1]) not in versions
    ):
        updated.args = (part, values.args[1])
        graph.erase_node(values)
    return part


def _with_views(node: Node) -> set[Node]:
    found, waiting, storage = set(), [node], _storage_of(node)
    while waiting:
        found.add(alias := waiting.pop())
        waiting += [
            user
            for user in alias.users
            if user not in found and user.target is not aten.copy_.default and _is_on(user, storage)
        ]
    return found


def _is_on(node: Node, storage: StorageWeakRef | None) -> bool:
    value = node.meta.get("val")
    return any(
        _storage(item) == storage
        for item in (value if isinstance(value, list | tuple) else [value])
        if isinstance(item, torch.Tensor)
    )


def _storage_of(node: Node) -> StorageWeakRef | None:
    return _storage(node.meta.get("val"))


def _storage(value: Any) -> StorageWeakRef | None:
    return StorageWeakRef(value.untyped_storage()) if has_memory(value) else None


def _add(graph: Graph, op: Any, *args: Any, **keywords: Any) -> Node:
    node = graph.call_function(op, args, keywords)
    node.meta["val"] = _value_of(node)
    return node


def _value_of(node: Any) -> Any:
    values, named = torch.fx.map_arg((node.args, node.kwargs), lambda arg: arg.meta["val"])
    return node.target(*values, **named)
