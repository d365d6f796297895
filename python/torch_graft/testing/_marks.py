"""The decorators. Each is a pytest mark that holds a question about the selected device."""

from collections.abc import Callable, Collection, Iterable

import pytest
import torch

from torch_graft._conformance.description import CAPABILITIES, DTYPES, Description, dtype_name
from torch_graft._errors import nearest
from torch_graft.testing._selection import Selection


def skip_if(
    condition: bool | Callable[[Description], bool], *, reason: str, on: str | Iterable[str] = ()
) -> pytest.MarkDecorator:
    """Skip if the condition holds, on these device types or else on any."""
    device_types = _device_types([on] if isinstance(on, str) else on)

    def why(selection: Selection) -> str | None:
        if device_types and not any(map(selection.answers_to, device_types)):
            return None
        holds = condition(selection.description) if callable(condition) else condition
        return reason if holds else None

    return _skip(why)


def only_on(device_type: str, *others: str) -> pytest.MarkDecorator:
    device_types = _device_types([device_type, *others])
    reason = f"only on {', '.join(device_types)}"
    return _skip(lambda selection: None if any(map(selection.answers_to, device_types)) else reason)


def requires(need: str | torch.dtype, *others: str | torch.dtype) -> pytest.MarkDecorator:
    """Skip unless the device has each of these capabilities and dtypes."""
    names = [_known("capability or dtype", n, [*CAPABILITIES, *DTYPES]) for n in (need, *others)]

    def why(selection: Selection) -> str | None:
        description = selection.description
        offered = {*description.capabilities, *map(dtype_name, description.dtypes)}
        missing = [name for name in names if name not in offered]
        return f"{selection.name} lacks {', '.join(missing)}" if missing else None

    return _skip(why)


def requires_devices(count: int) -> pytest.MarkDecorator:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"{count!r} is not a number of devices")

    def why(selection: Selection) -> str | None:
        found = len(selection.devices)
        return f"needs {count} devices, and {selection.name} has {found}" if found < count else None

    return _skip(why)


def dtypes(
    *general: str | torch.dtype, **by_device_type: Iterable[str | torch.dtype]
) -> pytest.MarkDecorator:
    """Parametrize `dtype`. With no general list, it takes each dtype that the device declares."""

    def parse(given: Iterable[str | torch.dtype]) -> list[torch.dtype]:
        given = [given] if isinstance(given, str | torch.dtype) else given
        return [DTYPES[_known("dtype", dtype, DTYPES)] for dtype in given]

    default = parse(general)
    special = {device_type: parse(given) for device_type, given in by_device_type.items()}

    def choose(selection: Selection) -> list[torch.dtype]:
        for device_type in (selection.name, "cuda"):
            if device_type in special and selection.answers_to(device_type):
                return special[device_type]
        return default or [d for d in DTYPES.values() if d in selection.description.dtypes]

    return pytest.mark.graft_dtypes.with_args(choose)


def _skip(why: Callable[[Selection], str | None]) -> pytest.MarkDecorator:
    return pytest.mark.graft_skip.with_args(why)


def _known(kind: str, given: str | torch.dtype, valid: Collection[str]) -> str:
    name = dtype_name(given) if isinstance(given, torch.dtype) else given
    if not isinstance(name, str):
        raise TypeError(f"{given!r} is not a {kind}")
    if name not in valid:
        alias = getattr(torch, name, None)  # By its letters alone, "half" is nearest to nothing.
        hint = dtype_name(alias) if isinstance(alias, torch.dtype) else name
        raise ValueError(f"unknown {kind} {name!r}; the nearest is {nearest(hint, valid)!r}")
    return name


def _device_types(given: Iterable[str]) -> list[str]:
    """Any name may be a device that is not installed here, so only the form can be checked."""
    names = list(given)
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"{name!r} is not a device type, such as 'cuda' or 'sim'")
    return names
