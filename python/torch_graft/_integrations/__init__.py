"""Makes the device known to libraries that look for devices in a fixed list.

Each library has one module here, which is imported only once the program imports that library.
Its functions take a module of the library and the `Changes` through which they alter it. If one
of them raises, all changes to that library are undone, and the user gets one line.
"""

import functools
import importlib
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from torch_graft import _settings
from torch_graft._errors import summary, tell
from torch_graft._imports import after_import

if TYPE_CHECKING:
    from torch_graft._integrations.changes import Changes

# For each module of this package: which of its functions runs after which module's import.
HOOKS: dict[str, dict[str, str]] = {
    "accelerate": {"accelerate": "make_distributed"},
    "lightning": {
        "lightning": "extend_both",
        "lightning_fabric": "extend_fabric",
        "pytorch_lightning": "extend_trainer",
    },
    "safetensors": {"safetensors": "accept_device_name"},
    "sentence_transformers": {"sentence_transformers": "offer_device"},
    "torchvision": {"torchvision": "extend_ops"},
    "transformers": {
        "transformers": "turn_off_hub_kernels",
        "transformers.cache_utils": "offload_caches",
        "transformers.distributed.utils": "add_backend",
        "transformers.generation.continuous_batching": "batch_continuously",
        "transformers.generation.utils": "compile_decoding",
        "transformers.pipelines.base": "place_pipelines",
        "transformers.trainer": "checkpoint_generators",
        "transformers.training_args": "train_on_device",
        "transformers.utils": "report_bfloat16",
    },
}

APPLIED = "applied"
NOT_NEEDED = "not needed"
FAILED = "failed"
NOT_IMPORTED = "not imported"
NOT_INSTALLED = "not installed"
OFF = "off"


class Report(NamedTuple):
    library: str
    state: str
    reason: str = ""  # Of a failure.


class Integration:
    def __init__(self, library: str, hooks: dict[str, str], device: str) -> None:
        self.library, self.hooks, self.device = library, hooks, device
        self.packages = list(dict.fromkeys(name.partition(".")[0] for name in hooks))
        self.changes: Changes | None = None
        self.failure = ""

    def watch(self) -> None:
        from torch_graft._compat.patches import when_imported

        for name in dict.fromkeys([*self.packages, *self.hooks]):
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if spec and getattr(spec, "_initializing", False):  # It is what imports PyTorch.
                after_import(spec, functools.partial(self._apply, name))
            else:
                when_imported(name, functools.partial(self._apply, name))

    def _apply(self, name: str, _: object = None) -> None:
        from torch_graft._integrations.changes import Changes

        module = sys.modules.get(name)  # A lazy package puts another object in its own place.
        if self.failure or module is None:
            return
        changes = self.changes = self.changes or Changes(self.device)
        try:
            for missing in self._missing_from(module):
                raise ModuleNotFoundError(f"it has no module {missing}")
            if name in self.hooks:
                ours = importlib.import_module(f"{__name__}.{self.library}")
                getattr(ours, self.hooks[name])(module, changes)
        except Exception as error:
            changes.undo()
            self.failure = summary(error)
            tell(
                f"{self.library} is left as it is, and may not find {self.device}, since Graft "
                f"does not know this version of it ({self.failure})"
            )

    def _missing_from(self, package: ModuleType) -> Iterator[str]:
        """The hooked modules that the library no longer has. Their hooks would never run."""
        for name in self.hooks:
            first, *parts = name.split(".")
            if first == package.__name__ and name not in sys.modules:
                folders = getattr(package, "__path__", [])
                for part in parts:
                    if not (spec := PathFinder.find_spec(part, folders)):
                        yield name
                        break
                    folders = spec.submodule_search_locations or []

    def report(self) -> Report:
        if self.failure:
            return Report(self.library, FAILED, self.failure)
        if self.changes is not None:
            return Report(self.library, APPLIED if self.changes.count else NOT_NEEDED)
        is_installed = any(map(find_spec, self.packages))
        return Report(self.library, NOT_IMPORTED if is_installed else NOT_INSTALLED)


_watched: dict[str, Integration] = {}


def are_wanted() -> bool:
    return _settings.switch("GRAFT_INTEGRATIONS", default=True)


def install(device: str) -> None:
    for library, hooks in HOOKS.items():
        _watched[library] = Integration(library, hooks, device)
        _watched[library].watch()


def reports() -> list[Report]:
    """What has happened so far. All are off unless a device is active."""
    return [_watched[name].report() if name in _watched else Report(name, OFF) for name in HOOKS]


def survey() -> list[Report]:
    """Imports all that the integrations wait for, which takes seconds, and then reports."""
    for integration in _watched.values():
        try:
            for name in integration.hooks:
                package = name.partition(".")[0]
                if package in sys.modules or find_spec(package):
                    importlib.import_module(name)
        except Exception as error:
            integration.failure = integration.failure or f"its import raised {summary(error)}"
    return reports()
