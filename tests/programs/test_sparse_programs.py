"""The common ops on sparse and jagged tensors are programs."""

import pytest
import torch
from compare import assert_same, noise
from sparse_cases import CASES, assert_agrees, assert_bad_index_raises

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse .* (beta state|implicitly disabled)", "ignore:.*nested tensors"
)

# The others compile too many kernels for each run. `make test-interpreter` has them all.
SAMPLE = {"product_with_gradients-csr"}


@pytest.mark.parametrize(
    "name",
    [name if name in SAMPLE else pytest.param(name, marks=pytest.mark.sweep) for name in CASES],
)
def test_like_the_cpu(dev, name):
    assert_agrees(dev, CASES[name])


@pytest.mark.sweep
@pytest.mark.parametrize("column", [6, -1, 2**40])
def test_a_bad_index_raises_and_touches_nothing(dev, module, column):
    assert_bad_index_raises(dev, module, column)


@pytest.mark.on("plain", "ocl")
def test_memory_follows_the_entries(dev, module):
    """Neither the dense matrix, of 40 GB, nor the 2^24 products are ever stored."""
    size, count, width = 100_000, 2**16, 256
    indices = torch.randint(size, (2, count), generator=torch.Generator().manual_seed(0)) % 1000
    narrow = torch.sparse_coo_tensor(indices, noise(count), (1000, 1000))
    wide = torch.sparse_coo_tensor(indices * 99, noise(count), (size, size))
    operands = [x.to(dev) for x in (narrow, noise(1000, width), wide, noise(size, 1))]
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    results = operands[0] @ operands[1], operands[2] @ operands[3]
    assert module.max_memory_allocated() - before < 2**23
    assert_same(results[0], narrow @ noise(1000, width), rtol=1e-4, atol=1e-4)
    assert_same(results[1], wide @ noise(size, 1), rtol=1e-4, atol=1e-4)
