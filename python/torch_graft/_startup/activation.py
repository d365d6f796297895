"""Makes a plugin PyTorch's device. That cannot be undone, so all checks come first."""

import atexit
import keyword
import os
import re
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from torch_graft import _integrations, _runtime, _settings, _sparse, _torch
from torch_graft._errors import GraftError, tell
from torch_graft._startup import autoload, bridge_build, discovery, tuning, unused

if TYPE_CHECKING:
    from torch_graft._pydevice.device import Device
    from torch_graft._pydevice.files import Source
    from torch_graft._startup.starting import Starter
    from torch_graft.plugins import DevicePlugin

UNNAMED_SLOT = "privateuseone"

# torch.load tells these devices by the start of a storage's location.
RESERVED_PREFIXES = ("cpu", "cuda", "hpu", "meta", "mps", "mtia", "xpu")

FALLBACK_POLICIES = {
    "allow": ("allowed", "ignore", "silent", *_settings.ON),
    "warn": ("warning", "warnings"),
    "error": ("errors", "raise", "fail", *_settings.OFF),
}


class Plugin(NamedTuple):
    name: str
    path: Path  # Its library, or the file that defines a Python device.
    backend: _runtime.Backend
    entry_address: int | None = None  # Of a Python device's graft_plugin_entry.
    device: "Device | None" = None
    settings: "DevicePlugin | None" = None  # With a starter, ask that.
    options: str = ""
    starter: "Starter | None" = None  # Of a plugin that probes late.

    def device_count(self) -> int:
        return (self.starter or self.backend).device_count()

    def all_options(self) -> str:
        return self.starter.options() if self.starter else self.options


active: Plugin | None = None
_lock = threading.RLock()


def load(candidate: discovery.Candidate, options: str | None = None) -> Plugin:
    """Load, check and, unless it probes late, probe a plugin. Changes nothing in PyTorch."""
    if options is None:
        options = _settings.text("GRAFT_OPTIONS")
    target = candidate.target()
    path, settings = discovery.path_of(target), discovery.as_settings(target)
    if settings:
        from torch_graft._startup import starting

        if starting.is_pjrt(settings):
            return _load_pjrt(str(candidate.name), settings, options)
        if not _is_active(path):
            options = starting.configure(settings, options)
    source = path if settings else cast("Path | Source", target)
    if (
        isinstance(source, Path)
        and path.suffix == ".py"
        and not _is_active(path, candidate.attribute)
    ):
        from torch_graft._pydevice import files

        source = files.device_in(path, candidate.attribute)
    if active and _is_active(source, candidate.attribute):
        return active
    if isinstance(source, Path):
        plugin = _load_library(path, options, settings)
    else:
        plugin = _load_python(source, path, options)._replace(settings=settings)
    name = plugin.name
    if candidate.name not in (None, name):
        raise GraftError(
            f"{candidate.origin} offers {path} as '{candidate.name}', but it calls itself "
            f"'{name}'; give the entry point and the plugin the same name"
        )
    if not (active and active.name == name) and is_reserved(name):
        raise GraftError(
            f"cannot use {path}: the name '{name}' is reserved, as PyTorch or Python already "
            "gives it a meaning; rename the plugin"
        )
    return plugin


def _is_active(target: "Path | Source", attribute: str | None = None) -> bool:
    if not active or active.path.resolve() != discovery.path_of(target).resolve():
        return False
    # By name, since a file that is also the program defines its classes twice.
    kind = type(active.device).__qualname__
    if isinstance(target, Path):
        return attribute in (None, kind)
    return target.__qualname__ == kind if isinstance(target, type) else target is active.device


def _load_library(
    path: Path, options: str, settings: "DevicePlugin | None", name: str | None = None
) -> Plugin:
    starter = None
    try:
        backend = _runtime.Backend(os.fsencode(path), os.fsencode(options))
        if not backend.is_probed():
            from torch_graft._startup.starting import Starter

            starter = Starter(backend, name or backend.name(), settings, options)
            backend.defer(starter.name, _runtime.untraced(starter))
    except RuntimeError as error:
        raise GraftError(str(error)) from None
    return Plugin(backend.name(), path, backend, None, None, settings, options, starter)


