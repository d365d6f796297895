"""Runs a user's script in this process, as `python` would."""

import os
import runpy
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path

import torch_graft
from torch_graft import _settings
from torch_graft._errors import GraftError
from torch_graft._startup import activation


def prepare(script: Path, device: str | None) -> None:
    """Starts the device that is named, if one is. Otherwise the script chooses."""
    if not script.is_file():
        raise GraftError(f"there is no script {script}")
    if device := device or _settings.text("GRAFT_DEVICE"):
        os.environ["GRAFT_DEVICE"] = device
        torch_graft.use(device)


def active_plugin() -> activation.Plugin:
    if not activation.active:
        raise GraftError("no Graft device was active; give --device, or set GRAFT_DEVICE")
    return activation.active


def run(script: Path, arguments: Sequence[str]) -> None:
    """What the script raises passes through, SystemExit included."""
    sys.argv[:] = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    runpy.run_path(str(script), run_name="__main__")


def exit_status_of(script: Path, arguments: list[str]) -> int:
    try:
        run(script, arguments)
        status = 0
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if not isinstance(leaving.code, int | None):
            print(leaving.code, file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    threading._shutdown()  # type: ignore[attr-defined]  # Waits for its threads and pools.
    return status
