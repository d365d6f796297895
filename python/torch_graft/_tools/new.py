"""`graft new`: a vendor's project, from the templates, in which the device is called acme."""

import re
import shutil
import tempfile
from pathlib import Path

from torch_graft._errors import GraftError
from torch_graft._paths import BUILT_FOLDER, PYTHON_FOLDER
from torch_graft._startup import activation, discovery

TEMPLATES = PYTHON_FOLDER / "templates"
STAND_IN = "acme"


def write_project(folder: Path, language: str) -> None:
    """The device is named after the folder, which appears whole or not at all."""
    name = folder.name
    _check_name(name)
    if folder.is_symlink() or folder.exists():
        raise GraftError(f"{folder} exists already; choose another name, or remove it")
    try:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, name)
            for template, place in _files(language).items():
                target = draft / place.replace(STAND_IN, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                text = template.read_text(encoding="utf-8")
                target.write_text(text.replace(STAND_IN, name), encoding="utf-8")
            if language == "c":
                shutil.copytree(BUILT_FOLDER / "include", draft / "include")
                (draft / "include/graft/sim.h").unlink()
            draft.rename(folder)
    except OSError as error:
        raise GraftError(f"cannot write {folder} ({error.strerror})") from error


def _check_name(name: str) -> None:
    if not re.fullmatch("[a-z]([a-z_]{0,29}[a-z])?", name):
        raise GraftError(
            f"{name!r} cannot name a device; use 1 to 31 lower-case letters, with underscores "
            "only between them (PyTorch allows no digit)"
        )
    if any(name == each.name for each in discovery.bundled()) or activation.is_reserved(name):
        raise GraftError(
            f"the name '{name}' is reserved, as PyTorch, Python or Graft already gives it a "
            "meaning; choose another"
        )


def _files(language: str) -> dict[Path, str]:
    places = {
        path: str(path.relative_to(root))
        for root in (TEMPLATES / "common", TEMPLATES / language)
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    return places | {TEMPLATES / "common/description.toml": "src/acme_graft/device.toml"}
