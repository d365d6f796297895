"""What a device offers and what is known to be wrong with it: its own report, and a TOML file."""

import dataclasses
import fnmatch
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torch_graft._conformance.checked_toml import Node
from torch_graft._distributed import groups
from torch_graft._startup import activation

CAPABILITIES = ("host_visible", "nested", "peer_copy", "quantized", "sparse", "streams")

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name)
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    )
}

MIN_RANKS, MAX_RANKS_BY_DEFAULT, MAX_RANKS = 2, 4, 8

_SCOPE_KEYS = ("tests", "ops", "dtypes")


class Tolerance(NamedTuple):
    rtol: float
    atol: float


class Scope(NamedTuple):
    """The tests that an entry is about. An empty field does not narrow it."""

    tests: tuple[str, ...]
    ops: frozenset[str]
    dtypes: frozenset[torch.dtype]

    def covers(self, test: str, op: str | None, dtype: torch.dtype | None) -> bool:
        return (
            (not self.tests or any(matches(test, pattern) for pattern in self.tests))
            and (not self.ops or op in self.ops)
            and (not self.dtypes or dtype in self.dtypes)
        )


def matches(test: str, pattern: str) -> bool:
    # Brackets are part of pytest's names, so only * and ? are wild.
    return fnmatch.fnmatchcase(test, pattern.replace("[", "[[]"))


@dataclasses.dataclass(frozen=True)
class Description:
    """An op is named as in PyTorch's test databases: "add", "div.floor_rounding", "nn.Linear"."""

    device: str
    path: Path | None
    dtypes: frozenset[torch.dtype]
    capabilities: frozenset[str]
    collective_backend: str | None = None
    compile_backends: tuple[str, ...] = ()
    collective_ranks: int = MIN_RANKS
    op_dtypes: Mapping[str, frozenset[torch.dtype]] = dataclasses.field(default_factory=dict)
    tolerances: tuple[tuple[Scope, Tolerance], ...] = ()
    skips: tuple[tuple[Scope, str], ...] = ()
    expected_failures: tuple[tuple[Scope, str], ...] = ()

    def dtypes_for(self, op: str) -> frozenset[torch.dtype]:
        return self.op_dtypes.get(op, self.dtypes)

    def tolerance(
        self, test: str, op: str | None = None, dtype: torch.dtype | None = None
    ) -> Tolerance | None:
        """That of the last entry that covers the test."""
        return next((t for s, t in reversed(self.tolerances) if s.covers(test, op, dtype)), None)

    def skip_reason(
        self, test: str, op: str | None = None, dtype: torch.dtype | None = None
    ) -> str | None:
        return next((why for s, why in self.skips if s.covers(test, op, dtype)), None)

    def expected_failure_reason(
        self, test: str, op: str | None = None, dtype: torch.dtype | None = None
    ) -> str | None:
        return next((why for s, why in self.expected_failures if s.covers(test, op, dtype)), None)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe(device: str | torch.device, path: str | os.PathLike[str] | None = None) -> Description:
    """Describe a device of any type, which opens it. Raises GraftError if the file is at fault.

    Without `path`, the file of a Graft device is its plugin's with the suffix .toml, if it exists.
    """
    reported = _report(torch.device(device).type)
    file = Path(path) if path is not None else reported.path
    return _amend(reported, file) if file else reported


def _report(device: str) -> Description:
    plugin = activation.active
    if not plugin or plugin.name != device:
        return _report_foreign(device)
    capabilities = {
        "streams": plugin.backend.has_streams(),
        "sparse": True,
        "peer_copy": plugin.backend.has_peer_copy(),
        "host_visible": plugin.backend.describe_device(0)[1],
    }
    supported = torch.accelerator.get_device_capability(0)["supported_dtypes"]
    beside = plugin.path.with_suffix(".toml")
    return Description(
        device,
        beside if beside.exists() else None,
        frozenset(DTYPES.values()) & supported,
        frozenset(name for name, is_there in capabilities.items() if is_there),
        groups.BACKEND if torch.distributed.is_available() else None,
        compile_backends=("graft",),
        collective_ranks=min(max(plugin.device_count(), MIN_RANKS), MAX_RANKS_BY_DEFAULT),
    )


def _report_foreign(device: str) -> Description:
    """PyTorch tells little about other devices, so all but the CPU's facts come from the file."""
    if device != "cpu":
        return Description(device, None, frozenset(DTYPES.values()), frozenset())
    capabilities = frozenset({"host_visible", "nested", "quantized", "sparse"})
    backends = ("eager", "aot_eager", "inductor")
    return Description(device, None, frozenset(DTYPES.values()), capabilities, "gloo", backends)


