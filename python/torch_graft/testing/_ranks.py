"""Runs a function in several processes that form a process group."""

import datetime
import functools
import os
import pickle
import sys
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torch_graft._distributed import processes
from torch_graft.testing import _selection

_Result = TypeVar("_Result")


class _Job(NamedTuple):
    rank: int
    world_size: int
    device: str
    backend: str
    timeout: float
    call: bytes  # Unpickled only once the device is there, as it may hold tensors.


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

    tasks = [
        processes.Task(
            functools.partial(_run, _Job(rank, world_size, device, backend, timeout, call)),
            processes.rank_variables(rank, world_size),
        )
        for rank, device in enumerate(devices)
    ]
    return processes.run_all(tasks, timeout)


def _run(job: _Job, folder: Path) -> bytes:
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
    device, _ = _selection.load(job.device)
    _selection.make_current(device)

    import torch.distributed as dist

    function, args = pickle.loads(job.call)
    dist.init_process_group(
        job.backend,
        store=dist.FileStore(str(folder / "store"), job.world_size),
        rank=job.rank,
        world_size=job.world_size,
        # Longer than the parent's, whose report shows where every rank is.
        timeout=datetime.timedelta(seconds=job.timeout + 60),
    )
    try:
        result = pickle.dumps(function(device, *args))
    finally:
        (folder / f"{job.rank}.done").touch()
    # A rank that left early could cut off a peer that is still connecting or receiving.
    while len(list(folder.glob("*.done"))) < job.world_size:
        time.sleep(0.01)
    if dist.is_initialized():
        dist.destroy_process_group()
    return result
