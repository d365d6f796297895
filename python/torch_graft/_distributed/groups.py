"""Registers the bridge's process groups with torch.distributed."""

import atexit
import contextlib
import functools
import inspect
import os
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from torch_graft import _runtime, _torch
from torch_graft._compat import patches
from torch_graft._distributed import dtensor, futures, sync_batch_norm

BACKEND = "graft"
MAX_PAUSE_SECONDS = 0.05
MILLISECOND = timedelta(milliseconds=1)
GROUPS_TIMEOUT = timedelta(0)  # To the bridge, this means the timeout of the group.

_library: Any = None


def register(device: str) -> None:
    global _library

    def create(options: Any, _: object) -> Any:
        ranks = options.global_ranks_in_group
        is_job = not ranks or ranks == list(range(dist.get_world_size()))
        rank, size = options.group_rank, options.group_size
        carrier = _connect(options.store, rank, size, options.timeout, is_job)
        backend = _torch.backend_getter(carrier)(torch.device(device))
        # new_group calls this, which only NCCL has, on the other ranks of a backend that can split.
        if not hasattr(backend, "perform_nocolor_split"):
            type(backend).perform_nocolor_split = lambda *_: None
        return backend

    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=[device, "cpu"])
    _library = _torch.dispatch_library("IMPL", "graft_groups", "", __file__, 0)
    _library.impl("connect", _torch.DispatchKey.CPU, _runtime.untraced(_connect_split), False)
    _patch_monitored_barrier(device)
    _unbind_groups_of_the_cpu(device)
    sync_batch_norm.widen_statistics(device)
    patches.when_imported("torch.distributed.tensor", dtensor.serve_bridge)
    atexit.register(lambda: torch.ops.graft_groups.close_all())


def _connect(store: "dist.Store", rank: int, size: int, timeout: timedelta, is_job: bool) -> Any:
    """A process group is the only way for a backend to pass between Python and the bridge."""
    futures.watch_callbacks()
    store = _fresh_store(store, rank, size, timeout)
    carrier: Any = dist.ProcessGroup(dist.PrefixStore("plugin", store), rank, size)
    with _starting_batch_threads():
        gloo: Any = dist.ProcessGroupGloo(dist.PrefixStore("gloo", store), rank, size, timeout)
    # A rank that left at once would close its sockets while a peer was still connecting to them.
    gloo.barrier().wait()
    _torch.backend_setter(carrier)(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo)
    torch.ops.graft_groups.add_backend(carrier.boxed(), timeout // MILLISECOND, is_job)
    return carrier


def _connect_split(boxed: Any, timeout_ms: int) -> Any:
    """For split_group. The bridge's group has only a store, a rank and a size."""
    group: Any = dist.ProcessGroup.unbox(boxed)
    store = dist.PrefixStore(BACKEND, group.get_group_store())
    return _connect(store, group.rank(), group.size(), timeout_ms * MILLISECOND, False).boxed()


def _patch_monitored_barrier(device: str) -> None:
    """PyTorch's monitored_barrier uses only a group's CPU backend, which the default one lacks."""
    original = dist.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> Any:
        chosen = dist.group.WORLD if group is None else group
        is_member = isinstance(chosen, dist.ProcessGroup)
        if is_member and torch.device(device) in _torch.devices_of_group(chosen):
            backend = _torch.backend_getter(chosen)(torch.device(device))
            if backend.name() == BACKEND:
                if timeout is not None and not isinstance(timeout, timedelta):
                    timeout = timedelta(seconds=timeout)
                if timeout is not None and timeout < MILLISECOND:
                    raise ValueError(f"monitored_barrier needs a positive timeout, not {timeout}")
                return backend.monitored_barrier(timeout or GROUPS_TIMEOUT, wait_all_ranks)
        return original(group, timeout, wait_all_ranks)

    dist.monitored_barrier = dist.distributed_c10d.monitored_barrier = monitored_barrier


def _unbind_groups_of_the_cpu(device: str) -> None:
    """A new group inherits the default one's `device_id`, and raises if it does not serve that.

    Gloo serves CUDA, so programs count on making a group of it beside the default one.
    """
    c10d = dist.distributed_c10d
    original = getattr(c10d, _torch.MAKE_GROUP)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def make_group(*args: Any, **keywords: Any) -> Any:
        call = signature.bind(*args, **keywords)
        bound = call.arguments.get("device_id")
        if dist.is_initialized() and bound is not None and bound.type == device:
            served = c10d.BackendConfig(call.arguments["backend"]).get_device_backend_map()
            if device not in served:
                call.arguments["device_id"] = None
        return original(*call.args, **call.kwargs)

    setattr(c10d, _torch.MAKE_GROUP, make_group)


@contextlib.contextmanager
def _starting_batch_threads() -> Iterator[None]:
    """Threads that start in this context use SCHED_BATCH, so they preempt nobody on waking.

    Gloo's socket thread spins while a sender holds their shared lock. If it has preempted the
    sender, it spins for a whole time slice, which is many times longer than a small collective.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A sandbox may refuse.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _fresh_store(store: "dist.Store", rank: int, size: int, timeout: timedelta) -> "dist.Store":
    """A prefix of the store that no earlier group of this name has used.

    torchrun keeps its store when it restarts the processes, which would then read dead peers'
    addresses. So rank 0 picks a new prefix, and sends it in reply to each rank's latest ticket.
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
        pause = min(1.5 * pause, MAX_PAUSE_SECONDS)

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