def _amend(reported: Description, path: Path) -> Description:
    file = Node.load(path).table(
        "dtypes",
        "capabilities",
        "collective_backend",
        "collective_ranks",
        "compile_backends",
        "op_dtypes",
        "tolerance",
        "skip",
        "expected_failure",
    )
    changes: dict[str, Any] = {"path": path}
    dtypes = reported.dtypes
    if "dtypes" in file:
        dtypes = changes["dtypes"] = _dtypes(file["dtypes"], reported.dtypes, "the plugin reports")
    if "capabilities" in file:
        named = {item.choice("capability", CAPABILITIES) for item in file["capabilities"].items()}
        changes["capabilities"] = reported.capabilities | named
    if "collective_backend" in file:
        changes["collective_backend"] = file["collective_backend"].text().strip().lower()
    if "collective_ranks" in file:
        changes["collective_ranks"] = file["collective_ranks"].count(MIN_RANKS, MAX_RANKS)
    if "compile_backends" in file:
        backends = torch.compiler.list_backends(exclude_tags=())
        changes["compile_backends"] = tuple(
            item.choice("compile backend", backends) for item in file["compile_backends"].items()
        )

    def entries(key: str) -> list[Node]:
        return file[key].items() if key in file else []

    return dataclasses.replace(
        reported,
        op_dtypes=_op_dtypes(entries("op_dtypes"), dtypes),
        tolerances=tuple(map(_tolerance, entries("tolerance"))),
        skips=tuple(map(_excuse, entries("skip"))),
        expected_failures=tuple(map(_excuse, entries("expected_failure"))),
        **changes,
    )


def _dtypes(
    node: Node, within: frozenset[torch.dtype] | None = None, source: str = ""
) -> frozenset[torch.dtype]:
    dtypes = set()
    for item in node.items():
        dtype = DTYPES[item.choice("dtype", DTYPES, synonyms=_DTYPE_SYNONYMS)]
        if within is not None and dtype not in within:
            item.refuse(f"{dtype_name(dtype)} is not among the dtypes that {source}")
        dtypes.add(dtype)
    return frozenset(dtypes)


_DTYPE_SYNONYMS = {
    **{"half": "float16", "float": "float32", "double": "float64", "long": "int64"},
    **{"int": "int32", "short": "int16", "cfloat": "complex64", "cdouble": "complex128"},
    **{"chalf": "complex32", "fp16": "float16", "bf16": "bfloat16", "fp32": "float32"},
    "fp64": "float64",
}
_DTYPE_SYNONYMS |= {
    f"torch.{name}": _DTYPE_SYNONYMS.get(name, name) for name in (*DTYPES, *_DTYPE_SYNONYMS)
}


def _ops(node: Node) -> frozenset[str]:
    from torch_graft._conformance import databases  # It takes seconds to import.

    names = databases.names()
    return frozenset(item.choice("op", names) for item in node.items(may_be_empty=False))


def _op_dtypes(
    entries: list[Node], declared: frozenset[torch.dtype]
) -> dict[str, frozenset[torch.dtype]]:
    by_op: dict[str, frozenset[torch.dtype]] = {}
    for entry in entries:
        fields = entry.table(required=("ops", "dtypes"))
        dtypes = _dtypes(fields["dtypes"], declared, "the device declares")
        for op in _ops(fields["ops"]):
            if op in by_op:
                fields["ops"].refuse(f"an earlier entry already gives the dtypes of {op}")
            by_op[op] = dtypes
    return by_op


def _scope(fields: Mapping[str, Node]) -> Scope:
    # An empty list would quietly mean every test.
    given = {key: fields[key].items(may_be_empty=False) for key in _SCOPE_KEYS if key in fields}
    return Scope(
        tuple(item.text() for item in given.get("tests", ())),
        _ops(fields["ops"]) if "ops" in given else frozenset(),
        _dtypes(fields["dtypes"]) if "dtypes" in given else frozenset(),
    )


def _tolerance(entry: Node) -> tuple[Scope, Tolerance]:
    fields = entry.table(*_SCOPE_KEYS, required=("rtol", "atol", "reason"))
    fields["reason"].text()
    return _scope(fields), Tolerance(fields["rtol"].amount(), fields["atol"].amount())


def _excuse(entry: Node) -> tuple[Scope, str]:
    fields = entry.table(*_SCOPE_KEYS, required=("reason",))
    if len(fields) == 1:
        entry.refuse("it would cover every test; give 'tests', 'ops' or 'dtypes'")
    return _scope(fields), fields["reason"].text()
