"""Runs a function in several processes that form a process group."""

import contextlib
import datetime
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
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torch_graft.testing import _selection

_Result = TypeVar("_Result")


class RankError(RuntimeError):
    """A rank died, or this is the traceback of the exception that it raised."""


class _Job(NamedTuple):
    folder: Path
    rank: int
    world_size: int
    device: str
    backend: str
    timeout: float
    call: bytes  # Unpickled only once the device is there, as it may hold tensors.


class _Failure(NamedTuple):
    when: float
    text: str
    error: bytes | None


def run_ranks(
    function: Callable[..., _Result], *args: Any, world_size: int = 2, timeout: float = 120
) -> list[_Result]:
    """Call function(device, *args) in each rank of a new process group, and return the results.

    The first exception of any rank is raised here, and TimeoutError after `timeout` seconds; either
    way, no rank is left running. Skips the test if the backend or the devices are lacking.
    """
    if world_size < 1:
        raise ValueError(f"world_size is {world_size}, but must be at least 1")
    call = pickle.dumps((function, args))
    selection = _selection.current()
    backend = selection.description.collective_backend
    if not backend:
        raise unittest.SkipTest(selection.no_backend("collective"))
    if selection.devices[0].index is None:
        devices = [selection.source] * world_size
    else:
        devices = [f"{selection.source}:{d.index}" for d in selection.devices[:world_size]]
    if len(devices) < world_size:
        found = len(devices)
        raise unittest.SkipTest(f"needs {world_size} devices, and {selection.name} has {found}")

    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        ranks = []
        for rank, device in enumerate(devices):
            # Through a file: a large argument would hold start() until the child has read it.
            job = _Job(folder, rank, world_size, device, backend, timeout, call)
            (folder / f"{rank}.job").write_bytes(pickle.dumps(job))
            process = context.Process(target=_serve, args=(folder / f"{rank}.job",))
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            ranks.append(process)
        _wait_for(ranks, folder, timeout)
        return [pickle.loads((folder / f"{r}.result").read_bytes()) for r in range(world_size)]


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
            _raise(min(failures, key=lambda failure: failure.when))
        if running and time.monotonic() > deadline:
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
    job: _Job = pickle.loads(path.read_bytes())
    with path.with_suffix(".stack").open("w") as stack:
        faulthandler.register(signal.SIGUSR1, stack)
        try:
            path.with_suffix(".result").write_bytes(_run(job))
        except BaseException as error:
            text = f"in rank {job.rank}:\n{traceback.format_exc()}"
            draft = path.with_suffix(".draft")
            draft.write_bytes(pickle.dumps(_Failure(time.monotonic(), text, _pickled(error))))
            draft.rename(path.with_suffix(".failure"))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _pickled(error: BaseException) -> bytes | None:
    # pytest's own outcomes cannot be pickled.
    if (pytest := sys.modules.get("pytest")) and isinstance(error, pytest.skip.Exception):
        error = unittest.SkipTest(error.msg)
    try:
        return pickle.dumps(error)
    except Exception:
        return None


def _run(job: _Job) -> bytes:
    rank, size = str(job.rank), str(job.world_size)
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
    device, _ = _selection.load(job.device)
    _selection.make_current(device)

    import torch.distributed as dist

    function, args = pickle.loads(job.call)
    dist.init_process_group(
        job.backend,
        store=dist.FileStore(str(job.folder / "store"), job.world_size),
        rank=job.rank,
        world_size=job.world_size,
        # Longer than the parent's, whose report shows where every rank is.
        timeout=datetime.timedelta(seconds=job.timeout + 60),
    )
    result = pickle.dumps(function(device, *args))
    _leave_together(job)
    if dist.is_initialized():
        dist.destroy_process_group()
    return result


def _leave_together(job: _Job) -> None:
    """A rank that left early could cut off a peer that is still connecting or receiving."""
    (job.folder / f"{job.rank}.done").touch()
    while len(list(job.folder.glob("*.done"))) < job.world_size:
        time.sleep(0.01)
