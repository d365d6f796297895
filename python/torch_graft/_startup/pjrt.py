"""Finds the PJRT libraries that are installed, with no import of their packages or of JAX."""

import json
import mmap
import re
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from torch_graft import _settings
from torch_graft._errors import GraftError
from torch_graft._startup import discovery, pjrt_vendors
from torch_graft.plugins import DevicePlugin

GROUPS = ("xla_plugins", "jax_plugins")
PATHS_VARIABLE = "PJRT_NAMES_AND_LIBRARY_PATHS"

# Exported names come early in a library's file, so this tells its kind without loading it.
_ENTRY = re.compile(rb"(GetPjrtApi|graft_plugin_entry)\0")


class Library(DevicePlugin):
    """A library that comes with no class. `path` is the library, or a JSON file that names it."""

    def __init__(self, name: str, origin: str, path: Path) -> None:
        self.name, self.origin, self.path = name.lower(), origin, path.absolute()

    def is_called(self, name: str) -> bool:
        """xla_cuda13 and xla_cpu_pjrt also go by their platforms, cuda and cpu."""
        platform = re.sub(r"^(xla|jax)_|(\d+|_pjrt|_plugin)$", "", self.name)
        return name.lower() in (self.name, platform)

    def library_path(self) -> Path:
        return self.path.parent / Path(self._facts()["library_path"])

    def client_create_options(self) -> dict[str, Any]:
        return dict(self._facts().get("create_options") or {})

    def physical_chip_count(self) -> int:
        from torch_graft._startup import activation

        if not activation.active:
            return 1
        return pjrt_vendors.chip_count(discovery.path_of(self), activation.active.device_count())

    def _facts(self) -> dict[str, Any]:
        if self.path.suffix.lower() != ".json":
            return {"library_path": self.path}
        try:
            facts: dict[str, Any] = json.loads(self.path.read_bytes())
            Path(facts["library_path"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise GraftError(
                f"{self.path} of {self.origin} must be JSON with a library_path: {error!r}"
            ) from None
        return facts


def entry_of(path: Path) -> str | None:
    """Which of the two entry functions a library has."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
            found = _ENTRY.search(contents)
            name, found = found and found[1].decode(), None
            return name
    except (OSError, ValueError):  # Loading it will say why.
        return None


def installed() -> list[Library]:
    found: dict[Path, Library] = {}
    for library in (*_named_by_variable(), *_in_packages()):
        found.setdefault(library.path.resolve(), library)
    return [*found.values()]


def selection() -> str:
    """PJRT_DEVICE, as GRAFT_DEVICE would have it: there, `cpu` and `cuda` mean no library."""
    name = _settings.text("PJRT_DEVICE")
    if not name or discovery.is_known(name):
        return name
    names = [library.name for library in installed() if library.is_called(name)]
    if len(names) > 1:
        raise GraftError(f"PJRT_DEVICE could mean {' or '.join(names)}; name one in full")
    return names[0] if names else name


def chosen() -> DevicePlugin:
    """What the device `pjrt` runs on, unless it was selected by a library's name."""
    if path := _settings.text("PJRT_LIBRARY_PATH"):
        return Library("library", "PJRT_LIBRARY_PATH", Path(path).expanduser())
    name = selection()
    if name and discovery.is_known(name):
        if plugin := discovery.as_settings(discovery.find(name).target()):
            return plugin
        raise GraftError(f"PJRT_DEVICE is {name!r}, which is no PJRT library; use GRAFT_DEVICE")
    libraries = installed()
    if not name and len(libraries) == 1:
        return libraries[0]
    names = ", ".join(sorted({*discovery.registered, *(each.name for each in libraries)}))
    problem = (
        f"PJRT_DEVICE is {name!r}, and no plugin has that name"
        if name
        else f"{'several PJRT libraries are' if libraries else 'no PJRT library is'} installed"
    )
    cure = f"set PJRT_DEVICE to one of {names}" if names else "install one, such as xla-cpu-pjrt"
    raise GraftError(f"{problem}; {cure}, or set PJRT_LIBRARY_PATH")


def _named_by_variable() -> Iterator[Library]:
    for item in filter(None, map(str.strip, _settings.text(PATHS_VARIABLE).split(","))):
        name, _, path = map(_settings.unquote, item.partition(":"))
        if not name or not path:
            raise GraftError(f"in {PATHS_VARIABLE}: {item!r} is not name:path")
        yield Library(name, PATHS_VARIABLE, Path(path).expanduser())


def _in_packages() -> Iterator[Library]:
    points = entry_points()
    for group in GROUPS:
        modules = [
            (point.name, (point.dist and point.dist.name) or group, point.module)
            for point in points.select(group=group)
        ]
        modules += [
            (folder.name, group, f"{group}.{folder.name}")
            for namespace in pjrt_vendors.folders_of(group)
            for folder in sorted(namespace.iterdir())
        ]
        for name, origin, module in modules:
            if outside := pjrt_vendors.library_outside(module):
                yield Library(outside[0], origin, outside[1])
            else:
                yield from (Library(name, origin, path) for path in _libraries_in(module))
    if tpu := pjrt_vendors.tpu_library():
        yield Library("tpu", *tpu)


def _libraries_in(module: str) -> Iterator[Path]:
    """The first in each of its folders."""
    for folder in pjrt_vendors.folders_of(module):
        files = (path for path in sorted(folder.rglob("*.so")) if entry_of(path) == "GetPjrtApi")
        if path := next(files, None):
            yield path
