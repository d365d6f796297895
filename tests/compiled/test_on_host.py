"""`host` chooses between the CPU's products and generated ones, and runs on its caller's stack."""

import threading
from pathlib import Path

import pytest
import torch
from compare import assert_same, noise

pytestmark = pytest.mark.on("host")


@pytest.mark.parametrize(
    ("rows", "dtype", "suits_tiles"),
    [(40, torch.float32, True), (2, torch.float32, False), (40, torch.bfloat16, False)],
)
def test_a_product_goes_the_faster_way(dev, module, rows, dtype, suits_tiles):
    def layer(x, weight, bias):
        return torch.nn.functional.linear(x, weight, bias).relu()

    given = [noise(*sizes).round().to(dtype) for sizes in ((rows, 30), (50, 30), (50,))]
    assert_same(torch.compile(layer)(*(each.to(dev) for each in given)), layer(*given))
    words = Path("/proc/cpuinfo").read_text().split()
    is_slow_in_mkl = "avx2" in words and "GenuineIntel" not in words
    route = "program" if suits_tiles and is_slow_in_mkl else "borrowed"
    assert module.route_counts()[route]["aten::addmm"] == 1


def test_tiles_on_a_thread_with_a_small_stack(dev):
    """A sum of products gets tiles on any processor, and their arrays are larger than the stack."""
    product = torch.compile(lambda a, b: (a[:, None] * b).sum(2))
    a, b = noise(300, 400).round(), noise(200, 400, seed=1).round()
    moved, results = (a.to(dev), b.to(dev)), []
    product(*moved)
    thread = threading.Thread(target=lambda: results.append(product(*moved)))
    usual = threading.stack_size(160 << 10)
    try:
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert_same(results[0], a @ b.t())
