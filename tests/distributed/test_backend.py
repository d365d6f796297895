"""What `graft check` leaves out of the backend, as being Graft's own behaviour and no plugin's."""

import datetime
import functools
import itertools
import os
import pickle
import signal
import time
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import in_ranks, run_ranks

Op = dist.ReduceOp


def sim(values, dtype=None):
    return torch.tensor(values, dtype=dtype).to("sim")


def hold_up_rank_0(rank):
    """Its next collectives stay queued until it calls the function that this returns."""
    side = dist.new_group(backend="gloo")

    def meet():
        dist.all_reduce(torch.ones(1), group=side)

    if rank:
        meet()
    dist.all_reduce(sim([0]), async_op=True)
    return (lambda: None) if rank else meet


@in_ranks()
def test_is_the_default_and_serves_the_cpu_too(rank):
    assert dist.get_default_backend_for_device("sim") == "graft"
    assert dist.get_default_backend_for_device("cpu") == "gloo"
    columns = torch.arange(6.0).view(2, 3).t()
    dist.all_reduce(columns, Op.AVG, dist.new_group(backend="graft"))
    assert columns.tolist() == [[0, 3], [1, 4], [2, 5]]


@in_ranks(3)
def test_averages_neither_overflow_nor_underflow(rank):
    halves = [(torch.float16, value) for value in (49152, 2**-24, 1023 * 2**-24)]
    for dtype, value in [*halves, (torch.uint8, 250), (torch.int32, 2**31 - 1)]:
        large = sim([value], dtype)
        dist.all_reduce(large, Op.AVG)
        assert large.item() == value


@in_ranks()
def test_rare_operands(rank):
    tiny = sim([1.5, 96], torch.float8_e4m3fn)
    dist.group.WORLD.allreduce([tiny]).wait()
    assert tiny.cpu().float().tolist() == [3, 192]

    scaled = sim([1.0 + rank])
    dist.all_reduce(scaled, torch._C._distributed_c10d._make_nccl_premul_sum(sim([10.0 + rank])))
    assert scaled.item() == 10 + 2 * 11

    number = sim([1 + 2j])
    dist.group.WORLD.allreduce([number]).wait()
    assert number.item() == 2 + 4j


@in_ranks(1)
def test_one_rank(rank):
    mine, gathered = sim([2.0, 3.0]), sim([0.0, 0.0])
    dist.all_reduce(mine, Op.AVG)
    dist.all_to_all_single(gathered, mine)
    assert gathered.tolist() == [2, 3]


@in_ranks()
def test_coalesced_and_functional_forms(rank):
    world = dist.group.WORLD
    parts = [sim([rank + 1.0]), sim([[rank + 2.0, 0]])]
    assert [t.tolist() for t in functional.all_reduce_coalesced(parts, "sum", world)] == [
        [3],
        [[5, 0]],
    ]
    gathered = functional.all_gather_into_tensor_coalesced(parts, world)
    assert [t.tolist() for t in gathered] == [[1, 2], [[2, 0], [3, 0]]]
    shares = functional.reduce_scatter_tensor_coalesced(gathered, "sum", [0, 0], world)
    assert [t.tolist() for t in shares] == [[2 + 2 * rank], [[4 + 2 * rank, 0]]]

    with dist._coalescing_manager(device=torch.device("sim"), async_ops=True) as batch:
        dist.broadcast(parts[0], 0, async_op=True)
        dist.broadcast(parts[1], 1, async_op=True)
    batch.wait()
    assert [t.tolist() for t in parts] == [[1], [[3, 0]]]

    lists = [[sim([0.0]), sim([[0.0, 0]])] for _ in range(2)]
    world.allgather_coalesced(lists, [parts[0] + rank, parts[1] * rank]).wait()
    assert [[t.tolist() for t in each] for each in lists] == [[[1], [[0, 0]]], [[2], [[3, 0]]]]


@in_ranks(3)
def test_tags_and_any_source(rank):
    sizes = {0: 1, 1: 10_000, 2**31 - 1: 3}
    if rank:
        for work in [dist.isend(sim([10 * rank + t] * n), 0, tag=t) for t, n in sizes.items()]:
            work.wait()
        return
    senders = set()
    for tag in 2 * [*reversed(sizes)]:
        sender = dist.recv(got := sim([0] * sizes[tag]), tag=tag)
        assert got.tolist() == [10 * sender + tag] * sizes[tag]
        senders.add((sender, tag))
    assert len(senders) == 6


