"""Makes a Device an ordinary plugin."""

import atexit
import ctypes
import inspect
import sys
from typing import Any

from torch_graft import _runtime
from torch_graft._errors import GraftError, summary
from torch_graft._pydevice.adapter import Adapter
from torch_graft._pydevice.device import AsyncDevice, Device, naming_plugins
from torch_graft._pydevice.entries import entries_of

_Entry = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_entries: list[Any] = []  # A plugin is never unloaded.

atexit.register(_runtime.note_exit)


def instantiate(source: Device | type[Device]) -> Device:
    if isinstance(source, Device):
        return source
    if inspect.isabstract(source):
        missing = ", ".join(sorted(source.__abstractmethods__))
        raise GraftError(f"{source.__name__} lacks required methods: {missing}")
    try:
        return source()
    except (Exception, SystemExit) as error:
        raise GraftError(f"{source.__name__}() failed: {summary(error)}") from error


def entry_address(device: Device) -> int:
    """The address of a C function like graft_plugin_entry. From now on the device never dies."""
    if sys.version_info >= (3, 13) and not sys._is_gil_enabled():
        raise GraftError("a device in Python needs the GIL; run without PYTHON_GIL=0 and -X gil=0")
    name = getattr(device, "name", None)
    if not isinstance(name, str) or not (name.isascii() and name.isprintable()):
        raise GraftError(f'{type(device).__name__} needs a device type, as in `name = "acme"`')
    methods = _overrides(device)
    adapter = Adapter(device, methods)
    reuses_arrays, kernels = _reuses_arrays(device), entries_of(device)
    names_work = isinstance(device, AsyncDevice) and device.names_failed_work
    plugin = _runtime.make_plugin(
        name, adapter, device.array, reuses_arrays, names_work, methods, kernels
    )
    if names_work:
        naming_plugins[id(device)] = plugin
    _entries.append(entry := _Entry(lambda host: _runtime.enter_plugin(plugin, host)))
    return ctypes.c_void_p.from_buffer(entry).value or 0


def _reuses_arrays(device: Device) -> bool:
    """A base class's `reuses_arrays` does not apply to a subclass that overrides `array`."""
    layers = (vars(owner) for owner in (device, *type(device).__mro__))
    nearest = next(layer for layer in layers if "array" in layer or "reuses_arrays" in layer)
    return bool(nearest.get("reuses_arrays"))


def _overrides(device: Device) -> dict[str, Any]:
    """The device's own methods, each of which Graft will be able to call."""
    title = type(device).__name__
    methods = {}
    for name, default in inspect.getmembers(AsyncDevice, inspect.isfunction):
        method = getattr(device, name, None)
        if name.startswith("_") or method is None or getattr(method, "__func__", None) is default:
            continue
        if not hasattr(Device, name) and not isinstance(device, AsyncDevice):
            raise GraftError(f"{title}.{name} is never called; subclass torch_graft.AsyncDevice")
        wanted = list(inspect.signature(default).parameters)[1:]
        try:
            inspect.signature(method).bind(*wanted)
        except ValueError:
            pass  # Some built-in functions do not tell.
        except TypeError:
            raise GraftError(f"{title}.{name} must take (self, {', '.join(wanted)})") from None
        methods[name] = method
    for name in ("read_pinned", "pinned_free"):
        if name in methods and "pinned_allocate" not in methods:
            raise GraftError(f"{title}.{name} is never called without pinned_allocate")
    return methods
