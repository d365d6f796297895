"""Runs one test in each rank of a new process group."""

import datetime
import functools
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from torch_graft import _torch
from torch_graft._conformance.cases import ROUTES
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import Tolerance
from torch_graft._distributed import processes

LAYOUTS = ("dense", "offset", "strided")


class Rank:
    """What one rank tests with. Every rank can work out the values of all."""

    def __init__(
        self, index: int, size: int, device: torch.device, tolerance: Tolerance | None
    ) -> None:
        self.index, self.size, self.device = index, size, device
        self.module = torch.get_device_module(device)
        self.all = range(size)
        self.layout, self.variant = LAYOUTS[0], ""
        self.stays_in_step = True  # Else the test ends with no last barrier.
        self._tolerance = tolerance._asdict() if tolerance else {}

    def layouts(self) -> Iterator[str]:
        """Cycles through the layouts. Each rank has a different one, which must not matter."""
        for turn in range(len(LAYOUTS)):
            self.layout = LAYOUTS[(turn + self.index) % len(LAYOUTS)]
            yield self.layout

    def place(self, values: torch.Tensor) -> torch.Tensor:
        """Copies to the device in the current layout, surrounded by ones that must not change."""
        if self.layout == "dense":
            return values.to(self.device, copy=True)
        return self._within(self._surrounded(values).to(self.device), values)

    def blank(self, like: torch.Tensor) -> torch.Tensor:
        return self.place(torch.ones(like.shape).to(like.dtype))

    def expect(self, got: torch.Tensor, want: torch.Tensor, is_exact: bool = True) -> None:
        if (base := _torch.base_of(got)) is not None:
            got, want = base, self._surrounded(want)
        got = got.cpu()
        if is_exact:
            got, want = (t.reshape(-1).view(torch.uint8) for t in (got, want.contiguous()))
        try:
            torch.testing.assert_close(got, want, **({} if is_exact else self._tolerance))
        except AssertionError as error:
            where = f"rank {self.index} of {self.size}, {self.variant}, {self.layout} tensors"
            raise MismatchError(f"{where}: {error}") from None

    def _surrounded(self, values: torch.Tensor) -> torch.Tensor:
        whole = torch.ones(2 * values.numel() + 6).to(values.dtype)
        self._within(whole, values).copy_(values)
        return whole

    def _within(self, whole: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        step = 2 if self.layout == "strided" else 1
        return whole[3 : 3 + step * like.numel() : step].view(like.shape)


def run(context: Context, test: Callable[[Rank], None]) -> None:
    """The ranks are forked, so this process must not have opened the device."""
    backend = context.description.collective_backend
    context.require(bool(backend), "a collective backend")
    size = context.description.collective_ranks
    settings = (size, context.device, str(backend), context.tolerance, context.limit.seconds)
    tasks = [
        processes.Task(functools.partial(_serve, test, index, *settings), {})
        for index in range(size)
    ]
    # Within the worker's own limit, so that a hang is reported with each rank's stack.
    for routes in processes.run_all(tasks, 0.9 * context.limit.seconds, "fork"):
        for route, ops in routes.items():
            context.routes_elsewhere.setdefault(route, set()).update(ops)


def _serve(
    test: Callable[[Rank], None],
    index: int,
    size: int,
    device: str,
    backend: str,
    tolerance: Tolerance | None,
    seconds: float,
    folder: Path,
) -> bytes:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    module = torch.get_device_module(device)
    module.set_device(index % module.device_count())
    store = dist.FileStore(str(folder / "store"), size)
    timeout = datetime.timedelta(seconds=seconds)
    named = None if backend == dist.Backend.default_device_backend_map.get(device) else backend
    dist.init_process_group(named, store=store, rank=index, world_size=size, timeout=timeout)
    rank = Rank(index, size, torch.device(device, module.current_device()), tolerance)
    with module.check_streams():
        test(rank)
    if rank.stays_in_step:
        dist.barrier()
        dist.destroy_process_group()
    counts = module.route_counts()
    return pickle.dumps({route: set(counts[route]) for route in ROUTES if counts.get(route)})
