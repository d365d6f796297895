"""`graft doctor`: what a bug report needs, on one screen.

Any part may be what is broken. So each prints its own failure and the rest goes on, and whatever
loads a plugin or the bridge does that in a process of its own.
"""

import functools
import os
import platform
import subprocess
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from torch_graft import _integrations, _settings
from torch_graft._errors import GraftError, printable, summary
from torch_graft._paths import BUILT_FOLDER
from torch_graft._startup import activation, bridge_build, discovery
from torch_graft._tools import worker

PROBE_LIMIT_SECONDS = 60
IMPORT_LIMIT_SECONDS = 300
ANY_DEVICE = "host"  # Integrations run only while a device is active.

VARIABLES = ("CC", "CXX", "PJRT_DEVICE", "TORCH_DEVICE_BACKEND_AUTOLOAD")

Row = tuple[str, str]


class _Screen:
    def __init__(self) -> None:
        self.is_healthy = True
        self._last_label = ""

    def print(self, label: str, text: str) -> None:
        shown = "" if label == self._last_label else label
        self._last_label = label
        print(f"{shown:<14}{printable(text)}", flush=True)

    def show(self, label: str, examine: Callable[[], list[Row]]) -> bool:
        """Returns whether the examination went through."""
        try:
            rows = examine()
        except Exception as error:
            reason = str(error) if isinstance(error, GraftError) else summary(error)
            self.print(label, f"FAILED: {' '.join(reason.split())}")
            self.is_healthy = False
            return False
        for row in rows:
            self.print(*row)
        return True


def examine(device: str | None, variables: dict[str, str]) -> int:
    """`variables` is the environment as the user set it. Builds nothing."""
    screen = _Screen()
    screen.show("Graft", _versions)
    has_torch = screen.show("PyTorch", _pytorch)
    screen.show("Variables", functools.partial(_variables, variables))
    screen.show("Compiler", _compiler)
    screen.show("Caches", _caches)
    if not has_torch:
        return 1

    choice = device or _settings.text("GRAFT_DEVICE") or _only_vendor()
    has_plugin = bool(choice) and screen.show("Plugin", lambda: _apart(_plugin, choice, "probing"))
    if not choice:
        screen.show("Plugin", _no_plugin)
    bridge: list[Row] = []

    def find_bridge() -> list[Row]:
        bridge.extend(_apart(_bridge_in_use, choice if has_plugin else "", "loading the bridge"))
        return bridge or [("Bridge", "not built yet; `graft build` or the first use does that")]

    screen.show("Bridge", find_bridge)
    if not bridge:
        screen.print("Integrations", "not tried, for lack of a bridge")
        return int(not screen.is_healthy)
    works = has_plugin and screen.show("Devices", lambda: _apart(_devices, choice, "using it"))
    screen.show("Integrations", lambda: _survey(screen, choice if works else ANY_DEVICE))
    return int(not screen.is_healthy)


def _apart(examine: Callable[[str], list[Row]], choice: str, what: str) -> list[Row]:
    return worker.apart(functools.partial(examine, choice), what, PROBE_LIMIT_SECONDS)


def _versions() -> list[Row]:
    return [
        ("Graft", f"{metadata.version('torch-graft')} in {BUILT_FOLDER}"),
        ("Python", f"{platform.python_version()} on {platform.platform()}"),
    ]


def _pytorch() -> list[Row]:
    import torch

    others = [point.name for point in metadata.entry_points(group="torch.backends")]
    others = [name for name in others if name != "graft"]
    suffix = f", with the backends {', '.join(others)}" if others else ""
    return [("PyTorch", f"{torch.__version__} ({torch.version.git_version[:10]}){suffix}")]


def _variables(variables: dict[str, str]) -> list[Row]:
    names = sorted(name for name in variables if name.startswith("GRAFT_") or name in VARIABLES)
    return [("Variables", " ".join(f"{name}={variables[name]}" for name in names) or "none")]


def _compiler() -> list[Row]:
    """Only building the bridge needs a compiler, so a missing one is not a failure."""
    try:
        command = bridge_build.find_compiler()
    except GraftError:
        return [("Compiler", "no C++ compiler, which is needed to build the bridge")]
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, timeout=20)
    return [("Compiler", (done.stdout or done.stderr or command[0]).splitlines()[0])]


