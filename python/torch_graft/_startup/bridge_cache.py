"""Bounds the bridges in the cache folder. A process holds a shared lock on the one that it uses."""

import contextlib
import fcntl
import os
import re
import shutil
from collections import defaultdict
from pathlib import Path

MAX_BRIDGES = 8

# A bridge, the lock and the log of its build, and the folder of a build that was killed.
_PART = re.compile(r"(bridge-torch.*-[0-9a-f]{16})\.(so|lock|log|build-\w+)")

_held: dict[Path, int] = {}


def hold(bridge: Path) -> None:
    """Mark it as just used, and keep it from removal until this process ends."""
    # The folder may be another user's, or on a file system with no locks.
    with contextlib.suppress(OSError):
        earlier, _held[bridge] = _held.get(bridge), os.open(bridge, os.O_RDONLY | os.O_NONBLOCK)
        try:
            fcntl.flock(_held[bridge], fcntl.LOCK_SH)
        finally:
            if earlier is not None:
                os.close(earlier)
    with contextlib.suppress(OSError):
        os.utime(bridge)


def trim(folder: Path) -> None:
    """Remove all but the most recently used bridges, unless they are in use or being built."""
    parts: dict[str, list[Path]] = defaultdict(list)
    last_use: dict[str, float] = defaultdict(float)
    for path in folder.glob("bridge-torch*"):
        if match := _PART.fullmatch(path.name):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                last_use[match[1]] = max(last_use[match[1]], path.lstat().st_mtime)
                parts[match[1]].append(path)
    for name in sorted(parts, key=last_use.__getitem__)[:-MAX_BRIDGES]:
        with contextlib.suppress(OSError):
            _remove_if_idle(parts[name])


def _remove_if_idle(parts: list[Path]) -> None:
    with contextlib.ExitStack() as locks:
        for path in parts:
            if path.suffix in (".so", ".lock"):
                # NFS gives an exclusive lock only on a file that is open for writing.
                fcntl.flock(locks.enter_context(path.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in parts:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
