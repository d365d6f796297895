"""Tuning files: the tilings that `graft tune` has measured, by device and by product."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from torch_graft import _runtime, _settings
from torch_graft._errors import GraftError

FORMAT = 1
SUFFIX = ".tuning.json"
MAX_FIELD = 2**20
MAX_FILE_BYTES = 2**24


class Tiling(NamedTuple):
    """As graft_tiling. 0 leaves a field to the heuristics."""

    vector_factor: int = 0
    rows: int = 0
    columns: int = 0
    depth: int = 0


Table = dict[str, dict[str, Tiling]]


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict) or any("\0" in key or not key.isprintable() for key in value):
        raise ValueError(f"{what} is not an object with printable keys")
    return value


def _tiling(product: str, given: Any) -> Tiling:
    for name, value in _object(given, f"the tiling of {product}").items():
        if name not in Tiling._fields:
            raise ValueError(f"{name!r} is not known; use {', '.join(Tiling._fields)}")
        most = 2 if name == "vector_factor" else MAX_FIELD
        if type(value) is not int or not 0 <= value <= most:
            raise ValueError(f"{name} of {product} is not a whole number from 0 to {most}")
    return Tiling(**given)


def read(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        whole = _object(json.loads(path.read_bytes()), "it")
        if (found := whole.get("format")) != FORMAT:
            raise ValueError(f"its format is {found!r}, and this Graft reads {FORMAT}")
        return {
            device: {key: _tiling(key, each) for key, each in _object(products, device).items()}
            for device, products in _object(whole.get("devices"), "'devices'").items()
        }
    except OSError as error:
        raise GraftError(f"cannot read the tuning file {path} ({error.strerror})") from None
    except (ValueError, RecursionError) as error:
        raise GraftError(f"cannot use the tuning file {path}: {error}") from None


def write(path: Path, table: Table) -> None:
    """Replaces the file whole or not at all."""
    devices = {
        device: {
            key: {name: value for name, value in tiling._asdict().items() if value}
            for key, tiling in products.items()
        }
        for device, products in table.items()
    }
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        text = json.dumps({"format": FORMAT, "devices": devices}, indent=2, sort_keys=True)
        draft.write_text(text + "\n")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise GraftError(f"cannot write the tuning file {path} ({error.strerror})") from None


def load(plugin: Path) -> None:
    """The vendor's file beside the plugin, and then the user's, whose tilings take precedence."""
    shipped = plugin.with_name(plugin.stem + SUFFIX)
    paths = [shipped] if shipped.is_file() else []
    if named := _settings.text("GRAFT_TUNING"):
        paths.append(Path(named).expanduser())
    for path in paths:
        for device, products in read(path).items():
            for key, tiling in products.items():
                _runtime.set_tiling(device, key, tiling)
