"""What programs expect of a process group beyond values: order, sub-groups, and no hang."""

import copy
import datetime
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.ranks import Rank

LARGE = 1 << 18
CHECKS: list[Callable[[Rank], None]] = []


def _check(check: Callable[[Rank], None]) -> Callable[[Rank], None]:
    CHECKS.append(check)
    return check


def _full(value: float, count: int = 3) -> torch.Tensor:
    return torch.full((count,), float(value))


def _sum_async(tensor: torch.Tensor, group: Any = None) -> Any:
    return dist.all_reduce(tensor, group=group, async_op=True)


@_check
def streams(rank: Rank) -> None:
    """A collective runs after the caller's stream, and before the stream that waits for it."""
    producer, consumer = rank.module.Stream(), rank.module.Stream()
    with rank.module.stream(producer):
        late = _full(rank.index + 1, LARGE).pin_memory().to(rank.device, non_blocking=True)
        for _ in range(8):
            late = late.clone()
        work = _sum_async(late)
    with rank.module.stream(consumer):
        work.wait()
        rank.expect(late.clone(), _full(sum(rank.all) + rank.size, LARGE))


@_check
def many_at_once(rank: Rank) -> None:
    tensors = [rank.place(_full(rank.index + n, 1 + n * 999)) for n in range(20)]
    works = [_sum_async(tensor) for tensor in tensors]
    for n in reversed(range(20)):
        works[n].wait()
        rank.expect(tensors[n], _full(sum(rank.all) + n * rank.size, 1 + n * 999))


@_check
def futures(rank: Rank) -> None:
    """Callbacks start collectives and wait for them, as PowerSGD's do."""

    def sum_again(future: Any) -> Any:
        return _sum_async(future.value()[0].clone()).get_future().wait()[0]

    chains = [
        _sum_async(rank.place(_full(n, 1 + n))).get_future().then(sum_again).then(_doubled)
        for n in range(10)
    ]
    for n, chain in enumerate(chains):
        rank.expect(chain.wait(), _full(2 * n * rank.size**2, 1 + n))


def _doubled(future: Any) -> Any:
    return future.value() * 2


@_check
def message_order(rank: Rank) -> None:
    """Messages keep their order, and wait for no collective."""
    total = rank.place(_full(1))
    if rank.index == 0:
        work = _sum_async(total)
        for sent in [dist.isend(rank.place(_full(n)), 1) for n in range(5)]:
            assert sent
            sent.wait()
    else:
        for n in range(5 * (rank.index == 1)):
            dist.recv(received := rank.place(_full(-1)), 0)
            rank.expect(received, _full(n))
        work = _sum_async(total)
    work.wait()
    rank.expect(total, _full(rank.size))


@_check
def subgroups(rank: Rank) -> None:
    pairs = [sorted({r, (r + 1) % rank.size}) for r in rank.all]
    started = []
    for members, group in [(members, dist.new_group(members)) for members in pairs]:
        if rank.index in members:
            mine = rank.place(_full(10**rank.index))
            started.append((members, mine, _sum_async(mine, group)))
    for members, mine, work in started:
        work.wait()
        rank.expect(mine, _full(sum(10**r for r in members)))


@_check
def objects(rank: Rank) -> None:
    everyone: list[Any] = [None] * rank.size
    dist.all_gather_object(everyone, {"rank": "é" * rank.index})
    news: list[Any] = [("from", rank.index)]
    dist.broadcast_object_list(news, rank.size - 1)
    if everyone != [{"rank": "é" * r} for r in rank.all] or news != [("from", rank.size - 1)]:
        raise MismatchError(f"rank {rank.index} got {everyone} and {news}")


@_check
def data_parallel(rank: Rank) -> None:
    """DistributedDataParallel gives the gradients of one process on the whole batch."""
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))
    batch = torch.randn(rank.size, 4, 8)
    model = nn.parallel.DistributedDataParallel(copy.deepcopy(alone).to(rank.device))
    for _ in range(2):
        alone(batch).square().mean().backward()
        model(batch[rank.index].to(rank.device)).square().mean().backward()
    for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
        assert ours.grad is not None and theirs.grad is not None
        rank.expect(ours.grad.clone(), theirs.grad, is_exact=False)


def _expect_error(rank: Rank, otherwise: str) -> None:
    options = dist.AllreduceOptions()
    options.timeout = datetime.timedelta(seconds=1)
    world: Any = dist.group.WORLD
    try:
        world.allreduce([rank.place(_full(1))], options).wait()
        rank.module.synchronize()
    except RuntimeError:
        return
    raise MismatchError(f"rank {rank.index} got no error from a collective that {otherwise}")


@_check
def absent_rank(rank: Rank) -> None:
    witness: Any = dist.new_group(backend="gloo")
    dist.all_reduce(rank.place(_full(1)))
    rank.stays_in_step = False
    if rank.index:
        _expect_error(rank, "rank 0 never joined")
    dist.all_reduce(torch.ones(1), group=witness)


@_check
def dead_rank(rank: Rank) -> None:
    dist.all_reduce(rank.place(_full(1)))
    dist.barrier()
    rank.stays_in_step = False
    if rank.index:
        _expect_error(rank, "rank 0 had left")
