"""Finds plugins without loading them: bundled ones, installed ones, and those named by a path."""

import importlib.util
import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import NamedTuple

from torch_graft._errors import GraftError

PLUGIN_GROUP = "graft.devices"
BUNDLED = "bundled"


class StillImportingError(GraftError):
    """An entry point names an object that its package, halfway through its import, lacks so far."""

    def __init__(self, spec: ModuleSpec) -> None:
        super().__init__(
            f"'{spec.name}' is still being imported, and cannot tell its plugin's path yet; "
            "select the device after that import, or by its path"
        )
        self.spec = spec


class Candidate(NamedTuple):
    name: str | None  # What the plugin has to call itself; any name, if it came by path.
    origin: str
    source: Path | EntryPoint

    def path(self) -> Path:
        if isinstance(self.source, Path):
            return self.source
        try:
            return _library_of(self.source)
        except (Exception, SystemExit) as error:
            if spec := _import_under_way(self.source):
                raise StillImportingError(spec) from error
            raise GraftError(
                f"the entry point '{self.name} = {self.source.value}' of {self.origin} is broken "
                f"({type(error).__name__}: {error}); reinstall or uninstall that package"
            ) from error


def _import_under_way(point: EntryPoint) -> ModuleSpec | None:
    """The outermost module of the entry point's package that has not finished importing."""
    parts = point.value.partition(":")[0].strip().split(".")
    for depth in range(len(parts)):
        spec = getattr(sys.modules.get(".".join(parts[: depth + 1])), "__spec__", None)
        if getattr(spec, "_initializing", False):
            return spec
    return None


def _library_of(point: EntryPoint) -> Path:
    package, _, file = (part.strip() for part in point.value.partition(":"))
    if not file.endswith(".so"):
        target = point.load()
        path = Path(os.fsdecode(target() if callable(target) else target))
        if not path.is_absolute():  # It would name a file in the user's current folder.
            raise ValueError(f"the path {path} is not absolute")
        return path
    # The package is not imported, so it is free to import torch, which is what called us.
    top, *inner = package.split(".")
    spec = importlib.util.find_spec(top)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"No package named '{top}'")
    paths = [Path(folder, *inner, file) for folder in spec.submodule_search_locations]
    return next((path for path in paths if path.exists()), paths[0]).absolute()


def bundled() -> list[Candidate]:
    libraries = sorted((Path(__file__).parent / "devices").glob("*.so"))
    return [Candidate(library.stem, BUNDLED, library) for library in libraries]


def installed(points: Iterable[EntryPoint] | None = None) -> list[Candidate]:
    return [
        Candidate(point.name.lower(), (point.dist and point.dist.name) or point.value, point)
        for point in (entry_points(group=PLUGIN_GROUP) if points is None else points)
    ]


def is_path(text: str) -> bool:
    return os.sep in text or text.endswith(".so")


def check_unique(candidate: Candidate, known: list[Candidate]) -> None:
    rivals = [other.origin for other in known if other.name == candidate.name]
    if len(rivals) > 1:
        raise GraftError(
            f"{len(rivals)} plugins are named '{candidate.name}' (from {' and '.join(rivals)}); "
            "uninstall one, or select one by the path that `graft devices` shows"
        )


def find(name_or_path: str | os.PathLike[str], vendors: list[Candidate] | None = None) -> Candidate:
    text = name_or_path.strip() if isinstance(name_or_path, str) else os.fsdecode(name_or_path)
    if not isinstance(name_or_path, str) or is_path(text):
        try:
            return Candidate(None, "path", Path(text).expanduser().absolute())
        except (OSError, RuntimeError) as error:  # No current folder, or no such home.
            raise GraftError(f"cannot find {text} ({error}); give an absolute path") from error

    known = bundled() + (installed() if vendors is None else vendors)
    for candidate in known:
        if candidate.name == text.lower():
            check_unique(candidate, known)
            return candidate
    names = ", ".join(sorted({str(candidate.name) for candidate in known}))
    hint = "; an index belongs in the program, not here" if ":" in text else ""
    raise GraftError(
        f"there is no device named {text!r}{hint}; choose one of {names}, "
        "or give the path of a plugin, such as ./plugin.so"
    )
