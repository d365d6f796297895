"""split_group, monitored_barrier, and messages from a rank to itself."""

import datetime
import time

import pytest
import torch
import torch.distributed as dist
from ranks import in_ranks
from torch.distributed.device_mesh import init_device_mesh


def here(values):
    return torch.as_tensor(values).to(torch.accelerator.current_accelerator())


def total(rank, group):
    dist.all_reduce(tensor := here([10**rank]), group=group)
    return tensor.item()


@in_ranks(3)
def test_split_group(rank):
    index = torch.accelerator.current_device_index()
    dist.group.WORLD.bound_device_id = torch.device(here(0).device.type, index)  # As by device_id=.
    halves = dist.split_group(split_ranks=[[0, 2], [1]])
    assert total(rank, halves) == [101, 10, 101][rank]
    assert dist.get_process_group_ranks(halves) == [[0, 2], [1], [0, 2]][rank]

    pair = dist.split_group(split_ranks=[[1, 2]], timeout=datetime.timedelta(seconds=50))
    if rank:
        dist.broadcast(tensor := here([rank]), src=2, group=pair)
        assert tensor.item() == 2
        dist.destroy_process_group(pair)
    else:
        assert pair in (None, dist.GroupMember.NON_GROUP_MEMBER)

    # A backend that can split changes the way of these two.
    plain = dist.new_group([0, 1])
    assert rank == 2 or total(rank, plain) == 11
    mesh = init_device_mesh(here(0).device.type, (1, 3))
    assert [total(rank, mesh.get_group(dim)) for dim in (0, 1)] == [10**rank, 111]

    with_cpu = dist.split_group(dist.new_group(backend="graft"), [[0, 1, 2]])
    dist.all_reduce(tensor := torch.tensor([rank]), group=with_cpu)
    assert tensor.item() == 3 and total(rank, with_cpu) == 111


@in_ranks(4)
def test_monitored_barrier(rank):
    store = dist.group.WORLD.get_group_store()
    for late in (0, 3):
        time.sleep(0.2 * (rank == late))
        store.add(f"before {late}", 1)
        dist.monitored_barrier()
        assert store.add(f"before {late}", 0) == 4

    group, patience = dist.new_group(), datetime.timedelta(seconds=1.5)
    dist.monitored_barrier(group, datetime.timedelta(seconds=30), wait_all_ranks=True)
    if rank in (0, 2):
        words = r"c10d::barrier on rank 2" if rank else r"ranks \[1, 3\] did not reach .* 1500 ms"
        with pytest.raises(dist.DistBackendError, match=words):
            dist.monitored_barrier(group, patience)


@in_ranks()
def test_messages_to_oneself(rank):
    small, large = here([1, 2, 3]), here(torch.arange(20_000.0).view(100, 200)).t()
    for sent in (small, large):
        got = torch.zeros_like(sent, memory_format=torch.contiguous_format)
        for work in (dist.irecv(got, rank), dist.isend(sent, rank)):
            work.wait()
        assert torch.equal(got, sent)

    # They match by tag, and in order. The sender may reuse its tensor.
    sent = here([0])
    for value, tag in ((1, 5), (2, 0), (3, 5)):
        dist.isend(sent.fill_(value), rank, tag=tag).wait()
    for value, tag in ((2, 0), (1, 5), (3, 5)):
        dist.irecv(got := here([0]), rank, tag=tag).wait()
        assert got.item() == value

    inbox = [here([0]), here([0])]
    ops = [dist.P2POp(dist.irecv, inbox[peer], peer) for peer in range(2)]
    ops += [dist.P2POp(dist.isend, here([10 * rank + peer + 1]), peer) for peer in range(2)]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    assert [each.item() for each in inbox] == [rank + 1, rank + 11]

    group = dist.new_group()
    dist.isend(small, rank, group).wait()
    with pytest.raises(dist.DistBackendError, match="24 bytes"):
        dist.irecv(here([0]), rank, group).wait()
    dist.barrier()  # The short limit also holds while the ranks meet.
    group = dist.new_group(timeout=datetime.timedelta(seconds=2))
    dist.isend(small, rank, group, tag=1).wait()
    with pytest.raises(dist.DistBackendError, match="sent itself no message"):
        dist.irecv(small, rank, group).wait()
