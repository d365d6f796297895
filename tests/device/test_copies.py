"""Copies in every direction."""

import itertools
import random
import threading

import pytest
import torch
from compare import Mover, assert_same, ramp
from support import python

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.uint32, torch.float8_e4m3fn]
DTYPES += [torch.half, torch.bfloat16, torch.float, torch.double, torch.complex64]


def places(dev, module):
    return ["cpu", *(f"{dev}:{index}" for index in range(module.device_count()))]


def random_view(rng, shape, dtype, may_repeat):
    """A view with gaps, an offset and its dimensions in any order."""
    order = rng.sample(range(len(shape)), len(shape))
    strides, extent = [0] * len(shape), rng.choice([1, 1, 2])
    for dim in order:
        if not (may_repeat and rng.random() < 0.2):
            strides[dim] = extent
            extent *= max(shape[dim], 1) + rng.choice([0, 0, 3])
    offset = rng.randrange(5)
    base = ((ramp(extent + offset) + rng.randrange(9)) % 100).to(dtype)
    view = base.as_strided(shape, strides, offset)
    return base, view.conj() if rng.random() < 0.3 else view


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("seed", range(4))
def test_random_copies_match_the_cpu(dev, module, seed):
    rng = random.Random(seed)
    for _ in range(150):
        shape = [rng.choice([0, 1, 2, 3, 7, 7, 30, 30]) for _ in range(rng.randrange(4))]
        dtype = rng.choice(DTYPES)
        base, dst = random_view(rng, shape, dtype, may_repeat=False)
        _, src = random_view(
            rng, shape[rng.randrange(2) :], rng.choice([dtype, *DTYPES[:9:2]]), True
        )
        move = Mover(rng.choice(places(dev, module)))
        moved_base, moved_src = move(base), Mover(rng.choice(places(dev, module)))(src)
        move(dst).copy_(moved_src, non_blocking=rng.random() < 0.5)
        dst.copy_(src)
        assert torch.equal(moved_base.cpu().view(torch.uint8), base.view(torch.uint8))


def test_casting_download_from_an_offset(dev):
    for src, dst in itertools.permutations([torch.half, torch.float, torch.int16, torch.int64], 2):
        host = ramp(700, dtype=src)
        for start in (1, 3, 333):
            assert_same(host.to(dev)[start:][:20].to("cpu", dst), host[start:][:20].to(dst))


def test_upload_keeps_the_order_of_dimensions(dev):
    host = ramp(2, 3, 4)
    for src in (host.permute(2, 0, 1), host[:, 1:, ::3], host[1, 2].expand(5, 4)):
        moved = src.to(dev)
        assert moved.stride() == src.clone().stride()
        # A round trip alone would undo a symmetric mistake.
        assert [row.tolist() for row in moved] == src.tolist()


@pytest.mark.parametrize("size", [513, 400_000])
def test_pageable_source_is_free_after_a_non_blocking_upload(dev, size):
    source, uploads = torch.empty(size), []
    for number in range(16):
        uploads.append(source.fill_(number).to(dev, non_blocking=True))
    for number, got in enumerate(uploads):
        assert_same(got, torch.full((size,), float(number)))


def test_dtypes_that_the_abi_has_no_number_for(dev):
    raw = ramp(4, 4, dtype=torch.int16)
    assert_same(raw.view(torch.bits16).to(dev).t().contiguous().view(torch.int16), raw.t())


def test_shape_mismatch_raises(dev):
    with pytest.raises(RuntimeError, match="must match the size"):
        torch.empty(3, device=dev).copy_(torch.ones(4))
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        torch.empty(3).copy_(torch.ones(2, 3, device=dev))


def test_threads_writing_between_each_others_elements(dev):
    x = torch.zeros(300, 4, device=dev)

    def count_up(column):
        for step in range(1, 101):
            x[:, column].copy_(x[:, column].cpu() + step)

    threads = [threading.Thread(target=count_up, args=(column,)) for column in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(x, torch.full((300, 4), 5050.0))


@pytest.mark.on("sim", "minimal")
def test_more_than_2_to_the_32_elements(dev):
    python(
        f"""
        import numpy, torch
        size = 2**32 + 4096
        source = torch.zeros(size, dtype=torch.uint8)
        marks = [0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, size - 1]
        source[marks] = torch.arange(1, 7, dtype=torch.uint8)
        x = source.to("{dev}")
        assert [x[mark].item() for mark in marks] == [1, 2, 3, 4, 5, 6]
        assert x[2**32 - 1 : 2**32 + 2].tolist() == [4, 5, 0] and x[::2**31].tolist() == [1, 3, 5]
        x[2**32 + 1 : 2**32 + 7 : 2] = 9
        x[2**32 + 8 : 2**32 + 10].add_(7)
        x[size - 3 :: 2].copy_(x[: 2**31 + 1 : 2**31].cpu())
        source.copy_(x)
        assert source[2**32 : 2**32 + 11].tolist() == [5, 9, 0, 9, 0, 9, 0, 0, 7, 7, 0]
        assert source[-3:].tolist() == [1, 0, 3]
        assert numpy.count_nonzero(source.numpy()) == 12  # Much faster than PyTorch's.
        """,
        GRAFT_OPTIONS="memory_mb=5000,poison=0",
        GLIBC_TUNABLES="glibc.malloc.hugetlb=1",  # With small pages, most of the time is faults.
    )


def test_a_copy_into_a_lazy_clone_leaves_its_source(dev):
    source = torch.zeros(3)
    clone = source._lazy_clone().copy_(torch.ones(3).to(dev))
    assert (source.tolist(), clone.tolist()) == ([0] * 3, [1] * 3)


def test_the_copy_that_pytorchs_own_fallback_uses_resizes(dev):
    assert_same(torch._copy_from_and_resize(ramp(2, 3), torch.empty(0, device=dev)), ramp(2, 3))
