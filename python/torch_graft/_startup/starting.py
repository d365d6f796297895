"""Runs a DevicePlugin's hooks, and starts a plugin that probes late at its first use."""

import contextlib
import os
import re
import threading
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_graft import _runtime, _settings
from torch_graft._errors import GraftError, summary, tell
from torch_graft._startup import discovery, pjrt, pjrt_vendors
from torch_graft.plugins import DevicePlugin

if TYPE_CHECKING:
    from torch_graft._startup.activation import Plugin


POLL_SECONDS = 0.005

_UNSET = re.compile(r"\s*[\w-]+\s*=\s*")


class Unconfigured(DevicePlugin):
    """Stands for a plugin that was selected with no DevicePlugin."""

    def __init__(self, plugin: "Plugin") -> None:
        self._plugin = plugin

    def library_path(self) -> Path:
        return self._plugin.path

    def physical_chip_count(self) -> int:
        return self._plugin.device_count()


def settings_of(plugin: "Plugin") -> DevicePlugin:
    settings = plugin.starter.settings() if plugin.starter else plugin.settings
    return settings or Unconfigured(plugin)


def is_pjrt(settings: DevicePlugin) -> bool:
    library = discovery.path_of(settings)
    return library.suffix != ".py" and pjrt.entry_of(library) != "graft_plugin_entry"


