"""Finds the device that a Python file defines."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType

from torch_graft._errors import GraftError, StillImportingError, nearest, summary
from torch_graft._pydevice.device import Device

Source = Device | type[Device]


def is_device(value: object) -> bool:
    kind = type(value)  # Not isinstance, which would wake lazy proxies.
    return issubclass(kind, Device) or (issubclass(kind, type) and issubclass(value, Device))  # type: ignore[arg-type]


def class_of(source: Source) -> type[Device]:
    return source if isinstance(source, type) else type(source)


def path_of(source: Source) -> Path:
    """The file that defines its class. One typed at a prompt gets a path that leads nowhere."""
    module = class_of(source).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).absolute() if file else Path(os.devnull, f"{module}.py")


def selection_of(device: Device, path: Path) -> str:
    """What selects the same device in another process, if the file gives it or its class a name."""
    modules = filter(None, [_imported(path)])
    members = [member for module in modules for member in tuple(vars(module).items())]
    names = (
        name for wanted in (device, type(device)) for name, value in members if value is wanted
    )
    return f"{path}:{next(names, type(device).__name__)}"


def device_in(path: Path, attribute: str | None) -> Source:
    """The device with that name, or else the file's only one."""
    if not path.is_file():
        raise GraftError(f"cannot load {path}: there is no such file; check the path")
    module = _imported(path)
    spec = module and module.__spec__
    # What it has defined so far may be only the base of the device that is meant.
    if spec and getattr(spec, "_initializing", False):
        raise StillImportingError(spec)
    module = module or _import(path)

    found = _devices(module, attribute)
    if len(found) == 1:
        return next(iter(found.values()))
    if found:
        choices = " or ".join(f"{path}:{name}" for name in found)
        raise GraftError(f"{path} defines several devices; choose {choices}")
    if attribute and (others := _devices(module, None)):
        raise GraftError(
            f"{path} has no device {attribute}; did you mean {nearest(attribute, others)}?"
        )
    raise GraftError(f"{path} defines no subclass of torch_graft.Device")


def _devices(module: ModuleType, attribute: str | None) -> dict[str, Source]:
    """The module's devices. An instance hides its class, and a class hides its bases."""
    members = {name: value for name, value in tuple(vars(module).items()) if is_device(value)}
    if attribute:
        return {attribute: members[attribute]} if attribute in members else {}
    own = {
        id(value): (name, value)
        for name, value in reversed(members.items())
        if class_of(value).__module__ == module.__name__
    }
    covered = {base for _, value in own.values() for base in class_of(value).__mro__[1:]}
    covered |= {type(value) for _, value in own.values()}
    found = {
        name: value
        for name, value in reversed(own.values())
        if not (isinstance(value, type) and value in covered)
    }
    return {name: value for name, value in found.items() if not inspect.isabstract(value)} or found


def _is_at(file: object, path: Path) -> bool:
    """`path` is resolved. Comparing names first spares a system call for each loaded module."""
    return isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path


def _imported(path: Path) -> ModuleType | None:
    path = path.resolve()
    for module in tuple(sys.modules.values()):
        # A lazy module loads itself on any ordinary attribute access.
        is_module = issubclass(type(module), ModuleType)
        members = object.__getattribute__(module, "__dict__") if is_module else {}
        if not _is_at(members.get("__file__"), path):
            continue
        # The program itself may have come only as far as its `import torch`.
        if module.__name__ not in ("__main__", "__mp_main__") or _devices(module, None):
            return module
    return None


def _importable_name(path: Path) -> str | None:
    """The name under which `import` finds this very file."""
    top, parts = path, [] if path.stem == "__init__" else [path.stem]
    folder = path.parent
    while (folder / "__init__.py").is_file():
        top, parts, folder = folder / "__init__.py", [folder.name, *parts], folder.parent
    if not all(part.isidentifier() for part in parts):
        return None
    try:
        spec = importlib.util.find_spec(parts[0])
    except ValueError:  # A loaded module that has no spec.
        return None
    return ".".join(parts) if spec and _is_at(spec.origin, top) else None


def _import(path: Path) -> ModuleType:
    resolved = path.resolve()
    private_name = f"_graft_device_{hashlib.sha256(os.fsencode(resolved)).hexdigest()[:16]}"
    try:
        if name := _importable_name(resolved):
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(private_name, resolved)
        assert spec and spec.loader
        module = sys.modules[private_name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except BaseException as error:
        sys.modules.pop(private_name, None)
        if not isinstance(error, Exception | SystemExit):
            raise
        raise GraftError(f"cannot load {path}: {summary(error)}") from error
