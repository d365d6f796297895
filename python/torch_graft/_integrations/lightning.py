"""Lightning's Trainer and Fabric, as `lightning`, `pytorch_lightning` and `lightning_fabric`.

The device is registered as an accelerator, but Lightning's connectors take any accelerator that
they do not ship for the CPU, and its precision for CUDA's. Retired once they ask torch.accelerator
for the default, and take the device type of strategies, autocast and generators from the root
device.
"""

import os
import warnings
from importlib import import_module
from typing import Any, NamedTuple

import torch

from torch_graft._integrations.changes import Changes, require


class _Package(NamedTuple):
    """The Trainer's package or Fabric's. They are near copies, under different names."""

    name: str
    fabric: str  # The package of Fabric that goes with it.

    @property
    def is_fabric(self) -> bool:
        return self.name == self.fabric

    def module(self, path: str) -> Any:
        return import_module(f"{self.name}.{path}")

    def shared(self, path: str) -> Any:
        return import_module(f"{self.fabric}.{path}")

    def connector(self) -> Any:
        if self.is_fabric:
            return require(self.module("connector"), "_Connector")
        connectors = self.module("trainer.connectors.accelerator_connector")
        return require(connectors, "_AcceleratorConnector")

    def registry(self) -> Any:
        name = "ACCELERATOR_REGISTRY" if self.is_fabric else "AcceleratorRegistry"
        return require(self.module("accelerators"), name)


def extend_both(_: Any, changes: Changes) -> None:
    _extend(_Package("lightning.fabric", "lightning.fabric"), changes)
    _extend(_Package("lightning.pytorch", "lightning.fabric"), changes)


def extend_fabric(_: Any, changes: Changes) -> None:
    _extend(_Package("lightning_fabric", "lightning_fabric"), changes)


def extend_trainer(_: Any, changes: Changes) -> None:
    _extend(_Package("pytorch_lightning", "lightning_fabric"), changes)


def _extend(package: _Package, changes: Changes) -> None:
    if changes.device in package.registry():
        return
    _register_accelerator(package, changes)
    _choose_accelerator(package, changes)
    _choose_strategy(package, changes)
    _mix_precision(package, changes)
    _adapt_ddp(package, changes)
    _keep_generators(package, changes)
    if not package.is_fabric:
        _announce(package, changes)


def _register_accelerator(package: _Package, changes: Changes) -> None:
    device, registry = changes.device, package.registry()
    module: Any = torch.get_device_module(device)
    refusal = require(package.shared("utilities.exceptions"), "MisconfigurationException")
    is_interactive = require(package.shared("utilities.imports"), "_IS_INTERACTIVE")
    base: Any = require(package.module("accelerators"), "Accelerator")

    class GraftAccelerator(base):  # type: ignore[misc]
        @staticmethod
        def name() -> str:
            return device

        @staticmethod
        def is_available() -> bool:
            return bool(module.device_count())

        @staticmethod
        def auto_device_count() -> int:
            # A notebook can only fork, which a process that has used the device cannot.
            return _launched_processes() or (1 if is_interactive else int(module.device_count()))

        @staticmethod
        def parse_devices(devices: Any) -> list[int]:
            count = max(module.device_count(), _launched_processes())
            indices = _indices(devices, count)
            if not indices or len(set(indices) & set(range(count))) < len(indices):
                raise refusal(
                    f"devices={devices!r} does not suit {device}, which has {count}; give how "
                    "many to use, or a list of different indices"
                )
            return indices

        @staticmethod
        def get_parallel_devices(devices: list[int]) -> list[torch.device]:
            # A launcher's processes may share a device, or each see only its own.
            return [torch.device(device, index % module.device_count()) for index in devices]

        def setup_device(self, root: torch.device) -> None:
            module.set_device(root)

        def get_device_stats(self, root: Any) -> Any:
            return module.memory_stats(root)

        def teardown(self) -> None:
            module.empty_cache()

        def __reduce__(self) -> tuple[Any, ...]:
            return _accelerator_of, (package, device)

    GraftAccelerator()  # Raises if Lightning now asks for more.
    registry.register(device, GraftAccelerator, description=f"{device}, through Graft")
    changes.record(lambda: registry.pop(device))


def _accelerator_of(package: _Package, device: str) -> Any:
    """Finds the registered accelerator again in a process of `ddp_spawn`."""
    return package.registry().get(device)


def _launched_processes() -> int:
    """How many processes torchrun has launched on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 0)


def _indices(devices: Any, count: int) -> list[int]:
    """Lightning's forms for GPUs: 2, "2", -1, [0, 1] and "0,1". Empty for anything else."""
    try:
        if isinstance(devices, str):
            parts = [int(part) for part in devices.split(",") if part.strip()]
            devices = parts if "," in devices else int(devices)
        if isinstance(devices, int):
            return list(range(count if devices == -1 else devices))
        return list(devices) if all(type(index) is int for index in devices) else []
    except (TypeError, ValueError):
        return []


