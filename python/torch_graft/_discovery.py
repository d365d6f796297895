"""Finds plugins without loading them: bundled ones, installed ones, and those named by a path."""

import importlib.util
import os
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import NamedTuple

from torch_graft._errors import GraftError

PLUGIN_GROUP = "graft.devices"
BUNDLED = "bundled"


class Candidate(NamedTuple):
    name: str | None  # What the plugin has to call itself; any name, if it came by path.
    origin: str
    source: Path | EntryPoint

    def path(self) -> Path:
        if isinstance(self.source, Path):
            return self.source
        try:
            return _library_of(self.source).absolute()
        except Exception as error:
            raise GraftError(
                f"the entry point '{self.name} = {self.source.value}' of {self.origin} is broken "
                f"({type(error).__name__}: {error}); reinstall that package"
            ) from error


def _library_of(point: EntryPoint) -> Path:
    if not (point.attr or "").endswith(".so"):
        target = point.load()
        return Path(target() if callable(target) else target)
    # The package is not imported, so it is free to import torch, which is what called us.
    top, *inner = point.module.split(".")
    spec = importlib.util.find_spec(top)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"No package named '{top}'")
    paths = [Path(folder, *inner, point.attr) for folder in spec.submodule_search_locations]
    return next((path for path in paths if path.exists()), paths[0])


def bundled() -> list[Candidate]:
    libraries = sorted((Path(__file__).parent / "devices").glob("*.so"))
    return [Candidate(library.stem, BUNDLED, library) for library in libraries]


def installed(points: Iterable[EntryPoint] | None = None) -> list[Candidate]:
    return [
        Candidate(point.name.lower(), point.dist.name if point.dist else point.module, point)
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
    text = os.fspath(name_or_path).strip()
    if not isinstance(name_or_path, str) or is_path(text):
        return Candidate(None, "path", Path(text).expanduser().absolute())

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
