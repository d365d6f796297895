"""Finds PyTorch's ops by name, and says what was probably meant when there is none."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_graft import _torch
from torch_graft._errors import GraftError, nearest

Schema = torch.FunctionSchema
Op = Any  # An OpOverload.


def name_of(schema: Schema) -> str:
    return f"{schema.name}.{schema.overload_name}".rstrip(".")


def live_schema(name: str) -> Schema | None:
    base, _, overload = name.partition(".")
    try:
        schema: Schema = _torch.find_op_or_throw(base, overload).schema()
    except RuntimeError:
        return None
    return schema


def qualified(name: str) -> str:
    """The dispatcher's spelling of "add", "aten.add.Tensor" or "torch.ops.mine.op"."""
    if "::" in name:
        return name
    name = name.removeprefix("torch.ops.")
    first, _, rest = name.partition(".")
    has_namespace = rest and not _torch.schemas_for(f"aten::{first}")
    if has_namespace and any(other.startswith(f"{first}::") for other in _torch.all_op_names()):
        return f"{first}::{rest}"
    return f"aten::{name}"


def no_such_op(name: str) -> str:
    names, full = _torch.all_op_names(), qualified(name)
    overloads = [other for other in names if other.partition(".")[0] == full.partition(".")[0]]
    if f"{full}.Tensor" in overloads and full not in overloads:
        full += ".Tensor"
    return f"there is no op '{name}'; did you mean '{nearest(full, overloads or names)}'?"


def find(name: str) -> Op:
    """The overload with this exact name, which exists."""
    return _getter(name)(torch.ops)


@functools.cache
def _getter(name: str) -> Callable[[object], Op]:
    return operator.attrgetter(name.replace("::", ".") + ".default" * ("." not in name))


def overloads(op: object) -> list[Op]:
    """What an overload, a packet, a custom op or a name stands for. With no overload, all do."""
    if isinstance(op, torch.library.CustomOpDef):
        op = _torch.overload_of_custom_op(op)
    if isinstance(op, _torch.OpOverload):
        name = f"{_torch.schema_of(op).name}.{_torch.overload_name(op)}"
    elif isinstance(op, _torch.OpOverloadPacket):
        name = _torch.packet_name(op)
    elif isinstance(op, str):
        name = op
    else:
        guess = getattr(op, "__name__", "add").strip("_")
        raise GraftError(
            f"{op!r} is not an op; give one of torch.ops, a custom op, or a name such as "
            f"'{nearest(f'aten::{guess}', (n.partition('.')[0] for n in _torch.all_op_names()))}'"
        )
    base, dot, overload = qualified(name).partition(".")
    if dot:
        names = [base if overload == "default" else f"{base}.{overload}"]
    else:
        names = [name_of(schema) for schema in _torch.schemas_for(base)]
    # TorchScript has overloads of its own, which never reach the dispatcher.
    if found := [find(each) for each in names if live_schema(each)]:
        return found
    raise GraftError(no_such_op(name))


def has_kernel(op: Op, *keys: str) -> bool:
    return any(_torch.has_kernel_for_key(op.name(), key) for key in keys)


def mismatch(written: Schema) -> str | None:
    """Why the runtime would bind no call to an entry's schema, as far as can be told now."""
    live = live_schema(name_of(written))
    if not live:
        is_due = written.name.startswith("aten::") or "::" not in written.name
        return no_such_op(name_of(written)) if is_due else None

    def types(values: Sequence[torch.Argument]) -> list[str]:
        return [re.sub(r"^Optional\[(.*)\]$", r"\1", str(value.type)) for value in values]

    ours, theirs = (
        dict(zip((arg.name for arg in s.arguments), types(s.arguments), strict=True))
        for s in (written, live)
    )
    required = {a.name for s in (written, live) for a in s.arguments if not a.has_default_value()}
    shared = ours.keys() & theirs.keys()
    fits = required <= shared and all(ours[name] == theirs[name] for name in shared)
    if fits and types(written.returns) == types(live.returns):
        return None
    return f"its schema does not fit this PyTorch's, {live}"
