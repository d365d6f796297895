"""`graft run`: starts a program that was written for CUDA, with a device in its place.

The choice travels in variables, so it reaches every process that the program starts. This process
becomes the program and imports nothing for it, so signals, tracebacks and the status are its own.
"""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from torch_graft._errors import GraftError
from torch_graft._startup import discovery


def run(device: str, words: list[str], is_module: bool) -> NoReturn:
    command = _command(words, is_module)
    candidate = discovery.find(device)
    if candidate.name is None:  # A child may start in another folder.
        if not candidate.path().is_file():
            raise GraftError(f"there is no plugin {candidate.path()}")
        device = ":".join(filter(None, (str(candidate.path()), candidate.attribute)))
    os.environ.update(
        GRAFT_DEVICE=device, GRAFT_REDIRECT_CUDA="1", TORCH_DEVICE_BACKEND_AUTOLOAD="1"
    )
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execv(command[0], command)
    except OSError as error:
        raise GraftError(f"cannot run {words[0]} ({error.strerror})") from None


def _command(words: list[str], is_module: bool) -> list[str]:
    if not words:
        raise GraftError("name a script, a command such as torchrun, or a module after -m")
    if is_module:
        return [sys.executable, "-m", *words]
    first = Path(words[0])
    if first.suffix != ".py":
        # This Python's own commands come first, since its environment need not be activated.
        folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
        here = first.absolute() if first.is_file() else first
        if found := shutil.which(here, path=os.pathsep.join(folders)):
            return [str(found), *words[1:]]
    if not first.exists():
        raise GraftError(f"there is no script or command {first}")
    if first.suffix == ".sh":
        return [shutil.which("bash") or "/bin/sh", *words]
    return [sys.executable, *words]
