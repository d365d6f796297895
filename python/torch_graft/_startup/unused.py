"""Warns if a program ends without having used the selected device, which is seldom intended.

A process whose children did the work needs no warning. So each process keeps a ledger, a file in
memory, to which its children add themselves as they start. A multiprocessing worker that ends
without running an op removes its entry. Any other child gives its own warning.
"""

import atexit
import contextlib
import multiprocessing.util
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from torch_graft import _runtime
from torch_graft._errors import printable, tell

if TYPE_CHECKING:
    from torch_graft._startup.activation import Plugin

LEDGER_VARIABLE = "GRAFT_LEDGER"  # Its name and its path.
STARTED, ENDED_IDLE = b"+", b"-"

# Cleared by the graft command, which runs no program of the user's.
is_wanted = True


class _Watch:
    def __init__(self, plugin: "Plugin", is_redirected: bool) -> None:
        self.plugin, self.is_redirected = plugin, is_redirected
        self.ledger = self.parents_ledger = ""
        self.is_fork = False

    def begin(self, is_fork: bool = False) -> None:
        self.is_fork = is_fork
        self.parents_ledger = self.ledger if is_fork else os.environ.get(LEDGER_VARIABLE, "")
        _enter(self.parents_ledger, STARTED)
        name = f"graft-{os.urandom(8).hex()}"
        self.ledger = ""
        with contextlib.suppress(OSError):
            self.ledger = f"{name} /proc/{os.getpid()}/fd/{_runtime.create_memory_file(name)}"
            os.environ[LEDGER_VARIABLE] = self.ledger

    def end_with_worker(self) -> None:
        """A forked worker runs no atexit handler."""
        multiprocessing.util.Finalize(None, self.end, exitpriority=0)

    def end(self) -> None:
        ledger, self.ledger = self.ledger, ""
        if not _are_all_idle(ledger) or self._has_run_ops():
            return
        if self.is_fork or multiprocessing.parent_process():
            _enter(self.parents_ledger, ENDED_IDLE)
        elif os.environ.get("LOCAL_RANK", "0") == "0" and not _is_exploring():
            self._speak()

    def _has_run_ops(self) -> bool:
        """The counts of routes may have been reset, and views and allocations have no route."""
        import torch

        backend = self.plugin.backend
        if not backend.is_probed():
            return False
        opened = filter(backend.is_open, range(backend.device_count()))
        try:
            return bool(backend.routes()) or any(map(torch.accelerator.max_memory_reserved, opened))
        except RuntimeError:
            return True

    def _speak(self) -> None:
        name = self.plugin.name
        cure = f"move the model and the data to '{name}'"
        if not self.is_redirected:
            cure = f"if the program says 'cuda', start it with `graft run`; otherwise {cure}"
        message = f"{name} was selected, but ran no op; {cure} (GRAFT_WARN_UNUSED=0 hides this)"
        error = getattr(sys, "last_value", None)
        if error is None:  # Python tells no handler what the status is going to be.
            _runtime.print_on_success(os.fsencode(f"graft: {printable(message)}\n"))
        elif not self.is_redirected and re.search("CUDA|NVIDIA", str(error)):
            tell(message)


def watch(plugin: "Plugin", is_redirected: bool) -> None:
    watcher = _Watch(plugin, is_redirected)
    watcher.begin()
    os.register_at_fork(after_in_child=lambda: watcher.begin(is_fork=True))
    multiprocessing.util.register_after_fork(watcher, _Watch.end_with_worker)
    atexit.register(watcher.end)


def _is_exploring() -> bool:
    return hasattr(sys, "ps1") or not {"-h", "--help", "--version"}.isdisjoint(sys.argv[1:])


def _path_of(ledger: str) -> Path:
    """Raises if its process has ended, even if another now has that number."""
    name, _, path = ledger.partition(" ")
    if str(Path(path).readlink()) != f"/memfd:{name} (deleted)":
        raise FileNotFoundError(path)
    return Path(path)


def _enter(ledger: str, mark: bytes) -> None:
    with contextlib.suppress(OSError), _path_of(ledger).open("ab") as file:
        file.write(mark)


def _are_all_idle(ledger: str) -> bool:
    try:
        marks = _path_of(ledger).read_bytes()
    except OSError:
        return False
    return marks.count(STARTED) == marks.count(ENDED_IDLE)
