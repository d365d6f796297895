"""Finds plugins without loading them: registered, bundled and installed ones, and by a path."""

import importlib.util
import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

from torch_graft._errors import GraftError, StillImportingError, summary
from torch_graft._paths import BUILT_FOLDER
from torch_graft._startup.autoload import PLUGIN_GROUP

if TYPE_CHECKING:
    from torch_graft._pydevice.files import Source
    from torch_graft.plugins import DevicePlugin

ADDON_GROUP = "graft.addons"
BUNDLED = "bundled"
PJRT = "pjrt"  # The bundled plugin that runs PJRT libraries.

registered: dict[str, "DevicePlugin"] = {}


class Scan(Protocol):
    """What entry_points() returns, whose type differs between versions of Python."""

    def select(self, *, group: str) -> Iterable[EntryPoint]: ...


class Candidate(NamedTuple):
    name: str | None  # What the plugin has to call itself; any name, if it came by path.
    origin: str
    source: "Path | EntryPoint | Source | DevicePlugin"
    attribute: str | None = None  # Which device of a Python file.

    def path(self) -> Path:
        """The plugin's library, or the file that defines a Python device."""
        return path_of(self.target())

    def target(self) -> "Path | Source | DevicePlugin":
        """What an entry point leads to. A file is not loaded."""
        if not isinstance(self.source, EntryPoint):
            return self.source
        try:
            return _target_of(self.source)
        except (Exception, SystemExit) as error:
            if spec := _import_under_way(self.source):
                raise StillImportingError(spec) from error
            raise GraftError(
                f"the entry point '{self.name} = {self.source.value}' of {self.origin} is broken "
                f"({summary(error)}); reinstall or uninstall that package"
            ) from error


def path_of(target: "Path | Source | DevicePlugin") -> Path:
    if isinstance(target, Path):
        return target
    if settings := as_settings(target):
        return Path(settings.library_path()).expanduser().absolute()
    from torch_graft._pydevice import files

    return files.path_of(cast("Source", target))


def as_settings(value: object) -> "DevicePlugin | None":
    plugins = sys.modules.get("torch_graft.plugins")  # Else nothing can be one.
    return (
        cast("DevicePlugin", value) if plugins and isinstance(value, plugins.DevicePlugin) else None
    )


def _is_device(value: object) -> bool:
    if isinstance(value, str | bytes | os.PathLike):
        return False
    from torch_graft._pydevice import files

    return files.is_device(value)


def _import_under_way(point: EntryPoint) -> ModuleSpec | None:
    """The outermost module of the entry point's package that has not finished importing."""
    parts = point.value.partition(":")[0].strip().split(".")
    for depth in range(len(parts)):
        spec = getattr(sys.modules.get(".".join(parts[: depth + 1])), "__spec__", None)
        if getattr(spec, "_initializing", False):
            return spec
    return None


def _target_of(point: EntryPoint) -> "Path | Source | DevicePlugin":
    package, _, file = (part.strip() for part in point.value.partition(":"))
    if not file.endswith(".so"):
        target = point.load()
        if callable(target) and not _is_device(target):
            target = target()
        if settings := as_settings(target):
            return settings
        if _is_device(target):
            return cast("Source", target)
        path = Path(os.fsdecode(target))
        if not path.is_absolute():  # It would name a file in the user's current folder.
            raise ValueError(f"the path {path} is not absolute")
        return path
    # The package is not imported, so it is free to import torch, which is what called us.
    top, *inner = package.split(".")
    spec = importlib.util.find_spec(top)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"No package named '{top}'")
    paths = [Path(folder, *inner, file) for folder in spec.submodule_search_locations]
    if point.dist:  # Its sources, in the current folder, may hide the installed package.
        paths.append(Path(str(point.dist.locate_file(Path(top, *inner, file)))))
    return next((path for path in paths if path.exists()), paths[0]).absolute()


def bundled() -> list[Candidate]:
    libraries = sorted((BUILT_FOLDER / "devices").glob("*.so"))
    return [Candidate(library.stem, BUNDLED, library) for library in libraries]


def installed(points: Iterable[EntryPoint] | None = None) -> list[Candidate]:
    return [
        Candidate(point.name.lower(), (point.dist and point.dist.name) or point.value, point)
        for point in (entry_points(group=PLUGIN_GROUP) if points is None else points)
    ]


def pjrt_libraries() -> list[Candidate]:
    from torch_graft._startup import pjrt

    return [Candidate(each.name, each.origin, each) for each in pjrt.installed()]


def addons(device: str, points: Scan | None) -> list[Candidate]:
    """Those named "<device>" or "<device>.<anything>", in an order that no file system decides."""
    found = installed((points or entry_points()).select(group=ADDON_GROUP))
    found = [each for each in found if str(each.name).partition(".")[0] == device]
    return sorted(found, key=lambda each: (each.name, each.origin))


def _split(text: str) -> tuple[str, str | None]:
    """file.py:Name is one device of a Python file."""
    file, _, attribute = text.rpartition(":")
    return (file, attribute) if file.endswith(".py") and attribute.isidentifier() else (text, None)


def is_path(text: str) -> bool:
    return os.sep in text or _split(text)[0].endswith((".so", ".py"))


def check_unique(candidate: Candidate, known: list[Candidate]) -> None:
    rivals = [other.origin for other in known if other.name == candidate.name]
    if len(rivals) > 1:
        raise GraftError(
            f"{len(rivals)} plugins are named '{candidate.name}' (from {' and '.join(rivals)}); "
            "uninstall one, or select one by the path that `graft devices` shows"
        )


def find(
    choice: "str | os.PathLike[str] | Source", vendors: list[Candidate] | None = None
) -> Candidate:
    if _is_device(choice):
        return Candidate(None, "program", cast("Source", choice))
    if not isinstance(choice, str | bytes | os.PathLike):
        raise GraftError(f"expected a name, a path or a torch_graft.Device, but got {choice!r}")
    text = choice.strip() if isinstance(choice, str) else os.fsdecode(choice)
    if not isinstance(choice, str) or is_path(text):
        file, attribute = _split(text)
        try:
            return Candidate(None, "path", Path(file).expanduser().absolute(), attribute)
        except (OSError, RuntimeError) as error:  # No current folder, or no such home.
            raise GraftError(f"cannot find {text} ({error}); give an absolute path") from error

    known = bundled() + (installed() if vendors is None else vendors)
    if candidate := _named(text.lower(), known):
        return candidate
    known += pjrt_libraries()
    names = ", ".join(sorted({*registered, *(str(candidate.name) for candidate in known)}))
    hint = "; an index belongs in the program, not here" if ":" in text else ""
    raise GraftError(
        f"there is no device named {text!r}{hint}; choose one of {names}, "
        "or give the path of a plugin, such as ./plugin.so"
    )


def is_known(text: str) -> bool:
    return is_path(text) or _named(text.lower(), bundled() + installed()) is not None


def _named(name: str, known: list[Candidate]) -> Candidate | None:
    if name in registered:
        return Candidate(name, "register_plugin", registered[name])
    for candidate in known:
        if candidate.name == name:
            check_unique(candidate, known)
            return candidate
    return next((each for each in pjrt_libraries() if each.name == name), None)