def _choose_accelerator(package: _Package, changes: Changes) -> None:
    device, connector = changes.device, package.connector()
    single = require(package.module("strategies"), "SingleDeviceStrategy")

    @changes.wrap(connector, "_choose_auto_accelerator")
    def choose_auto(original: Any) -> Any:
        is_cuda_redirected = torch.device("cuda").type == device
        return original() if is_cuda_redirected else device

    @changes.wrap(connector, "_choose_gpu_accelerator_backend")
    def choose_gpu(original: Any) -> Any:
        try:
            return original()
        except Exception:  # There is no other GPU. Fabric and the Trainer raise different types.
            return device

    @changes.wrap(connector, "_check_config_and_set_final_flags", "strategy", "accelerator")
    def check_flags(original: Any, self: Any, **flags: Any) -> None:
        strategy = flags["strategy"]
        is_on_cpu = isinstance(strategy, single) and strategy.root_device.type == "cpu"
        if is_on_cpu and flags["accelerator"] == "auto" and not strategy.accelerator:
            flags["accelerator"] = "cpu"
        original(self, **flags)


def _is_on(connector: Any, device: str) -> bool:
    """Whether the connector uses the device, even through a custom accelerator."""
    return any(torch.device(each).type == device for each in connector._parallel_devices)


def _choose_strategy(package: _Package, changes: Changes) -> None:
    device, connector = changes.device, package.connector()
    single = require(package.module("strategies"), "SingleDeviceStrategy")

    @changes.wrap(connector, "_choose_strategy")
    def choose(original: Any, self: Any) -> Any:
        strategy = original(self)
        if type(strategy) is single and _is_on(self, device):
            return single(device=self._parallel_devices[0])
        return strategy

    @changes.wrap(connector, "_check_strategy_and_fallback")
    def check(original: Any, self: Any) -> None:
        """Lightning allows FSDP only on CUDA, so pose as CUDA during its check."""
        accelerator = self._accelerator_flag
        self._accelerator_flag = "cuda" if _is_on(self, device) else accelerator
        try:
            original(self)
        finally:
            self._accelerator_flag = accelerator


def _mix_precision(package: _Package, changes: Changes) -> None:
    device, plugins = changes.device, package.module("plugins.precision")
    mixed, sharded = require(plugins, "MixedPrecision"), require(plugins, "FSDPPrecision")
    require(mixed, "__init__", "precision", "device")

    @changes.wrap(package.connector(), "_check_and_init_precision")
    def make_precision(original: Any, self: Any) -> Any:
        if not _is_on(self, device):
            return original(self)
        with warnings.catch_warnings():  # About a scaler that we then replace.
            warnings.filterwarnings("ignore", message=".*CUDA is not available")
            plugin = original(self)
        if any(plugin is given for given in vars(self).values()):
            return plugin
        if type(plugin) is mixed:
            return mixed(precision=plugin.precision, device=device)
        if type(plugin) is sharded and plugin.scaler is not None:
            plugin.scaler = type(plugin.scaler)(device=device)
        return plugin

    @changes.wrap(sharded, "forward_context")
    def forward_context(original: Any, self: Any) -> Any:
        dtype = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(self.precision)
        return torch.autocast(device, dtype) if dtype else original(self)


def _adapt_ddp(package: _Package, changes: Changes) -> None:
    device, module = changes.device, package.module("strategies.ddp")
    strategy = require(module, "DDPStrategy")

    @changes.wrap(strategy, "_" * package.is_fabric + "determine_ddp_device_ids")
    def device_ids(original: Any, self: Any) -> Any:
        """Given device ids, Lightning makes a CUDA stream. DDP does not need them."""
        return None if self.root_device.type == device else original(self)

    if package.is_fabric:
        return
    parameters = ("ddp_comm_state", "ddp_comm_hook", "ddp_comm_wrapper")
    register = require(module, "_register_ddp_comm_hook", "model", *parameters)

    @changes.wrap(strategy, "_register_ddp_hooks")
    def register_hooks(original: Any, self: Any) -> None:
        """Off CUDA, Lightning silently drops the user's communication hook."""
        if self.root_device.type == device:
            register(model=self.model, **{name: getattr(self, f"_{name}") for name in parameters})
        else:
            original(self)


def _keep_generators(package: _Package, changes: Changes) -> None:
    """For `isolate_rng`, which surrounds the sanity check, and for spawned processes."""
    module: Any = torch.get_device_module(changes.device)
    key = f"torch.{changes.device}"
    # Each has the two functions under names of its own.
    for path in ("utilities.seed", "strategies.launchers.multiprocessing"):
        user = package.module(path)

        @changes.wrap(user, "_collect_rng_states", "include_cuda")
        def collect(original: Any, include_cuda: bool = True) -> Any:
            states = original(include_cuda)
            return states | {key: module.get_rng_state_all()} if include_cuda else states

        @changes.wrap(user, "_set_rng_states")
        def restore(original: Any, states: Any) -> None:
            original(states)
            module.set_rng_state_all(states.get(key, ()))


def _announce(package: _Package, changes: Changes) -> None:
    """Logs the device in use. Lightning's own message says only that no GPU is used."""
    setup = package.module("trainer.setup")
    info = require(setup, "rank_zero_info")

    @changes.wrap(setup, "_log_device_info", "trainer")
    def log(original: Any, trainer: Any) -> None:
        original(trainer)
        is_used = any(each.type == changes.device for each in _devices_of(trainer.strategy))
        info(f"{changes.device} available: True, used: {is_used}")


def _devices_of(strategy: Any) -> list[torch.device]:
    return list(getattr(strategy, "parallel_devices", None) or [strategy.root_device])
