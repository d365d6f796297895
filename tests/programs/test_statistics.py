"""Histograms, segment reductions, unique rows, hashes and area resizing."""

from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise

NAN, INF = float("nan"), float("inf")
EXACTLY = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_histograms_edges_are_rounded_once(dev, dtype):
    """As by a CPU with a fused multiply-add. Their last bits decide the bins of round numbers."""
    x = torch.cat([noise(5000), torch.arange(-100, 201) / 100, torch.tensor([NAN, INF, -INF])])
    x = x.to(dtype)
    counts, edges = torch.histogram(x.to(dev), 300, range=(-1, 2))
    step = Fraction(torch.tensor(0.01, dtype=dtype).item())
    exact = [-1 + step * i if i < 150 else 2 - step * (300 - i) for i in range(301)]
    assert_same(edges, torch.tensor([*map(float, exact)], dtype=dtype), **EXACTLY)
    assert_same(counts, torch.histogram(x, edges.cpu()).hist, **EXACTLY)


def test_a_weighted_density_in_two_dimensions(dev):
    points, weights = noise(20, 30, 2), noise(20, 30, seed=1).abs()
    points[..., 1] = 3  # An empty range is widened.

    def compute(device):
        return torch.histogramdd(points.to(device), [7, 3], weight=weights.to(device), density=True)

    assert_like_cpu(dev, compute)


def test_a_histogram_of_an_infinite_range_raises(dev, module):
    with pytest.raises(RuntimeError, match="not finite"):
        torch.histogram(torch.tensor([0, INF]).to(dev), 3)
        module.synchronize()


@pytest.mark.parametrize("reduce", ["mean", "max", "prod"])
def test_segments_with_ties_zeros_nans_and_no_elements(dev, reduce):
    data = (noise(2, 12, 3) * 2).round()
    data[0, 1, 0] = data[1, 5:7, 1] = NAN
    offsets = torch.tensor([[1, 4, 4, 5, 11], [0, 0, 9, 12, 12]])

    def compute(device):
        x = data.to(device).requires_grad_()
        y = torch.segment_reduce(x, reduce, offsets=offsets.to(device), axis=1)
        return y, torch.autograd.grad(y, x, noise(2, 4, 3, seed=1).to(device))

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize("lengths", [[1, 2], [3, 2], [5, -1]], ids=str)
def test_segments_that_do_not_fit_raise(dev, module, lengths):
    with pytest.raises(RuntimeError, match="do not fit"):
        torch.segment_reduce(torch.ones(4).to(dev), "sum", lengths=torch.tensor(lengths).to(dev))
        module.synchronize()


@pytest.mark.on("interpreting")
@pytest.mark.parametrize("name", ["hermite_polynomial_he", "laguerre_polynomial_l"])
def test_polynomials_keep_their_digits_near_roots(dev, name):
    function, x, n = getattr(torch.special, name), torch.linspace(0, 9, 500), torch.tensor([9.0])
    assert_same(function(x.to(dev), n.to(dev)), function(x.double(), n).float(), rtol=2e-7, atol=0)


@pytest.mark.on("ocl")
def test_a_degree_that_is_a_number_loses_its_fraction(dev):
    x, function = noise(5, 3), torch.special.chebyshev_polynomial_t
    assert_like_cpu(dev, lambda device: [function(x.to(device), n) for n in (0.8, 2.7)])


def test_unique_rows_that_differ_only_far_along(dev):
    rows = torch.zeros(40, 71)
    rows[:, [0, 35, 69, 70]] = noise(40, 4).sign()
    rows[::2, 1] = -0.0

    def compute(device):
        return rows.to(device).unique(dim=0, return_inverse=True, return_counts=True)

    assert_like_cpu(dev, compute, **EXACTLY)


def test_a_hash_is_the_exclusive_or_of_all_bits(dev):
    integers = torch.randint(-(2**63), 2**63 - 1, (3, 50, 2), generator=torch.manual_seed(0))
    floats = noise(3, 50, 2)
    floats[0, :3, 0] = torch.tensor([NAN, -0.0, -INF])

    def compute(device):
        hashes = [torch.hash_tensor(x.to(device), [0, 1]) for x in (integers, floats)]
        return [each.view(torch.int64) for each in hashes]

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize(
    "how",
    [{"size": (2000, 3)}, {"size": (77, 13)}, {"scale_factor": 0.45}],
    ids=["slivers", "one axis grows", "a stated scale"],
)
def test_resizing_by_area(dev, how):
    x = noise(1, 2, 2001, 7)
    assert_like_cpu(dev, lambda device: F.interpolate(x.to(device), mode="inter-area", **how))


def test_an_index_with_no_elements(dev):
    assert_like_cpu(dev, lambda device: torch.combinations(torch.ones(1).to(device)))


def test_a_product_may_be_added_into_its_own_term(dev):
    def compute(device):
        x, a = noise(4, 4).to(device), noise(4, 4, seed=1).to(device)
        torch.addmm(x, a, a, alpha=-1, out=x)
        return x

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize("size", [(5, 4), (2, 4)])
def test_resizing_by_area_has_float32_weights_in_float64(dev, size):
    x = noise(2, 3, 3, 7, dtype=torch.float64)
    assert_like_cpu(
        dev, lambda device: F.interpolate(x.to(device), size, mode="inter-area"), atol=1e-12, rtol=0
    )