@in_ranks()
def test_a_callback_may_wait_for_the_next_message(rank):
    def receive_another(future):
        dist.recv(second := sim([0]).to("sim:1"), 0)
        return future.value()[0].item(), second.item()

    both = rank and dist.irecv(sim([0]), 0).get_future().then(receive_another)
    between = rank and dist.irecv(sim([0]), 0)
    dist.barrier()
    if rank:
        assert both.wait() == (7, 9) and between.get_future().wait()[0].item() == 8
    else:
        for number in (7, 8, 9):
            dist.send(sim([number]), 1)


@in_ranks()
def test_a_collective_on_a_tensor_that_is_shared(rank):
    mine = sim([1])
    theirs = pickle.loads(ForkingPickler.dumps(mine))
    theirs.add_(rank)
    dist.all_reduce(mine)
    assert theirs.item() == 3


@in_ranks()
def test_objects(rank):
    got = [None, None]
    dist.gather_object(f"from {rank}", got if rank else None, 1)
    assert got == (["from 0", "from 1"] if rank else [None, None])
    dist.scatter_object_list(got, [["a"], {"b"}] if rank else None, 1)
    assert got[0] == ({"b"} if rank else ["a"])
    (dist.recv_object_list if rank else dist.send_object_list)(got, 1 - rank)
    assert got[0] == ["a"]


@in_ranks()
def test_computing_goes_on_while_a_collective_waits(rank):
    side = dist.new_group(backend="gloo")
    total = sim([1.0])
    if rank:
        dist.all_reduce(torch.ones(1), group=side)
    work = dist.all_reduce(total, async_op=True)
    if not rank:
        assert (sim([2.0]) * 3).item() == 6
        torch.accelerator.current_stream().synchronize()
        assert not work.is_completed() and not work.get_future().done()
        with pytest.raises(dist.DistBackendError, match="after a wait of 5 ms"):
            work.wait(datetime.timedelta(milliseconds=5))
        dist.all_reduce(torch.ones(1), group=side)
    work.wait()
    assert work.get_future().value()[0].item() == total.item() == 2 and work.is_completed()


@in_ranks()
def test_the_future_has_its_value_once_the_wait_is_over(rank):
    total = sim([0])
    for turn in range(500):
        work = dist.all_reduce(total, async_op=True)
        early = work.get_future() if turn % 2 else None
        work.wait()
        assert (early or work.get_future()).done()


@in_ranks()
def test_synchronizing_the_device_covers_collectives(rank):
    time.sleep(0.2 * rank)
    dist.all_reduce(total := sim([1.0]), async_op=True)
    torch.accelerator.synchronize()
    assert total.item() == 2


def sum_of(tensor, group=None):
    return dist.all_reduce(tensor, group=group, async_op=True).get_future()


def with_one_rank_slow(rank, program):
    """`program(pause, a, b, c, d)` sums all four. On the rank that pauses, futures are complete."""
    for slow in (0, 1, None):
        tensors = [sim([10.0**power]) for power in range(4)]
        side = dist.new_group(backend="gloo")
        if slow is not None and rank == slow:
            dist.barrier(side)
        dist.all_reduce(sim([0]), async_op=True)
        futures = program(torch.accelerator.synchronize if rank == slow else lambda: None, *tensors)
        if slow is not None and rank != slow:
            dist.barrier(side)
        torch.futures.wait_all(futures)
        torch.accelerator.synchronize()
        assert [t.item() for t in tensors] == [2, 20, 200, 2000], (program.__name__, slow)


def late(pause, a, b, c, d):
    first, second = sum_of(a), sum_of(b)
    pause()
    return [second, first.then(lambda _: sum_of(c).wait()), sum_of(d)]


def late_to_a_chain(pause, a, b, c, d):
    chain, second = sum_of(a).then(lambda _: sum_of(b).wait()), sum_of(c)
    pause()
    return [second, chain.then(lambda _: dist.all_reduce(d))]


def late_to_each(pause, a, b, c, d):
    first, second = sum_of(a), sum_of(b)
    pause()
    return [first.then(lambda _: sum_of(c).wait()), second.then(lambda _: sum_of(d).wait())]


def late_in_reverse(pause, a, b, c, d):
    first, second = sum_of(a), sum_of(b)
    pause()
    return [second.then(lambda _: sum_of(c).wait()), first.then(lambda _: sum_of(d).wait())]


