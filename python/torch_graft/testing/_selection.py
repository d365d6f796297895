"""The device that this process tests. Importing this does not import torch."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from typing import TYPE_CHECKING

import torch_graft
from torch_graft import _settings
from torch_graft._errors import GraftError

if TYPE_CHECKING:
    import torch

    from torch_graft._conformance.description import Description


@dataclasses.dataclass(frozen=True)
class Selection:
    description: Description
    devices: tuple[torch.device, ...]  # All of the type, with the chosen one first.
    source: str  # What `load` needs to find the device in another process.
    is_redirected: bool

    @property
    def name(self) -> str:
        return self.description.device

    def answers_to(self, device_type: str) -> bool:
        return device_type == self.name or (self.is_redirected and device_type == "cuda")

    def no_backend(self, kind: str) -> str:
        return f"the description of {self.name} names no {kind} backend"


_current: Selection | None = None
_undo = contextlib.ExitStack()


def current() -> Selection:
    if not _current:
        raise GraftError("no device is selected; run pytest with -p torch_graft.testing")
    return _current


def select(
    device: str | None, description: str | os.PathLike[str] | None, redirect: bool
) -> Selection:
    """Load and describe a device, and make PyTorch's test templates use it."""
    global _current
    chosen, source = load(device)
    if redirect and device is None:
        require_accelerator()

    from torch_graft._conformance.description import describe
    from torch_graft.testing import _redirect, _templates

    described = describe(chosen, description)
    _current = Selection(described, _all_devices(chosen), source, redirect)
    make_current(chosen)
    _templates.install()
    if redirect:
        _undo.enter_context(
            _redirect.redirect_to(chosen.type, source, described.collective_backend)
        )
    return _current


def deselect() -> None:
    global _current
    _current = None
    _undo.close()


def is_selected() -> bool:
    return _current is not None


def require_accelerator() -> None:
    import torch

    if not torch.accelerator.is_available():
        raise GraftError("there is no accelerator to stand in for CUDA; name a device")


def load(device: str | None) -> tuple[torch.device, str]:
    """The device that a name, a name with an index or a plugin's path means, and its source."""
    name, index = device, None
    if device and (match := re.fullmatch(r"(.+):(\d+)", device)):
        name, index = match[1], int(match[2])
    name = load_type(name) if name else _default_type()

    import torch

    from torch_graft._startup import activation

    try:
        chosen = torch.empty(0, device=name if index is None else f"{name}:{index}").device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise GraftError(f"cannot use {device or name}: {str(error).splitlines()[0]}") from None
    plugin = activation.active
    return chosen, str(plugin.path.resolve()) if plugin and plugin.name == name else name


def load_type(name: str) -> str:
    try:
        return torch_graft.use(name)
    except GraftError as not_a_plugin:
        import torch

        try:
            torch.device(name)
        except RuntimeError:
            raise not_a_plugin from None
        return name


def _default_type() -> str:
    import torch

    from torch_graft._startup import activation

    if not activation.active and (wanted := _settings.text("GRAFT_DEVICE")):
        return torch_graft.use(wanted)  # Autoloading only warns, and the CPU would be tested.
    if not torch.accelerator.is_available():
        return "cpu"
    return str(torch.accelerator.current_accelerator())


def is_accelerator(name: str) -> bool:
    import torch

    return str(torch.accelerator.current_accelerator(check_available=True)) == name


def make_current(device: torch.device) -> None:
    import torch

    if is_accelerator(device.type):
        torch.accelerator.set_device_index(device.index)


def _all_devices(chosen: torch.device) -> tuple[torch.device, ...]:
    import torch

    count = torch.accelerator.device_count() if is_accelerator(chosen.type) else 0
    return chosen, *(torch.device(chosen.type, i) for i in range(count) if i != chosen.index)
