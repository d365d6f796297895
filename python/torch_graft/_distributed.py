"""Registers the bridge's process groups with torch.distributed."""

import atexit
import contextlib
import os
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from torch_graft import _futures, _torch

BACKEND = "graft"
LONGEST_PAUSE_SECONDS = 0.05


def register(device: str) -> None:
    def create(options: Any, _: object) -> Any:
        _futures.watch_callbacks()
        rank, size, timeout = options.group_rank, options.group_size, options.timeout
        store = _fresh_store(options.store, rank, size, timeout)
        # A process group is the only way for a backend to pass between Python and the bridge.
        carrier: Any = dist.ProcessGroup(dist.PrefixStore("plugin", store), rank, size)
        with _starting_batch_threads():
            gloo = dist.ProcessGroupGloo(dist.PrefixStore("gloo", store), rank, size, timeout)
        _torch.backend_setter(carrier)(
            torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo
        )
        ranks = options.global_ranks_in_group
        is_job = not ranks or ranks == list(range(dist.get_world_size()))
        milliseconds = timeout // timedelta(milliseconds=1)
        torch.ops.graft_groups.add_backend(carrier.boxed(), milliseconds, is_job)
        return _torch.backend_getter(carrier)(torch.device(device))

    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=[device, "cpu"])
    atexit.register(lambda: torch.ops.graft_groups.close_all())


@contextlib.contextmanager
def _starting_batch_threads() -> Iterator[None]:
    """Threads that start within do not preempt others when they wake.

    Gloo's socket thread spins while a sender holds their lock. If it has taken the sender's core,
    that lasts a whole time slice, which is many times a small collective.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A sandbox may refuse.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _fresh_store(store: "dist.Store", rank: int, size: int, timeout: timedelta) -> "dist.Store":
    """A part of the store that no earlier group of this name has used.

    torchrun keeps its store when it restarts the processes, and they would read the addresses of
    the dead. So rank 0 picks a new number, and gives it to each rank's latest ticket.
    """
    deadline = time.monotonic() + timeout.total_seconds()
    pause = 0.001

    def wait_for(missing: list[int]) -> None:
        nonlocal pause
        if time.monotonic() > deadline:
            raise dist.DistStoreError(
                f"rank {rank} waited {timeout.total_seconds():g} s for ranks {missing} "
                f"to join a group of {size}"
            )
        time.sleep(pause)
        pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)

    if rank:
        answer = f"answer/{rank}/{store.add(f'ticket/{rank}', 1)}"
        while not store.check([answer]):
            wait_for([0])
        session = store.get(answer).decode()
        store.set(f"{session}/joined/{rank}", "yes")
        return dist.PrefixStore(session, store)

    session, missing = str(store.add("session", 1)), list(range(1, size))
    while missing := [peer for peer in missing if not store.check([f"{session}/joined/{peer}"])]:
        for peer in missing:
            store.set(f"answer/{peer}/{store.add(f'ticket/{peer}', 0)}", session)
        wait_for(missing)
    return dist.PrefixStore(session, store)
