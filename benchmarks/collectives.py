"""The backend on a device, beside Gloo on CPU tensors, in the same two processes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch_graft
from timing import Figure, ratio, seconds
from torch import nn

Timer = Callable[[], float]


def timer(run: Callable[[], object], repeats: int) -> Timer:
    def repeat() -> None:
        for _ in range(repeats):
            run()
        torch.accelerator.synchronize()

    def measure() -> float:
        dist.barrier()
        return seconds(repeat) / repeats

    return measure


def all_reduce(device: str, group: Any, size_bytes: int, repeats: int) -> Timer:
    data = torch.zeros(size_bytes // 4, device=device)
    return timer(lambda: dist.all_reduce(data, group=group), repeats)


def ddp_step(device: str, group: Any) -> Timer:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4).to(device)
    model = nn.parallel.DistributedDataParallel(encoder, process_group=group, bucket_cap_mb=4)
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(4, 64, 256).to(device)

    def step() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return timer(step, 1)


def in_rank(index: int, device: str, limit: float | None) -> list[Figure]:
    torch.set_num_threads(1)  # As torchrun has it.
    dist.init_process_group()
    sides = [(device, None), ("cpu", dist.new_group(backend="gloo"))]
    cases = [
        ("all-reduce of 4 KiB", [all_reduce(*side, 4 << 10, 50) for side in sides], 101),
        ("all-reduce of 64 MiB", [all_reduce(*side, 64 << 20, 1) for side in sides], 41),
        ("DDP step of a transformer", [ddp_step(*side) for side in sides], 41),
    ]
    found = [ratio(f"{name} on {device}", limit, a, b, rounds) for name, (a, b), rounds in cases]
    dist.destroy_process_group()
    return found


def figures(device: str = "host", limit: float | None = 1.1) -> Iterator[Figure]:
    yield from torch_graft.spawn(in_rank, (device, limit), nprocs=2)[0]
