"""Runs a task in each of several new processes, and brings back the results or first failure."""

import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

# How long the other ranks may still take to fail, once one has skipped the test.
SKIP_GRACE_SECONDS = 10


class RankError(RuntimeError):
    """A rank died, or this is the traceback of the exception that it raised."""


class Task(NamedTuple):
    run: Callable[[Path], bytes]  # Takes a folder that all share, and gives its result, pickled.
    variables: Mapping[str, str]  # Set from the start of its process.


class _Failure(NamedTuple):
    when: float
    text: str
    error: bytes | None
    is_skip: bool
    may_be_from_peer: bool  # Losing a peer raises RuntimeError.


def rank_variables(rank: int, count: int) -> dict[str, str]:
    """As torchrun sets them on one machine."""
    ranks = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    return ranks | dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))


def run_all(tasks: Sequence[Task], timeout: float, start_method: str = "spawn") -> list[Any]:
    """Whatever happens, no process is left running."""
    context: Any = multiprocessing.get_context(start_method)
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        ranks = []
        for rank, task in enumerate(tasks):
            # Through a file: a large argument would hold start() until the child has read it.
            (folder / f"{rank}.job").write_bytes(pickle.dumps(task.run))
            process = context.Process(target=_serve, args=(folder / f"{rank}.job",))
            with _inherited(task.variables):
                process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            ranks.append(process)
        _wait_for(ranks, folder, timeout)
        return [pickle.loads((folder / f"{r}.result").read_bytes()) for r in range(len(tasks))]


@contextlib.contextmanager
def _inherited(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for a child to inherit. It may load the plugin before any of our code runs."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _wait_for(ranks: list[Any], folder: Path, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    running = dict(enumerate(ranks))
    while running:
        # Not on the sentinels alone, which a rank's own children would keep open.
        wait([process.sentinel for process in running.values()], 0.1)
        ended = {rank: p.exitcode for rank, p in running.items() if p.exitcode is not None}
        for rank, status in ended.items():
            del running[rank]
            has_succeeded = status == 0 and (folder / f"{rank}.result").exists()
            if not has_succeeded and not (folder / f"{rank}.failure").exists():
                how = (
                    f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
                )
                raise RankError(f"rank {rank} ended {how}")
        if failures := [pickle.loads(path.read_bytes()) for path in folder.glob("*.failure")]:
            # The others' failures follow from the first: they have lost their peer.
            first, *later = sorted(failures, key=lambda failure: failure.when)
            own = [each for each in later if not (each.is_skip or each.may_be_from_peer)]
            if first.is_skip and own:
                _raise(own[0])
            grace = min(deadline, first.when + SKIP_GRACE_SECONDS)
            if not (first.is_skip and running and time.monotonic() < grace):
                _raise(first)
        elif running and time.monotonic() > deadline:
            raise TimeoutError(
                f"ranks {list(running)} did not finish in {timeout} s" + _stacks(running, folder)
            )


def _raise(failure: _Failure) -> None:
    error = None
    with contextlib.suppress(Exception):  # Not every exception survives pickling.
        error = pickle.loads(failure.error or b"")
    if not isinstance(error, BaseException):
        raise RankError(failure.text)
    raise error from RankError(failure.text)


def _stacks(running: dict[int, Any], folder: Path) -> str:
    paths = {rank: folder / f"{rank}.stack" for rank in running}
    for rank, process in running.items():
        if paths[rank].exists():
            os.kill(process.pid, signal.SIGUSR1)
    time.sleep(0.5)
    return "".join(f"\n\nRank {r}:\n{p.read_text()}" for r, p in paths.items() if p.exists())


def _serve(path: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with path.with_suffix(".stack").open("w") as stack:
        faulthandler.register(signal.SIGUSR1, stack)
        try:
            path.with_suffix(".result").write_bytes(_result_of(path))
        except BaseException as error:
            draft = path.with_suffix(".draft")
            draft.write_bytes(pickle.dumps(_failure_of(path.stem, error)))
            draft.rename(path.with_suffix(".failure"))


def _result_of(path: Path) -> bytes:
    try:
        return bytes(pickle.loads(path.read_bytes())(path.parent))
    except SystemExit as leaving:  # Raised in the parent, it would end the job without a word.
        if leaving.code:
            raise RankError(f"rank {path.stem} exited with {leaving.code!r}") from leaving
        return pickle.dumps(None)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _failure_of(rank: str, error: BaseException) -> _Failure:
    when, text, pickled = time.monotonic(), f"in rank {rank}:\n{traceback.format_exc()}", None
    # pytest's own outcomes cannot be pickled.
    if (pytest := sys.modules.get("pytest")) and isinstance(error, pytest.skip.Exception):
        error = unittest.SkipTest(error.msg)
    with contextlib.suppress(Exception):
        pickled = pickle.dumps(error)
    is_skip = isinstance(error, unittest.SkipTest)
    return _Failure(when, text, pickled, is_skip, isinstance(error, RuntimeError))
