"""Add-ons: libraries that bring no device, only kernels or collectives for another's."""

import functools
import itertools
import os
from pathlib import Path

from torch_graft import _ops, _torch
from torch_graft._errors import GraftError, tell
from torch_graft._rules.handle import Handle
from torch_graft._startup import activation

_owners = itertools.count(1)


def load_addon(path: str | os.PathLike[str]) -> Handle:
    """Give the active device what a library that exports `graft_addon_entry` has for it.

    Raises GraftError, and changes nothing, if it cannot be loaded or nothing of it could run.
    Removing the handle takes that away; the library stays loaded.
    """
    library = Path(path).expanduser().absolute()
    if not activation.active:
        raise GraftError(
            f"cannot load {library}: no device is active; set GRAFT_DEVICE or call torch_graft.use"
        )
    backend, owner = activation.active.backend, next(_owners)
    try:
        has_collectives = backend.load_addon(os.fsencode(library), owner)
    except RuntimeError as error:
        raise GraftError(str(error)) from None

    ops, faults = [], []
    for schema, _, _, _, entry_owner, refusal in backend.describe_entries():
        if entry_owner == owner:
            name = schema.partition("(")[0].strip()
            if reason := refusal or _mismatch(schema):
                faults.append(f"its kernel for {name} is refused: {reason}")
            else:
                ops.append(name)
    handle = Handle(dict.fromkeys(ops), functools.partial(backend.remove_addon, owner))
    if not ops and not has_collectives:
        handle.remove()
        raise GraftError(f"cannot use {library}: {'; '.join(faults) or 'it adds no kernel'}")
    for fault in faults:
        tell(f"{library}: {fault}")
    return handle


def _mismatch(schema: str) -> str | None:
    try:
        return _ops.mismatch(_torch.parse_schema(schema))
    except RuntimeError as error:
        return f"PyTorch cannot read its schema: {str(error).strip()}"
