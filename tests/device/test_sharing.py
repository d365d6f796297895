"""Device tensors that pass through multiprocessing are shared, as on CUDA."""

import ctypes
import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from compare import backlog
from starting import forked_script
from support import run
from torch_graft import _torch


def sent(value):
    """What another process would get. It has memory of its own on the device, too."""
    return pickle.loads(ForkingPickler.dumps(value))


def open_files():
    gc.collect()
    return sum("memfd:graft" in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())


WRITES = {
    "in place": lambda x: x.mul_(3),
    "out": lambda x: torch.cumsum(x.clone(), 1, out=x),
    "strided copy": lambda x: x[:, 1].copy_(torch.tensor([7.0, 8.0])),
    "index": lambda x: x.index_fill_(1, torch.tensor([2], device=x.device), -1),
    "foreach": lambda x: torch._foreach_add_([x[0], x[1]], 2),
    "bytes": lambda x: x.untyped_storage().fill_(0),
    "running statistics": lambda x: torch.nn.functional.batch_norm(
        torch.ones(2, 3, device=x.device), x[0], x[1], training=True, momentum=0.5
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_on_either_side_reaches_the_other(dev, name):
    expected = torch.arange(6.0).view(2, 3)
    mine = expected.to(dev).share_memory_()
    theirs = sent(mine)
    assert mine.is_shared() and theirs.data_ptr() != mine.data_ptr()
    for writer, reader in ((theirs, mine), (mine, theirs)):
        WRITES[name](writer), WRITES[name](expected)
        assert (reader + 0).tolist() == expected.tolist()
    mine.add_(1)
    assert theirs[1, 2].item() == expected[1, 2] + 1


@pytest.mark.on("host")
def test_a_kernel_of_another_library_that_uses_the_pointer(dev):
    def double(x):
        ctypes.c_float.from_address(x.data_ptr()).value *= 2

    mine = torch.ones(1, device=dev)
    theirs = sent(mine)
    library = torch.library.Library("sharing_test", "DEF")
    library.define("double_(Tensor(a!) x) -> ()")
    library.impl("double_", double, "PrivateUse1")
    theirs.add_(1)
    torch.ops.sharing_test.double_(mine)
    assert theirs.item() == 4


LIBRARIES = []


@pytest.mark.on("host")
@pytest.mark.parametrize("is_defined_first", [True, False])
def test_a_kernel_that_cpp_registers_later(dev, is_defined_first):
    def double(x):
        ctypes.c_float.from_address(x.data_ptr()).value *= 2

    space = f"sharing_late_{is_defined_first}"
    library = _torch.dispatch_library("DEF", space, "", __file__, 0)  # As unseen as one in C++.
    mine = torch.ones(1, device=dev)
    theirs = sent(mine)
    LIBRARIES.append(library)  # Otherwise torch.ops would keep an op that is gone.
    library.define("double_(Tensor(a!) x) -> ()")
    if is_defined_first:
        assert getattr(torch.ops, space).double_
    library.impl("double_", _torch.DispatchKey.PrivateUse1, double, False)
    theirs.add_(1)
    getattr(torch.ops, space).double_(mine)
    assert theirs.item() == 4


def test_a_write_that_another_stream_has_queued(dev):
    mine, side = torch.zeros(256, 256).to(dev), torch.Stream(dev)
    with side:
        mine.add_(backlog(dev))
    assert sent(mine).cpu().unique().tolist() == [1 / 256]


def test_compiled_code_reads_and_writes_it(dev):
    mine = torch.zeros(4, device=dev)
    theirs, step = sent(mine), torch.compile(lambda x: x.add_(1) * 2)
    assert [step(x)[0].item() for x in (mine, theirs, mine)] == [2, 4, 6]


def test_threads_on_both_sides_keep_their_own_columns(dev):
    mine = torch.zeros(50, 4, device=dev)
    sides = [mine, sent(mine)]

    def count(column):
        for _ in range(100):
            sides[column % 2][:, column].add_(1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert all(side.cpu().eq(100).all() for side in sides)


def test_storages_slices_and_empty_tensors(dev):
    mine = torch.zeros(4, dtype=torch.uint8, device=dev)
    part, empty = sent((mine.untyped_storage()[1:3], mine.new_empty(0, 2)))
    part[1] = 9
    assert mine.tolist() == [0, 0, 9, 0] and empty.shape == (0, 2) and empty.device == mine.device


def test_it_is_passed_on_and_outlives_its_sender(dev):
    first = torch.zeros(3, device=dev)
    second = sent(first)
    third = sent(second)
    del second
    first.add_(1)
    del first
    assert third.tolist() == [1, 1, 1]


def test_sharing_ends_with_the_last_other_holder(dev):
    before, mine = open_files(), torch.zeros(3, device=dev)
    theirs = sent(mine)
    with pytest.raises(RuntimeError, match="shared with another process cannot be resized"):
        mine.resize_(100)
    theirs.add_(1)
    del theirs
    assert mine.resize_(100)[:3].tolist() == [1, 1, 1] and open_files() == before

    kept = [sent(torch.zeros(1, device=dev)) for _ in range(200)]
    assert open_files() - before < len(kept) / 2


@pytest.mark.on("sim")
def test_grafts_spawn_shares_only_what_it_is_asked_to(dev, tmp_path):
    script = tmp_path / "spawn.py"
    script.write_text(
        f"""
import torch, torch_graft

def work(rank, *tensors):
    for tensor in tensors:
        tensor.data[rank].add_(1)

if __name__ == "__main__":
    shared = torch.nn.Parameter(torch.zeros(2, device="{dev}")).share_memory_()
    tensors = shared, torch.zeros(2).share_memory_(), torch.zeros(2, device="{dev}")
    torch_graft.spawn(work, tensors, 2)
    print([tensor.tolist() for tensor in tensors])
"""
    )
    done = forked_script(script, GRAFT_DEVICE=dev)
    assert done.stdout == "[[1.0, 1.0], [1.0, 1.0], [0.0, 0.0]]\n", done.stderr


def test_spawned_processes(dev, tmp_path):
    script = tmp_path / "spawn.py"
    script.write_text(
        f"""
import torch, torch.multiprocessing as mp

class Fresh:
    def __reduce__(self):
        return torch.neg, (torch.ones(1, device="{dev}"),)

def work(rank, model, counts, fresh, inbox, outbox):
    assert fresh.item() == -1
    for _ in range(100):
        counts[:, rank].add_(1)
    if rank:
        return
    model(torch.ones(2, device=counts.device)).backward()
    torch._foreach_sub_([model.weight.data], [model.weight.grad])
    row, on_cpu = inbox.get()
    row.neg_(), on_cpu.add_(1)
    outbox.put(torch.nn.Parameter(row * 2))
    inbox.get()

if __name__ == "__main__":
    context = mp.get_context("spawn")
    there, back = context.Queue(), context.Queue()
    model = torch.nn.Linear(2, 1).to("{dev}").share_memory()
    torch.nn.init.ones_(model.weight)
    counts, base = torch.zeros(3, 2, device="{dev}"), torch.ones(2, 2, device="{dev}")
    on_cpu = torch.zeros(1)
    workers = mp.spawn(work, (model, counts, Fresh(), there, back), 2, join=False, daemon=True)
    data = torch.utils.data.TensorDataset(torch.arange(4.0).to("{dev}"))
    loader = torch.utils.data.DataLoader(data, 2, num_workers=1, multiprocessing_context=context)
    batches = iter(loader)
    there.put((base[1], on_cpu))
    answer = back.get(timeout=240)
    there.put(None)
    while not workers.join():
        pass
    print(answer.device, answer.tolist(), answer.requires_grad, base.tolist(), on_cpu.item())
    print(model.weight.tolist(), counts.unique().tolist(), [x.mul_(2).tolist() for x, in batches])
"""
    )
    done = run(script)
    assert done.stdout.splitlines() == [
        f"{dev}:0 [-2.0, -2.0] True [[1.0, 1.0], [-1.0, -1.0]] 1.0",
        "[[0.0, 0.0]] [100.0] [[0.0, 2.0], [4.0, 6.0]]",
    ], done.stderr
