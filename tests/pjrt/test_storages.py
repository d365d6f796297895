"""Mutable, strided tensors on buffers that are typed and never change."""

import random
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise, ramp

EXACTLY = {"rtol": 0, "atol": 0}
LARGE = 1 << 16  # Elements. Smaller storages are changed by way of the host.


def made(module):
    stats = module.program_stats()
    return stats["compiled"] + stats["loaded"]


def faults_of(work):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    work()
    torch.accelerator.synchronize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def random_view(chance, may_overlap):
    """Sizes, strides and an offset, within 4,000 elements."""
    sizes = [chance.randint(1, 4) for _ in range(chance.randint(1, 3))]
    strides, extent = [0] * len(sizes), 1
    for dim in chance.sample(range(len(sizes)), len(sizes)):
        strides[dim] = (
            chance.randint(0, 5) if may_overlap else extent + chance.choice([0, 0, 1, 3, 90])
        )
        extent += (sizes[dim] - 1) * strides[dim]
    return sizes, strides, chance.randint(0, 4000 - extent)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_view_is_read_and_written(dev, seed):
    chance = random.Random(seed)
    read, written = random_view(chance, seed % 2), random_view(chance, False)
    dtype = chance.choice([torch.int16, torch.float32, torch.int64])

    def compute(device):
        whole = ramp(4000, dtype=dtype).to(device)
        seen = whole.as_strided(*read).flip(0)
        whole.as_strided(*written).neg_()
        return seen, whole

    assert_like_cpu(dev, compute, **EXACTLY)


def test_strides_that_interleave_are_written(dev):
    assert_like_cpu(
        dev, lambda device: ramp(20).to(device).as_strided((3, 2), (2, 3), 1).neg_()._base
    )


@pytest.mark.parametrize("count", [24, LARGE])
def test_a_storage_serves_several_dtypes(dev, count):
    def compute(device):
        x = noise(count).to(device)
        x.view(torch.int32)[1::2].bitwise_and_(0x7FFFFF00)
        x.view(torch.uint8)[5:8] = torch.tensor([1, 2, 3], dtype=torch.uint8)
        x[4:6] = torch.tensor([7.0, 8])
        return (
            x * 2,
            x.view(torch.int16)[3:].sum(),
            x + x.view(torch.int32),
            x.view(torch.int64) + 1,
        )

    assert_like_cpu(dev, compute, **EXACTLY)


def test_a_storage_that_is_no_whole_number_of_elements(dev):
    def compute(device):
        raw = ramp(19, dtype=torch.uint8).to(device)
        raw[4:16].view(torch.int32).add_(1)
        return raw

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize(
    "assign",
    [
        lambda x, i: x.__setitem__(i, float(i)),
        lambda x, i: x.__setitem__(i, torch.full(x.shape[1:], float(i))),
        lambda x, i: x.__setitem__(
            torch.tensor([i]).to(x.device), torch.tensor(float(i)).to(x.device)
        ),
    ],
    ids=["number", "row of the CPU", "by a tensor"],
)
def test_a_loop_of_assignments_compiles_once_and_copies_nothing(dev, module, assign):
    """The library's large buffers are fresh pages, so a copy would show as faults."""
    x = torch.zeros(4096, 4096, device=dev)
    assign(x, 1)
    module.synchronize()
    before = made(module)
    faults = faults_of(lambda: [assign(x, i) for i in range(2, 102)])
    assert made(module) == before and faults < faults_of(lambda: [x.clone() for _ in range(20)])
    assert x[:103, -1].tolist() == [*range(102), 0]


def test_a_write_leaves_earlier_results_alone(dev):
    x = ramp(LARGE).to(dev)
    fetched = x.to("cpu", non_blocking=True)
    copy, elsewhere = x.clone(), x.to("pjrt:1")
    x[1:].zero_()
    again = fetched.to(dev, non_blocking=True)
    torch.accelerator.synchronize()
    for kept in (fetched, copy, elsewhere, again):
        assert_same(kept, ramp(LARGE))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[-1],
        lambda x: x.cpu()[-1],
        lambda x: x.to("pjrt:1")[-1],
        lambda x: x.to("pjrt:1").to("pjrt:2").add_(0)[-1],
        lambda x: (x.to("pjrt:1"), x.zero_())[0][-1],
        lambda x: (x.to("cpu", non_blocking=True), x.zero_(), torch.pjrt.synchronize())[0][-1],
    ],
    ids=["part", "whole", "peer", "peers", "peer, then written", "whole, then written"],
)
def test_a_result_is_read_while_it_is_being_made(dev, read):
    start = torch.zeros(LARGE).to(dev)
    for number in range(1000):
        assert read(start + number).item() == number


def test_copies_between_devices(dev, module):
    x = ramp(6, 5).to("pjrt:3")
    y = torch.zeros(7, 5, device="pjrt:2")
    y[1:] = x + 1
    z = y.to("pjrt:0") * 2
    assert (module.device_count(), z.device.index) == (4, 0)
    assert_same(z[1:], (ramp(6, 5) + 1) * 2)


def test_threads_write_to_one_storage(dev):
    x = torch.zeros(8, LARGE, device=dev)

    def work(row):
        for _ in range(20):
            x[row] += row

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(work, range(8))]
    assert_same(x, (torch.arange(8.0) * 20)[:, None].expand(8, LARGE))