def _load_pjrt(name: str, settings: "DevicePlugin", options: str) -> Plugin:
    from torch_graft._startup.pjrt import Library

    path = next(each.path() for each in discovery.bundled() if each.name == discovery.PJRT)
    if active and active.starter and _is_active(path):
        active.starter.replace_settings(settings)
        return active
    can_name = re.fullmatch("[a-z_]{1,31}", name) and not is_reserved(name)
    has_own_name = can_name and not isinstance(settings, Library)
    return _load_library(path, options, settings, name if has_own_name else discovery.PJRT)


def _load_python(source: "Source", path: Path, options: str) -> Plugin:
    from torch_graft._pydevice import errors, plugin

    device = plugin.instantiate(source)
    entry = plugin.entry_address(device)
    title = os.fsencode(path if path.exists() else type(device).__name__)
    try:
        backend = _runtime.Backend(title, os.fsencode(options), entry)
    except RuntimeError as error:
        text, cause = errors.take(str(error))
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise GraftError(text) from cause
    return Plugin(backend.name(), path, backend, entry, device, options=options)


def is_reserved(name: str) -> bool:
    import torch

    if name == _torch.slot_name() != UNNAMED_SLOT:
        return False  # The slot's own check explains this better.
    if name.startswith(RESERVED_PREFIXES) or keyword.iskeyword(name):
        return True
    if name in ("weight", "bias"):  # The method Module.<name> would hide every layer's parameter.
        return True
    # The name becomes a module of torch, and methods such as Tensor.<name> and Tensor.is_<name>.
    owners = [torch, torch.Tensor, torch.nn.Module, torch.TypedStorage, torch.UntypedStorage]
    owners += [torch.nn.utils.rnn.PackedSequence]
    if any(attribute in dir(owner) for owner in owners for attribute in (name, f"is_{name}")):
        return True
    folder = Path(torch.__file__).parent
    if (folder / name).exists() or (folder / f"{name}.py").exists():
        return True
    try:
        torch.device(name)
    except RuntimeError:
        return False
    return True


def lacks_hardware(plugin: Plugin) -> bool:
    """Whether the plugin found no device. One that has not probed yet is assumed to have one."""
    return plugin.backend.is_probed() and not plugin.backend.device_count()


def require_hardware(plugin: Plugin, starts: bool = False) -> None:
    if starts and plugin.starter:
        plugin.starter(is_quiet=True)
    if lacks_hardware(plugin):
        raise GraftError(f"{plugin.name} found no device; check the hardware and its driver")


def is_other_accelerator_present() -> bool:
    import torch

    # Unlike is_available, counting CUDA's devices leaves the process safe to fork.
    return (
        _torch.slot_name() != UNNAMED_SLOT
        or torch.cuda.device_count() > 0
        or (_torch.is_xpu_compiled() and torch.xpu.device_count() > 0)
        or torch.backends.mps.is_available()
        or torch.mtia.is_available()
    )


def activate(plugin: Plugin, points: discovery.Scan | None = None) -> None:
    """`points` spares a second scan of the installed packages."""
    global active
    with _lock:
        if _is_active(plugin.path if plugin.device is None else plugin.device):
            return
        if _torch.slot_name() != UNNAMED_SLOT:
            raise GraftError(
                f"PyTorch has one slot for such a device, and '{_torch.slot_name()}' has taken it; "
                f"to use {plugin.name}, start a process that does not load '{_torch.slot_name()}' "
                "(TORCH_DEVICE_BACKEND_AUTOLOAD=0 loads none, and torch_graft.use then chooses)"
            )
        _apply_variables(plugin.backend)
        tuning.load(plugin.path)
        has_integrations = _integrations.are_wanted()
        redirects_cuda = _settings.switch("GRAFT_REDIRECT_CUDA")
        warns_if_unused = _settings.switch("GRAFT_WARN_UNUSED", default=True)
        bridge = bridge_build.ensure(plugin.path)
        _sparse.define_ops()  # A formula is bound only to an op that exists by then.
        _define_ops_of_formulas()
        try:
            plugin.backend.install(os.fsencode(bridge))
        except RuntimeError as error:
            raise GraftError(f"cannot use {plugin.name}: {error}") from None
        active = plugin
        _register_in_python(plugin)
        if warns_if_unused and unused.is_wanted:
            unused.watch(plugin, redirects_cuda)
        if redirects_cuda:
            from torch_graft import _redirect

            _redirect.start(plugin.name)
        if has_integrations:
            _integrations.install(plugin.name)
        _load_installed_addons(plugin.name, points)
        if rules := sys.modules.get("torch_graft._rules.devices"):  # Else none can be waiting.
            rules.activate(plugin.name)


