"""The allocators, as PyTorch shows them."""

import gc

import pytest
import torch
from compare import assert_same, backlog, ramp
from starting import forked

MIB = 1 << 20


@pytest.fixture(autouse=True)
def quiet_device(dev, module):
    module.init()
    gc.collect()
    module.synchronize()
    module.empty_cache()


def test_statistics(dev, module):
    allocated, reserved = module.memory_allocated(), module.memory_reserved()
    module.reset_peak_memory_stats()
    module.reset_accumulated_memory_stats()
    x = torch.empty(30 * MIB, dtype=torch.uint8, device=dev)
    assert torch.accelerator.memory_allocated() == allocated + 30 * MIB
    assert module.memory_stats()["requested_bytes.large_pool.allocated"] == 30 * MIB
    assert f"{(allocated + 30 * MIB + 1023) // 1024:,}" in module.memory_summary()
    address = x.data_ptr()
    del x
    assert (
        module.memory_allocated() == allocated and module.memory_reserved() == reserved + 30 * MIB
    )
    assert torch.empty(30 * MIB, dtype=torch.uint8, device=dev).data_ptr() == address
    torch.accelerator.empty_cache()
    assert module.memory_reserved() == reserved
    assert module.max_memory_allocated() == allocated + 30 * MIB
    assert module.max_memory_reserved() == reserved + 30 * MIB


def test_results_of_a_fallback_are_accounted_for(dev, module):
    x, before = torch.ones(MIB, device=dev), module.memory_allocated()
    y = x.sin()
    assert module.memory_allocated() == before + 4 * MIB
    del y
    assert module.memory_allocated() == before


def test_limit_raises_with_the_sizes_and_the_program_goes_on(dev, module):
    limit = module.memory_reserved() + 100 * MIB
    module.set_per_process_memory_fraction(limit / module.mem_get_info()[1])
    errors = module.memory_stats()["num_ooms"]
    try:
        x = torch.ones(15 * MIB, device=dev)
        for allocate in (x.clone, x.sin, lambda: x + x, lambda: x[:1].resize_(15 * MIB + 1)):
            with pytest.raises(torch.OutOfMemoryError, match=rf"{dev}:0 .*allocate 60\.00 MiB"):
                allocate()
        assert module.memory_stats()["num_ooms"] == errors + 4
        assert x[: 5 * MIB].abs().sum().item() == 5 * MIB
    finally:
        module.set_per_process_memory_fraction(1.0)
    assert x.clone().numel() and module.get_per_process_memory_fraction() == 1


def test_absurd_size_is_refused(dev):
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 60, dtype=torch.uint8, device=dev)


@pytest.mark.on("sim")
def test_cached_memory_is_reclaimed_before_out_of_memory(dev):
    forked(
        """
        import pytest
        free, total = torch.accelerator.get_memory_info()
        assert free == total == 200 << 20
        pieces = [torch.ones(free // 10, dtype=torch.uint8, device="sim") for _ in range(7)]
        del pieces
        big = torch.empty(free * 6 // 10, dtype=torch.uint8, device="sim")
        assert big[-4:].fill_(9).tolist() == [9] * 4
        with pytest.raises(torch.OutOfMemoryError, match="The device has 200.00 MiB"):
            big.clone()
        """,
        GRAFT_DEVICE=dev,
        GRAFT_OPTIONS="memory_mb=200",
    )


@pytest.mark.on("sim")
@pytest.mark.parametrize("is_queued", [False, True])
def test_released_memory_is_poisoned_after_its_last_use(module, is_queued):
    x = ramp(100).to("sim")
    address, doubled = x.data_ptr(), x + x
    if not is_queued:
        module.synchronize()
    del x
    reused = torch.empty(100, device="sim")
    assert reused.data_ptr() == address and reused.isnan().all()
    assert_same(doubled, 2 * ramp(100))


def test_deterministic_mode_fills_fresh_memory(dev):
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(5, device=dev).isnan().all()
        assert torch.ones(2, device=dev).resize_(4).isnan().tolist() == [False] * 2 + [True] * 2
    finally:
        torch.use_deterministic_algorithms(False)


def test_pinned_memory_is_cached(module):
    module.empty_host_cache()
    before = module.host_memory_stats()
    for _ in range(3):
        pinned = ramp(1000).pin_memory()
        assert pinned.is_pinned() and pinned[10:].is_pinned() and not pinned.clone().is_pinned()
        assert_same(pinned, ramp(1000))
        del pinned
    assert (
        module.host_memory_stats()["allocations.allocated"] == before["allocations.allocated"] + 1
    )
    module.empty_host_cache()
    assert (
        module.host_memory_stats()["allocated_bytes.current"] == before["allocated_bytes.current"]
    )


def test_pinned_source_may_be_released_during_its_upload(dev):
    backlog(dev)
    uploads = [
        torch.full((513,), float(n), pin_memory=True).to(dev, non_blocking=True) for n in range(32)
    ]
    assert [x.unique().item() for x in uploads] == list(range(32))


def test_non_blocking_download_is_pinned_and_may_be_dropped(dev):
    product = backlog(dev)
    (product * 0).to("cpu", non_blocking=True)
    bystander = torch.ones(256, 256, pin_memory=True)
    host = (product * 256).to("cpu", non_blocking=True)
    torch.accelerator.synchronize()
    assert host.is_pinned() and (host == 1).all() and (bystander == 1).all()


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize(
    "start_method", ["fork", pytest.param("spawn", marks=pytest.mark.on("sim"))]
)
def test_data_loader_pins_for_the_device(dev, start_method):
    total = torch.zeros(4, device=dev)
    settings = {"num_workers": 2, "pin_memory": True, "multiprocessing_context": start_method}
    dataset = torch.utils.data.TensorDataset(ramp(12, 4))
    for (batch,) in torch.utils.data.DataLoader(dataset, batch_size=3, timeout=120, **settings):
        assert batch.is_pinned()
        total += batch.to(dev, non_blocking=True).sum(0)
    assert_same(total, ramp(12, 4).sum(0))
