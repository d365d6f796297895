"""Plugins that are registered and configured while the program runs.

Importing this loads neither PyTorch nor any library. See docs/user/registering.md.
"""

import os
import sys
from collections.abc import Mapping, Sequence

from torch_graft import _settings
from torch_graft._errors import GraftError
from torch_graft._startup import discovery

__all__ = ["DevicePlugin", "default", "register_plugin", "use_dynamic_plugins"]

_is_dynamic = False


class DevicePlugin:
    """Says where a library is, Graft's or PJRT's, and prepares a process for it."""

    def library_path(self) -> "str | os.PathLike[str]":
        raise NotImplementedError(f"{type(self).__name__} has to define library_path")

    def configure_single_process(self) -> None:
        """Runs before the library is loaded, in a process that is not one of several ranks."""

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Runs before the library is loaded, in each process of `spawn` or `torchrun`."""

    def physical_chip_count(self) -> int:
        """How many processes `spawn` starts."""
        return 1

    def host_index(self) -> int:
        """Which of the job's machines this is."""
        return int(os.environ.get("GROUP_RANK", "0"))

    def client_create_options(self) -> Mapping[str, bool | int | float | str | Sequence[int]]:
        """Asked after the configure hook. GRAFT_OPTIONS overrides them."""
        return {}

    def requires_xla_coordinator(self) -> bool:
        """Whether the library gets torch.distributed's key-value store."""
        return False


def register_plugin(name: str, plugin: DevicePlugin) -> None:
    """Make `name` selectable, in any case of letters. If it is selected already, activate it."""
    if not isinstance(plugin, DevicePlugin):
        raise TypeError(f"expected an instance of DevicePlugin, but got {plugin!r}")
    if not isinstance(name, str) or not name.strip() or discovery.is_path(name):
        raise GraftError(f"{name!r} cannot be the name of a plugin")
    name = name.strip().lower()
    loaded = sys.modules.get("torch_graft._startup.activation")
    if loaded and loaded.active and loaded.active.starter:
        loaded.active.starter.check_replaceable(name, plugin)
    discovery.registered[name] = plugin
    if name == _wanted().lower() and (_is_dynamic or "torch" in sys.modules):
        _activate(name)


def use_dynamic_plugins() -> None:
    """Let PJRT_DEVICE select a plugin if GRAFT_DEVICE does not, now or when it is registered."""
    global _is_dynamic
    _is_dynamic = True
    if (wanted := _wanted()) and discovery.is_known(wanted):
        _activate(wanted)


def default() -> DevicePlugin:
    """The selected plugin. Raises GraftError if there is none."""
    import torch  # noqa: F401

    from torch_graft._startup import activation, starting

    if not activation.active:
        if not _wanted():
            raise GraftError(
                "no plugin is selected; set GRAFT_DEVICE, or PJRT_DEVICE with use_dynamic_plugins"
            )
        _activate(_wanted())
    assert activation.active
    return starting.settings_of(activation.active)


def _wanted() -> str:
    from torch_graft._startup import pjrt

    return _settings.text("GRAFT_DEVICE") or (pjrt.selection() if _is_dynamic else "")


def _activate(wanted: str) -> None:
    from torch_graft._startup.activation import activate_by_hand

    activate_by_hand(wanted)
