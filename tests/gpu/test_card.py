"""What only a real GPU can show of `nv`. `make gpu` runs these."""

import json

import pytest
import torch
from support import python
from torch.nn import functional
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def _on_the_device(module):
    with module.fallback_policy("error"):
        yield
    module.empty_cache()


def keep_busy(dev):
    """Queues about half a second of work."""
    a = torch.ones(8192, 8192, device=dev)
    for _ in range(20):
        a @ a


def test_cuda_tensors_work_beside_it(dev):
    x = torch.arange(6.0)
    theirs, ours = x.cuda(), x.to(dev)
    for _ in range(3):
        theirs, ours = theirs * 2, ours * 3
    assert_close(theirs.cpu(), x * 8)
    assert_close(ours.cpu(), x * 27)
    assert_close(theirs.to(dev).cpu(), x * 8)
    assert_close(ours.to("cuda").cpu(), x * 27)


def test_a_profiler_shows_each_kernel_under_its_op(dev, tmp_path):
    x = torch.ones(1000, device=dev)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        functional.mish(x).cpu()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (name,) = [event["name"] for event in events if event.get("cat") == "kernel"]
    assert name.startswith("graft_mish")


def test_neither_an_index_check_nor_a_pinned_copy_waits(dev, module):
    table, rows = torch.ones(10, 4, device=dev), torch.arange(10).pin_memory()

    def look_up():
        return functional.embedding(rows.to(dev, non_blocking=True), table) * 2

    keep_busy(dev)
    look_up().cpu()  # Compiling and allocating may wait.
    keep_busy(dev)
    done = module.current_stream().record_event()
    result = look_up()
    assert not done.query()
    assert result.sum().item() == 80


@pytest.mark.parametrize(("precision", "rounds"), [("highest", False), ("high", True)])
def test_tf32_follows_the_setting(dev, precision, rounds):
    nearly_one = torch.full((256, 256), 1 + 2**-14, device=dev)
    torch.set_float32_matmul_precision(precision)
    try:
        product = nearly_one @ torch.ones_like(nearly_one)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert product.cpu().unique().tolist() == [256 if rounds else 256 + 2**-6]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_long_product_is_rounded_once(dev, dtype):
    """Its shape asks for a split sum. Parts that were rounded to 16 bits would show."""
    torch.manual_seed(0)
    a, b = (torch.randint(-3, 4, shape).to(dtype) for shape in ((16, 2**18), (2**18, 16)))
    assert torch.equal((a.to(dev) @ b.to(dev)).cpu(), (a.double() @ b.double()).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [(200_000, 3, 5, 4), (1, 10_000_001, 2, 3), (1, 3, 2, 10_000_001), (2, 3, 1_000_001, 2)],
)
def test_products_past_the_limits_of_a_grid(dev, dtype, batch, m, k, n):
    torch.manual_seed(0)
    a, b = (torch.randint(-1, 2, shape).to(dtype) for shape in ((batch, m, k), (batch, k, n)))
    assert torch.equal((a.to(dev) @ b.to(dev)).cpu(), (a.double() @ b.double()).to(dtype))


def test_more_than_2_to_the_32_elements(dev):
    count = 2**32 + 5
    x = torch.ones(count, dtype=torch.uint8, device=dev)
    x[-1] = 7
    x += 1
    assert x[-3:].tolist() == [2, 2, 8]
    assert x.sum().item() == 2 * count + 6
    assert x.argmax().item() == count - 1


def test_a_product_of_more_than_2_to_the_31_elements(dev):
    a = torch.ones(2**16 + 8, 16, dtype=torch.bfloat16, device=dev)
    a[-1] = 2
    product = a @ a[: 2**15 + 8].T
    assert (product[-2, -1].item(), product[-1, -1].item()) == (16, 32)
    assert (product @ a[: 2**15 + 8] / (2**15 + 8))[-2:, -1].tolist() == [16, 32]


def test_running_out_of_memory_leaves_it_usable(dev, module):
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(module.mem_get_info()[1] + 2**30, dtype=torch.uint8, device=dev)
    assert torch.ones(3, device=dev).sum().item() == 3


def test_kernels_come_from_the_disk_in_a_second_process():
    source = """import torch
print(torch.ones(3, device="nv").sinh().sum().item(), torch.nv.program_stats()["compiled"])"""
    first, second = (python(source).stdout.split()[:2] for _ in range(2))
    assert second == [first[0], "0"]
    assert float(first[0]) == pytest.approx(3.5256036)


def test_a_failed_assert_of_another_library_loses_the_device():
    """CUDA's context is shared, and so are its sticky errors."""
    source = """import torch
x = torch.ones(3, device="nv")
torch.ones(3, device="cuda")[torch.tensor([5], device="cuda")]
for use in torch.cuda.synchronize, x.cpu, lambda: x + x, lambda: torch.empty_like(x):
    try:
        use()
    except RuntimeError as error:
        print("raised", repr(str(error)))"""
    raised = [line for line in python(source).stdout.splitlines() if line.startswith("raised")]
    assert len(raised) == 4
    assert all("CUDA_ERROR_ASSERT" in line for line in raised[1:])
