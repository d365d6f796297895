"""Ranks that are forks of the test process, which therefore never opens the device or computes."""

import datetime
import functools
import os
import pickle
import sys

import torch
import torch.distributed as dist
from torch_graft._distributed import processes


def in_ranks(size=2, timeout=60):
    """Makes a test run in each rank, under the stream checker, with the rank as its argument."""

    def decorate(body):
        name = body.__qualname__ = f"ranks_{body.__name__}"
        setattr(sys.modules[body.__module__], name, body)

        def test():
            run_ranks(body, size, timeout)

        return test

    return decorate


def run_ranks(body, size=2, timeout=60):
    """A body that returns something leaves with no last barrier."""
    tasks = [
        processes.Task(functools.partial(_serve, body, rank, size, timeout), {})
        for rank in range(size)
    ]
    return processes.run_all(tasks, 240, "fork")


def _serve(body, rank, size, timeout, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.accelerator.set_device_index(rank % torch.accelerator.device_count())
    store = dist.FileStore(str(folder / "store"), size)
    limit = datetime.timedelta(seconds=timeout)
    dist.init_process_group(store=store, rank=rank, world_size=size, timeout=limit)
    with torch.get_device_module().check_streams():
        result = body(rank)
    if result is None:
        dist.barrier()
        dist.destroy_process_group()
    return pickle.dumps(result)