def configure(settings: DevicePlugin, overrides: str, for_pjrt: bool = False) -> str:
    """Runs the hooks, and returns the plugin's options."""
    rank, count = (os.environ.get(name, "") for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    if rank and count:
        os.environ.update(PJRT_LOCAL_PROCESS_RANK=rank, PJRT_LOCAL_PROCESS_COUNT=count)
        settings.configure_multiprocess(int(rank), int(count))
    else:
        settings.configure_single_process()
    options: dict[str, Any] = dict(settings.client_create_options() or {})
    has_store = bool(settings.requires_xla_coordinator())
    given = _parse(overrides)
    if for_pjrt:
        library = _library_in(given) or discovery.path_of(settings)
        # A class of the user's gives each rank its chips by itself.
        shares_out = isinstance(settings, pjrt.Library) and rank and count and int(count) > 1
        own_rank = pjrt_vendors.Rank(int(rank), int(count)) if shares_out else None
        options = {**pjrt_vendors.prepare(library, own_rank), **options}
        options |= {"library": os.fspath(library), "coordinator": has_store}
    elif has_store:
        _runtime.lend_store(Store())
    items = [_spell(key, options[key], for_pjrt) for key in options if _fold(key) not in given]
    return ",".join(filter(str.strip, [*items, overrides]))


def _fold(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def _parse(options: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in options.split(","))
    return {_fold(key): _settings.unquote(value) for key, _, value in pairs}


def _library_in(options: dict[str, str]) -> Path | None:
    path = os.fsdecode(urllib.parse.unquote_to_bytes(os.fsencode(options.get("library", ""))))
    return Path(path).expanduser().absolute() if path else None


def _spell(key: str, value: Any, for_pjrt: bool) -> str:
    if isinstance(value, bool):
        text = str(value).lower()
    elif isinstance(value, str):
        text = f'"{urllib.parse.quote(os.fsencode(value))}"' if for_pjrt else value
    elif isinstance(value, int | float):
        text = str(value)
    elif isinstance(value, list | tuple) and all(type(item) is int for item in value):
        text = f"[{' '.join(map(str, value))}]"
    else:
        raise GraftError(
            f"the option {key!r} is {value!r}, but must be a bool, number, text or list of ints"
        )
    if not isinstance(key, str) or "=" in key or "," in key + text:
        raise GraftError(f"the option {key!r} cannot be passed on, as it has a comma or an '='")
    return f"{key}={text}"


class Store:
    """Adapts torch.distributed's store to graft_host.job_store."""

    def __init__(self) -> None:
        import torch.distributed as dist

        is_in_job = all(name in os.environ for name in ("MASTER_ADDR", "RANK", "WORLD_SIZE"))
        store = next(dist.rendezvous("env://"))[0] if is_in_job else dist.HashStore()
        self._store = dist.PrefixStore("graft/plugin", store)

    def put(self, key: str, value: bytes) -> None:
        self._store.set(key, value)  # type: ignore[arg-type]

    def get(self, key: str, timeout_ms: int) -> bytes | None:
        """Polls, since a blocking wait would keep a `put` from using the one connection."""
        deadline = time.monotonic() + timeout_ms / 1000
        while not self._store.check([key]):
            if time.monotonic() >= deadline:
                return None
            time.sleep(POLL_SECONDS)
        return bytes(self._store.get(key))


class Starter:
    """The runtime calls it, on any thread, whenever the devices are needed and not yet counted."""

    def __init__(
        self, backend: _runtime.Backend, name: str, settings: DevicePlugin | None, options: str
    ) -> None:
        self.name = name
        self._backend, self._settings, self._overrides = backend, settings, options
        self._is_pjrt = backend.name() == discovery.PJRT
        if self._is_pjrt:  # An empty value is none, and must not override a hook's.
            items = (item for item in options.split(",") if not _UNSET.fullmatch(item))
            self._overrides = ",".join(items)
        self._lock = threading.RLock()
        self._options: str | None = None
        self._count = -1
        self._is_starting = False
        self._failure: str | None = None
        self._last_told = ""

    def settings(self) -> DevicePlugin | None:
        if self._settings or not self._is_pjrt:
            return self._settings
        path = _library_in(_parse(self._overrides))
        return pjrt.Library("library", "GRAFT_OPTIONS", path) if path else pjrt.chosen()

    def check_replaceable(self, name: str, settings: DevicePlugin) -> None:
        known = discovery.registered.get(name)
        is_selected = self._settings is known or (
            isinstance(self._settings, pjrt.Library) and self._settings.is_called(name)
        )
        if self._options is not None and self._settings and is_selected and settings is not known:
            raise GraftError(f"{name} is in use already; register a plugin before its first use")

    def replace_settings(self, settings: DevicePlugin) -> None:
        with self._lock:
            if self._options is None:
                self._settings = settings
            elif discovery.path_of(settings) != discovery.path_of(self._settings or settings):
                raise GraftError(f"{self.name} has started with another library, for good")

    def options(self) -> str:
        """Runs the hooks, once."""
        with self._lock:
            if self._options is None:
                settings = self.settings() if self._is_pjrt else None
                options = self._overrides
                self._options = configure(settings, options, True) if settings else options
                self._settings = settings or self._settings
            return self._options

    def device_count(self) -> int:
        """Counts in a child process if possible, so this one holds no chip and can still fork."""
        with self._lock:
            if self._count < 0 and not self._backend.is_probed():
                try:
                    with self._attempt(is_quiet=False):
                        options = os.fsencode(self.options())
                        if not self._meets_others():
                            self._count = self._backend.count_in_child(options)
                except GraftError:
                    return 0
            is_known = self._count >= 0 and not self._backend.is_probed()
            return self._count if is_known else self._backend.device_count()

    def __call__(self, is_quiet: bool = False) -> None:
        """A failure is final. The library may not survive a second try, and autograd's engine may
        have been told that there is no device."""
        with self._lock:
            if self._failure:
                raise GraftError(self._failure)
            was_starting = self._is_starting
            try:
                with self._attempt(is_quiet):
                    self._start()
            except GraftError as error:
                self._failure = None if was_starting else str(error)
                raise

    def _meets_others(self) -> bool:
        if self._is_pjrt:
            return _parse(self.options()).get("coordinator", "").lower() in _settings.ON
        return bool(self._settings and self._settings.requires_xla_coordinator())

    @contextlib.contextmanager
    def _attempt(self, is_quiet: bool) -> Iterator[None]:
        if self._is_starting:
            raise GraftError(f"a hook of {self.name} uses the device, which has yet to start")
        self._is_starting = True
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, GraftError) else summary(error)
            message = f"cannot start {self.name}: {cause}"
            # Counting the devices has no way to raise.
            if not is_quiet and message != self._last_told:
                tell(message)
            self._last_told = message
            raise GraftError(message) from error
        finally:
            self._is_starting = False

    def _start(self) -> None:
        if self._backend.is_probed():
            return
        options = os.fsencode(self.options())
        if self._is_pjrt and self._meets_others():
            _runtime.lend_store(Store())
        try:
            self._backend.probe(options)
        except RuntimeError as error:
            raise GraftError(str(error)) from None
