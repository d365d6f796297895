"""Turns a device's kernels into kernel entries, and refuses those that cannot work."""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from torch_graft import _torch
from torch_graft._errors import GraftError, nearest, tell
from torch_graft._ops import Schema, live_schema, mismatch, name_of, no_such_op
from torch_graft._pydevice.kernel import SIZES_RESULTS, Declaration, kernels_of

Parameter = inspect.Parameter

# By GRAFT_FORMAT_*.
MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


class Entry(NamedTuple):
    """As csrc/kernel.c reads it."""

    schema: str
    dtypes: int
    flags: int
    function: Callable[..., Any]
    out_results: int
    returns_numbers: bool
    memory_formats: tuple[torch.memory_format, ...] = MEMORY_FORMATS
    layout: torch.layout = torch.strided


def entries_of(device: object) -> tuple[Entry, ...]:
    entries = []
    for method, declaration in kernels_of(device):
        title = f"{type(device).__name__}.{method}"
        try:
            schema = _schema_of(declaration.op)
            entry = _entry(getattr(device, method), declaration, schema)
        except GraftError as error:
            raise GraftError(f"the kernel {title} is refused: {error}") from None
        # If PyTorch has changed a schema that was written in full, only that kernel is lost.
        if "(" in declaration.op and (reason := mismatch(schema)):
            tell(f"the kernel {title} is unused: {reason}")
        else:
            entries.append(entry)
    return tuple(entries)


def _schema_of(op: str) -> Schema:
    if "(" in op:
        try:
            return _torch.parse_schema(op)
        except RuntimeError as error:
            raise GraftError(f"its schema is malformed: {str(error).strip()}") from None
    if schema := live_schema(op):
        return schema
    is_foreign = "::" in op and not op.startswith("aten::")
    hint = " For a library that loads later, give the whole schema." * is_foreign
    raise GraftError(no_such_op(op) + hint)


def _entry(function: Callable[..., Any], declaration: Declaration, schema: Schema) -> Entry:
    if any(arg.is_out for arg in schema.arguments):
        raise GraftError(f"{name_of(schema)} is an out= form; the functional op serves both")
    holds_tensors = ["Tensor" in str(result.type) for result in schema.returns]
    out_results = sum(
        1 << position
        for position, result in enumerate(schema.returns)
        if holds_tensors[position] and not (result.alias_info and result.alias_info.is_write)
    )
    if declaration.flags & SIZES_RESULTS:
        out_results = 0

    parameters = list(inspect.signature(function).parameters.values())
    if out_results and (not parameters or parameters.pop(0).name != "out"):
        raise GraftError(f"its first parameter must be `out`, for the result of {schema}")
    taken = _arguments_taken(parameters, schema)
    keywords = [each.name for each in parameters if each.kind is Parameter.KEYWORD_ONLY]
    if keywords:
        function = _passing_keywords(function, keywords)
    if not all(holds_tensors):
        function = _returning_numbers(function, schema)
    text = _with_only(taken, schema)
    return Entry(text, *declaration[1:], function, out_results, not all(holds_tensors))


def _arguments_taken(parameters: list[Parameter], schema: Schema) -> list[int]:
    """The position in the schema of each argument that the function is to get."""
    names = [arg.name for arg in schema.arguments]
    required = [i for i, arg in enumerate(schema.arguments) if not arg.has_default_value()]
    taken: list[int] = []
    for parameter in parameters:
        name, start = parameter.name, taken[-1] + 1 if taken else 0
        if parameter.kind is Parameter.VAR_POSITIONAL and parameter is parameters[-1]:
            return [*taken, *range(start, len(names))]
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise GraftError(f"it cannot take {parameter} there; name the arguments of {schema}")
        due = next((position for position in required if position >= start), len(names))
        position = names.index(name) if name in names else due
        if name == "out" and name not in names:
            raise GraftError(f"it has no result to get in `out` there; the op is {schema}")
        if position == len(names):
            hint = f"; did you mean `{nearest(name, names)}`?" if names else ""
            raise GraftError(f"`{name}` is no argument of {schema}{hint}")
        if not start <= position <= due:
            raise GraftError(f"`{name}` is out of its place in {schema}")
        taken.append(position)
    if missing := [names[position] for position in required if position not in taken]:
        raise GraftError(f"it has no parameter for `{missing[0]}` of {schema}")
    return taken


def _with_only(taken: list[int], schema: Schema) -> str:
    """The schema with only these arguments. It then matches calls that default the rest."""
    inside, _, results = str(schema).partition("(")[2].rpartition(") -> ")
    # Commas also occur in strings, lists and alias sets.
    texts = re.findall(r"""(?:"(?:\\.|[^"\\])*"|\[[^\]]*\]|\([^)]*\)|[^,])+""", inside)
    arguments = [text.strip() for text in texts if text.strip() != "*"]
    return f"{name_of(schema)}({', '.join(arguments[i] for i in taken)}) -> {results}"


def _passing_keywords(function: Callable[..., Any], keywords: list[str]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        count = len(args) - len(keywords)
        return function(*args[:count], **dict(zip(keywords, args[count:], strict=True)))

    return call


def _returning_numbers(function: Callable[..., Any], schema: Schema) -> Callable[..., Any]:
    """Gives a plain number for each result that is one, and None for each tensor."""
    kinds = [str(result.type) for result in schema.returns]
    positions = [position for position, kind in enumerate(kinds) if "Tensor" not in kind]
    accepted: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "float": (float, int)}
    accepted["number"] = (int, float, complex)
    if unknown := [kinds[position] for position in positions if kinds[position] not in accepted]:
        raise GraftError(f"a kernel cannot return the {unknown[0]} of {schema}")

    def plain(value: Any, kind: str) -> Any:
        number: Any = value.item() if hasattr(value, "item") else value
        if not isinstance(number, accepted[kind]):
            raise GraftError(f"the kernel returned {value!r} for the {kind} of {schema}")
        return number if kind == "number" else accepted[kind][0](number)

    def call(*args: Any) -> Any:
        returned = function(*args)
        if returned is NotImplemented:
            return returned
        values = returned if isinstance(returned, tuple) else (returned,)
        if len(values) != len(positions):
            raise GraftError(f"the kernel returned {len(values)} numbers for {schema}")
        made = dict(zip(positions, values, strict=True))
        return tuple(plain(made[i], kind) if i in made else None for i, kind in enumerate(kinds))

    return call