def late_and_waiting(pause, a, b, c, d):
    first, second, third = sum_of(a), sum_of(b), dist.all_reduce(c, async_op=True)
    pause()
    return [first.then(lambda _: (second.wait(), third.wait(), dist.all_reduce(d)))]


def late_to_a_future_of_its_own(pause, a, b, c, d):
    own = torch.futures.Future()
    sum_of(a).add_done_callback(lambda _: own.set_result(None))
    both = torch.futures.collect_all([own, sum_of(b)])
    third = sum_of(c)
    pause()
    return [third, both.then(lambda _: dist.all_reduce(d))]


def attached_in_a_callback(pause, a, b, c, d):
    first, second = sum_of(a), sum_of(b)
    pause()
    return [first.then(lambda _: (second.then(lambda _: sum_of(c)), sum_of(d).wait()))]


@in_ranks()
def test_a_callback_has_the_place_where_it_was_attached(rank):
    for program in (
        *(late, late_to_a_chain, late_to_each, late_in_reverse, late_and_waiting),
        *(late_to_a_future_of_its_own, attached_in_a_callback),
    ):
        with_one_rank_slow(rank, program)


@in_ranks()
def test_a_late_callback_needs_no_later_collective(rank):
    go_on = hold_up_rank_0(rank)
    first = sum_of(sim([1]))
    if rank:
        dist.recv(sim([0]), 0)
    second = sum_of(sim([2]))
    value = first.then(lambda future: future.value()[0].item())
    go_on()
    assert value.wait() == 2
    if not rank:
        dist.send(sim([0]), 1)
    assert second.wait()[0].item() == 4


@in_ranks()
def test_a_callback_that_waits_for_a_later_collective(rank):
    short = dist.new_group(timeout=datetime.timedelta(seconds=2))
    if rank:
        dist.barrier()
        for _ in range(3):
            dist.all_reduce(sim([1]), group=short)
        return
    later = []
    by_work = sum_of(sim([1]), short).then(lambda _: later[0].wait())
    later.append(dist.all_reduce(sim([1]), group=short, async_op=True))
    by_future = sum_of(sim([1]), short).then(lambda _: later[1].wait())
    later.append(sum_of(sim([1]), short))
    dist.barrier()
    assert by_work.wait()
    with pytest.raises(RuntimeError, match="cannot wait for the future of a later one"):
        by_future.wait()


@in_ranks()
def test_a_race_of_a_callback_with_another_group_is_an_error(rank):
    other, gate = dist.new_group(), torch.futures.Future()
    if rank:
        gate.set_result(None)
    called = gate.then(lambda _: dist.all_reduce(sim([1]), group=other))
    with pytest.raises(RuntimeError, match="ranks 0 and 1 differ on the order"):
        called.wait() if rank else dist.all_reduce(sim([2]), group=other)


@in_ranks(3)
def test_calls_that_differ_between_ranks_are_errors(rank):
    odd = int(rank == 2)

    def ones(*sizes):
        return [torch.ones(size, device="sim") for size in sizes]

    def raises(words, call, *arguments):
        with pytest.raises(dist.DistBackendError, match=words):
            call(*arguments, group=dist.new_group())

    raises("rank 0 gives 8 bytes, and rank 2 gives 12", dist.all_reduce, *ones(2 + odd))
    raises("gives 400000 bytes, and rank 2 gives 0", dist.all_reduce, *ones(100_000 * (1 - odd)))
    raises("sizes differ", dist.broadcast, *ones(100_000 + odd), 0)
    raises("sizes differ", dist.all_gather_into_tensor, *ones(3 + 3 * odd, 1 + odd))
    raises("divide their inputs", dist.reduce_scatter, *ones(2), ones(2 - odd, 2 + odd, 2))
    raises("sent more or less", dist.all_to_all, ones(2 - odd, 2 + odd, 2), ones(2, 2, 2))
    raises("different dtypes", dist.all_reduce, sim([1], torch.int32 if odd else torch.float32))
    raises("different reductions", dist.all_reduce, *ones(1), Op.AVG if odd else Op.SUM)
    raises("source is rank 0 for rank 0, and rank 1", dist.broadcast, *ones(1), odd)
    raises("rank 2 barrier", *([dist.barrier] if odd else [dist.all_reduce, *ones(1)]))
    for sent, expected in [(1, 2), (100_000, 1)]:
        if rank == 1:
            raises(f"rank 0 has sent {4 * sent} bytes", dist.recv, *ones(expected), 0)
        elif (group := dist.new_group()) and not rank:
            dist.send(*ones(sent), 1, group)