def _apply_variables(backend: _runtime.Backend) -> None:
    policy = _settings.choice("GRAFT_FALLBACK", FALLBACK_POLICIES)
    try:
        backend.set_fallback_policy(policy)
    except RuntimeError as error:
        raise GraftError(f"in GRAFT_FALLBACK: {error}") from None
    backend.check_streams(_settings.switch("GRAFT_CHECK_STREAMS"))
    backend.configure_programs(
        os.fsencode(bridge_build.cache_folder() / "kernels"),
        _settings.number("GRAFT_CACHE_MB", default=1024, most=2**24) * 2**20,
        _settings.switch("GRAFT_PRINT_PROGRAMS"),
        _solve_saves_transpose(),
    )


def _solve_saves_transpose() -> bool:
    """Which factors autograd expects. That changed among the prereleases of 2.11."""
    import torch

    if torch.__version__ >= "2.11":
        return False
    matrix = torch.tensor([[1, 1], [0, 1]], dtype=torch.float32, device="cpu")
    try:
        factors = torch.ops.aten._linalg_solve_ex.default(matrix, matrix)[1]
    except RuntimeError:  # It was built without LAPACK.
        return torch.__version__ < "2.11.0.dev0"
    return bool(factors[1, 0])


def _define_ops_of_formulas() -> None:
    """Installing the bridge looks up the op of each formula."""
    from torch_graft import _spectral

    _spectral.define()


def _register_in_python(plugin: Plugin) -> None:
    import torch

    from torch_graft import _capture, _decompositions, _device
    from torch_graft._compat import patches
    from torch_graft._distributed import groups

    _decompositions.register()
    _sparse.register()
    _capture.serve_bridge()
    torch.utils.rename_privateuse1_backend(plugin.name)
    _torch.register_device_module(plugin.name, _device)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    torch.get_device_module.cache_clear()
    atexit.register(lambda: torch.ops.graft._await_autograd_threads())
    if torch.distributed.is_available():
        groups.register(plugin.name)
    if plugin.device is not None:
        from torch_graft._pydevice import errors

        errors.serve_bridge()
    patches.apply(plugin.name, selection_of(plugin))
    for op, refusal in plugin.backend.kernel_entries():
        if refusal:
            tell(f"{plugin.name}'s kernel for {op} is refused: {refusal}")


def selection_of(plugin: Plugin) -> str:
    """What makes another process choose it."""
    if plugin.device is None:
        return str(plugin.path)
    from torch_graft._pydevice import files

    return files.selection_of(plugin.device, plugin.path)


def _load_installed_addons(device: str, points: discovery.Scan | None) -> None:
    """Loads the device's installed add-ons. A broken one is skipped with a message."""
    for candidate in discovery.addons(device, points):
        from torch_graft._rules.addons import load_addon

        try:
            load_addon(candidate.path())
        except GraftError as error:
            tell(f"the add-on '{candidate.name}' of {candidate.origin} was not loaded: {error}")


def activate_by_hand(choice: "str | os.PathLike[str] | Source") -> str:
    if "torch" not in sys.modules:
        autoload.is_enabled = False
    import torch  # noqa: F401

    plugin = load(discovery.find(choice))
    require_hardware(plugin)
    activate(plugin)
    return plugin.name
