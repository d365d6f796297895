"""Runs a user's script in this process, as `python` would."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path


def run(script: Path, arguments: Sequence[str]) -> None:
    """What the script raises passes through, SystemExit included."""
    sys.argv[:] = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    runpy.run_path(str(script), run_name="__main__")