@in_ranks(timeout=5)
def test_the_result_of_failed_work_reaches_no_rank(rank):
    index = torch.tensor([99 * rank]).to("sim")
    row = torch.ones(10, 4).to("sim").index_select(0, index)
    with pytest.raises(dist.DistBackendError, match="out of range" if rank else None):
        dist.all_reduce(row)
    return "no barrier"


@in_ranks()
def test_extremes_and_odd_bools_do_not_depend_on_the_order_of_ranks(rank):
    nan, inf = float("nan"), float("inf")
    mine = [[nan, 1, -0.0, 0.0, -2, -inf], [1, -nan, 0.0, -0.0, -3, inf]][rank]
    wanted = {
        Op.MIN: "[nan, nan, -0.0, -0.0, -3.0, -inf]",
        Op.MAX: "[nan, nan, 0.0, 0.0, -2.0, inf]",
    }
    for op, dtype, copies in itertools.product(
        wanted, (torch.bfloat16, torch.float32, torch.float64), (1, 10_000)
    ):
        dist.all_reduce(extremes := sim(mine * copies, dtype), op)
        assert str(extremes[-6:].tolist()) == wanted[op]

    for op, both, one in [(Op.PRODUCT, 1, 0), (Op.BAND, 1, 0), (Op.BXOR, 0, 1), (Op.SUM, 1, 1)]:
        dist.all_reduce(flags := sim([16 << rank, 255 * rank], torch.uint8).view(torch.bool), op)
        assert flags.view(torch.uint8).cpu().ne(0).tolist() == [both, one]


@in_ranks()
def test_aborting_ends_a_collective_that_waits_for_a_rank(rank):
    group = dist.new_group()
    if rank:
        work = dist.all_reduce(sim([1]), group=group, async_op=True)
        time.sleep(0.1)
        start = time.monotonic()
        group.abort()
        with pytest.raises(dist.DistBackendError, match="has been aborted"):
            work.wait()
        assert time.monotonic() - start < 30


@in_ranks()
def test_the_checker_names_a_missing_wait(rank):
    total = sim([1.0])
    work = dist.all_reduce(total, async_op=True)
    with pytest.raises(RuntimeError, match=r"race: aten::mul.* c10d::all_reduce .* writing"):
        total * 2
    work.wait()
    assert (total * 2).item() == 4


@in_ranks()
def test_an_input_may_be_freed_at_once(rank):
    behind = hold_up_rank_0(rank)
    output = torch.empty(2 << 18, device="sim")
    mine = torch.full((1 << 18,), rank + 1.0, device="sim")
    work = dist.all_gather_into_tensor(output, mine, async_op=True)
    mine.untyped_storage().resize_(0)
    torch.accelerator.empty_cache()
    junk = [torch.zeros(1 << 18, device="sim") for _ in range(4)]
    behind()
    work.wait()
    assert output.cpu().unique_consecutive().tolist() == [1, 2] and not junk[0].any()


@in_ranks()
def test_gloo_is_not_reported_as_the_device(rank):
    mine = sim([1.0, 2.0])
    torch.sim.reset_route_counts()
    with torch.profiler.profile() as profile, torch.sim.fallback_policy("error"):
        dist.all_reduce(mine, Op.AVG)
    counts = torch.sim.route_counts()
    assert counts["borrowed"] == {"c10d::all_reduce": 1} and not counts["kernel"]
    assert "graft:all_reduce" in {event.name for event in profile.events()}


