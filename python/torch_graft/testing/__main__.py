"""Runs a script that was written for CUDA on another device."""

import argparse
import atexit
from pathlib import Path

from torch_graft._errors import GraftError
from torch_graft._tools import script
from torch_graft.testing import _selection


def main() -> None:
    parser = argparse.ArgumentParser("python -m torch_graft.testing", description=__doc__)
    parser.add_argument("--device", help="a device or a plugin's path; by default, the accelerator")
    parser.add_argument("--description", type=Path, help="the device's description, in TOML")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.script.is_file():
        parser.error(f"there is no file {options.script}")
    atexit.register(_selection.deselect)  # After the script's own threads and handlers.
    try:
        _selection.select(options.device, options.description, redirect=True)
    except GraftError as error:
        parser.error(str(error))
    script.run(options.script, options.arguments)


if __name__ == "__main__":
    main()