def _caches() -> list[Row]:
    folder = bridge_build.cache_folder()
    bridges = _amount(list(folder.glob("bridge-*.so")))
    kernels = _amount([path for path in folder.glob("kernels/**/*") if path.is_file()])
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    state = "" if is_writable else " (cannot be written)"
    return [("Caches", f"{folder}{state}"), ("Caches", f"bridges: {bridges}; kernels: {kernels}")]


def _amount(files: list[Path]) -> str:
    size = 0
    for path in files:
        try:
            size += path.stat().st_size
        except FileNotFoundError:  # Another process is trimming the cache.
            continue
    return f"{len(files)} file{'s' * (len(files) != 1)}, {size / 2**20:.1f} MiB"


def _only_vendor() -> str:
    vendors = discovery.installed()
    return str(vendors[0].name) if len(vendors) == 1 else ""


def _no_plugin() -> list[Row]:
    names = ", ".join(str(each.name) for each in discovery.bundled() + discovery.installed())
    return [("Plugin", f"none is selected; set GRAFT_DEVICE to one of {names}")]


def _plugin(choice: str) -> list[Row]:
    candidate = discovery.find(choice)
    plugin = activation.load(candidate)
    activation.require_hardware(plugin, starts=True)
    backend = plugin.backend
    ops = {op for op, _ in backend.kernel_entries()}
    steps = {
        "memory": True,
        "streams": backend.has_streams(),
        f"kernels for {len(ops)} ops" if ops else "kernels": bool(ops),
        "programs": backend.has_programs(),
        "collectives": backend.has_collectives(),
    }
    present = ", ".join(step for step, is_there in steps.items() if is_there)
    absent = ", ".join(step for step, is_there in steps.items() if not is_there)
    rows = [
        ("Plugin", f"{plugin.name} ({candidate.origin}): {plugin.path}"),
        ("Steps", f"{present}; no {absent}" if absent else present),
    ]
    addons = [f"{each.name} ({each.origin})" for each in discovery.addons(plugin.name, None)]
    return rows + [("Add-ons", ", ".join(addons))] * bool(addons)


def _bridge_in_use(choice: str) -> list[Row]:
    """Nothing if it has yet to be built."""
    if ready := bridge_build.find_ready(discovery.find(choice).path() if choice else None):
        return [("Bridge", str(ready))]
    cached = bridge_build.cached_path()
    if cached.with_suffix(".log").exists():
        raise GraftError(f"its build failed or is under way; see {cached.with_suffix('.log')}")
    if cached.exists():
        raise GraftError(f"{cached} is damaged or does not load; `graft build` replaces it")
    bridge_build.find_compiler()
    return []


def _devices(choice: str) -> list[Row]:
    import torch

    name = activation.activate_by_hand(choice)
    module = torch.get_device_module(name)
    descriptions = []
    for index in range(module.device_count()):
        properties = module.get_device_properties(index)
        descriptions.append(f"{properties.name}, {properties.total_memory / 2**30:.1f} GiB")
        doubled = (torch.tensor([1.0, 2.0], device=f"{name}:{index}") * 2).tolist()
        if doubled != [2.0, 4.0]:
            raise GraftError(f"on {name}:{index}, [1, 2] * 2 gave {doubled}")
    kinds = [f"{descriptions.count(each)} x {each}" for each in dict.fromkeys(descriptions)]
    return [("Devices", f"{'; '.join(kinds)}; a first op is right")]


def _survey(screen: _Screen, choice: str) -> list[Row]:
    def survey() -> list[_integrations.Report]:
        if choice != _settings.text("GRAFT_DEVICE"):
            os.environ.pop("GRAFT_OPTIONS", None)  # They are another plugin's.
        activation.activate_by_hand(choice)
        return _integrations.survey()

    reports = worker.apart(survey, "importing the libraries", IMPORT_LIMIT_SECONDS)
    by_state: dict[str, list[str]] = {}
    failures = []
    for library, state, reason in reports:
        title = " ".join(filter(None, (library, _version_of(library))))
        if state == _integrations.FAILED:
            failures.append(f"FAILED: {title}: {reason}")
            screen.is_healthy = False
        else:
            by_state.setdefault(state, []).append(title)
    lines = [f"{state}: {', '.join(titles)}" for state, titles in by_state.items()]
    return [("Integrations", line) for line in lines + failures]


def _version_of(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return ""
