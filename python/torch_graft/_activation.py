"""Makes a plugin PyTorch's device. The slot is filled for good, so all checks come first."""

import keyword
import os
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from torch_graft import _autoload, _bridge, _discovery, _runtime
from torch_graft._errors import GraftError, tell

UNNAMED_SLOT = "privateuseone"

# torch.load tells these devices by the start of a storage's location.
RESERVED_PREFIXES = ("cpu", "cuda", "hpu", "meta", "mps", "mtia", "xpu")


class Plugin(NamedTuple):
    name: str
    path: Path
    backend: _runtime.Backend


active: Plugin | None = None
_lock = threading.RLock()


def load(candidate: _discovery.Candidate, options: str | None = None) -> Plugin:
    """Load, check and probe a plugin. Changes nothing in PyTorch."""
    path = candidate.path()
    if active and active.path.resolve() == path.resolve():
        return active
    if options is None:
        options = os.environ.get("GRAFT_OPTIONS", "")
    try:
        backend = _runtime.Backend(os.fsencode(path), os.fsencode(options))
    except RuntimeError as error:
        raise GraftError(str(error)) from None
    name = backend.name()
    if candidate.name not in (None, name):
        raise GraftError(
            f"{candidate.origin} offers {path} as '{candidate.name}', but it calls itself "
            f"'{name}'; give the entry point and the plugin the same name"
        )
    if not (active and active.name == name) and _is_reserved(name):
        raise GraftError(
            f"cannot use {path}: the name '{name}' is reserved, as PyTorch or Python already "
            "gives it a meaning; rename the plugin"
        )
    return Plugin(name, path, backend)


def _is_reserved(name: str) -> bool:
    import torch

    if name == _slot_name() != UNNAMED_SLOT:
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


def _slot_name() -> str:
    import torch

    return torch._C._get_privateuse1_backend_name()


def require_hardware(plugin: Plugin) -> None:
    if not plugin.backend.device_count():
        raise GraftError(f"{plugin.name} found no device; check the hardware and its driver")


def is_other_accelerator_present() -> bool:
    import torch

    # Unlike is_available, counting CUDA's devices leaves the process safe to fork.
    return (
        _slot_name() != UNNAMED_SLOT
        or torch.cuda.device_count() > 0
        or (torch.xpu._is_compiled() and torch.xpu.device_count() > 0)
        or torch.backends.mps.is_available()
        or torch.mtia.is_available()
    )


def activate(plugin: Plugin) -> None:
    global active
    with _lock:
        if active and active.path.resolve() == plugin.path.resolve():
            return
        if _slot_name() != UNNAMED_SLOT:
            raise GraftError(
                f"PyTorch has one slot for such a device, and '{_slot_name()}' has taken it; "
                f"to use {plugin.name}, start a process that does not load '{_slot_name()}' "
                "(TORCH_DEVICE_BACKEND_AUTOLOAD=0 loads none, and torch_graft.use then chooses)"
            )
        policy = os.environ.get("GRAFT_FALLBACK", "").strip().lower() or "allow"
        try:
            plugin.backend.set_fallback_policy(policy)
        except RuntimeError as error:
            raise GraftError(f"in GRAFT_FALLBACK: {error}") from None
        plugin.backend.check_streams(_is_switched_on("GRAFT_CHECK_STREAMS"))
        bridge = _bridge.ensure()
        try:
            plugin.backend.install(os.fsencode(bridge))
        except RuntimeError as error:
            raise GraftError(f"cannot use {plugin.name}: {error}") from None
        active = plugin
        _register_in_python(plugin)


def _is_switched_on(variable: str) -> bool:
    value = os.environ.get(variable, "").strip()
    if value not in ("", "0", "1"):
        raise GraftError(f"in {variable}: {value!r} is not a switch; use 1 or 0")
    return value == "1"


def _register_in_python(plugin: Plugin) -> None:
    import torch

    from torch_graft import _device, _patches

    torch.utils.rename_privateuse1_backend(plugin.name)
    torch._register_device_module(plugin.name, _device)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    torch.get_device_module.cache_clear()
    _patches.apply(plugin.name, str(plugin.path))
    # Hugging Face's downloadable kernels are on by default, and make model.train() raise on any
    # device that is not on their list.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    for op, refusal in plugin.backend.kernel_rows():
        if refusal:
            tell(f"{plugin.name}'s kernel for {op} is refused: {refusal}")


def activate_by_hand(name_or_path: str | os.PathLike[str]) -> str:
    if "torch" not in sys.modules:
        _autoload.is_enabled = False
    import torch  # noqa: F401

    plugin = load(_discovery.find(name_or_path))
    require_hardware(plugin)
    activate(plugin)
    return plugin.name