@in_ranks()
def test_bad_calls_are_refused_and_the_group_goes_on(rank):
    one, two, world = sim([1.0]), sim([1.0, 2.0]), dist.group.WORLD
    elsewhere = two.to(f"sim:{1 - rank}")
    for call, words in [
        (lambda: dist.all_gather_into_tensor(two, two), "2 elements in the input, and 1 in the"),
        (lambda: dist.reduce_scatter_tensor(one, one), "2 ranks cannot share evenly"),
        (lambda: dist.all_gather([one], one), "a list of 2, one for each rank, but got 1"),
        (lambda: dist.all_gather_into_tensor(two.int(), one), "one dtype"),
        (lambda: dist.all_gather_into_tensor(elsewhere, one), "on one device"),
        (lambda: dist.all_to_all_single(one, one), "cannot be divided"),
        (lambda: dist.all_to_all_single(two, two, [1, 1], [3, 1]), "sum exactly to 2"),
        (lambda: dist.all_reduce(one, Op.BAND), "needs integers"),
        (lambda: dist.all_reduce(one.bool(), Op.AVG), "cannot be averaged"),
        (lambda: dist.all_reduce(sim([1], torch.uint64), Op.MAX), "uint64 has no"),
        (lambda: dist.all_reduce(one.expand(3)), "expanded tensor"),
        (lambda: world.broadcast(one, 5), "no rank 5 in a group of 2"),
        (lambda: world.send([one], 1 - rank, -3), "tag -3 is negative"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()
    dist.all_reduce(two)
    assert two.tolist() == [2, 4]


def wait_for_rank_0(rank):
    short = dist.new_group(timeout=datetime.timedelta(seconds=2))
    silent = dist.new_group(timeout=datetime.timedelta(seconds=2))
    if rank:
        message = dist.irecv(sim([0]), 0, silent)
        first, second = (dist.all_reduce(sim([1]), group=short, async_op=True) for _ in range(2))
        with pytest.raises(dist.DistBackendError, match=r"all_reduce on rank 1 of 2.* 2000ms"):
            first.wait()
        with pytest.raises(RuntimeError, match=r"out of use.*Timed out"):
            second.get_future().wait()
        with pytest.raises(dist.DistBackendError, match=r"c10d::recv.*Timed out"):
            message.wait()
        dist.destroy_process_group(short)


def test_a_rank_that_never_joins_is_an_error_for_all_that_follows():
    run_ranks(wait_for_rank_0)


def lose_a_child(path, rank):
    """Its peer is its own child, since the death of a rank would end the test."""
    dist.destroy_process_group()

    def join(index):
        store = dist.FileStore(str(path), 2)
        dist.init_process_group(store=store, rank=index, world_size=2)
        dist.all_reduce(sim([1]))

    if not (child := os.fork()):
        join(1)
        os.kill(os.getpid(), signal.SIGKILL)
    join(0)
    os.waitpid(child, 0)
    with pytest.raises(dist.DistBackendError, match="all_reduce on rank 0 of 2"):
        dist.all_reduce(sim([1]))
    torch.accelerator.synchronize()
    dist.all_reduce(sim([1]), async_op=True)
    with pytest.raises(RuntimeError, match="out of use"):
        torch.accelerator.synchronize()
    return True


def test_a_killed_rank_is_an_error_long_before_the_timeout(tmp_path):
    assert run_ranks(functools.partial(lose_a_child, tmp_path / "store"), 1) == [True]


def start_alone(rank):
    dist.destroy_process_group()
    for index, missing in [(0, r"\[1, 2\]"), (2, r"\[0\]")]:
        with pytest.raises(dist.DistStoreError, match=f"for ranks {missing} to join a group of 3"):
            timeout = datetime.timedelta(seconds=0.1)
            dist.init_process_group(
                store=dist.HashStore(), rank=index, world_size=3, timeout=timeout
            )
    return True


def test_starting_names_the_ranks_that_never_came():
    assert run_ranks(start_alone, 1) == [True]


@in_ranks()
def test_a_store_can_serve_one_group_after_another(rank):
    store = dist.distributed_c10d._get_default_store()
    for turn in range(3):
        dist.destroy_process_group()
        time.sleep(0.05 * ((turn + rank) % 2))
        dist.init_process_group(store=store, rank=rank, world_size=2)
        dist.all_reduce(total := sim([turn]))
        assert total.item() == 2 * turn


@in_ranks()
def test_no_rank_has_a_group_before_all_have_connected(rank):
    store, connect = dist.distributed_c10d._get_default_store(), dist.ProcessGroupGloo

    def connect_slowly(*args):
        gloo = connect(*args)
        time.sleep(0.3 * rank)
        store.set(f"connected {rank}", "yes")
        return gloo

    with mock.patch.object(dist, "ProcessGroupGloo", connect_slowly):
        dist.new_group()
    assert store.check(["connected 0", "connected 1"])


@in_ranks()
def test_destroying_finishes_collectives_and_gives_up_receives(rank):
    group = dist.new_group()
    total = sim([1])
    unmatched = dist.irecv(sim([0]), 1 - rank, group)
    work = dist.all_reduce(total, group=group, async_op=True)
    dist.destroy_process_group(group)
    work.wait()
    assert total.item() == 2
    with pytest.raises(dist.DistBackendError, match="c10d::recv"):
        unmatched.wait()
    with pytest.raises(RuntimeError, match="has been destroyed"):
        group.allreduce([total])
