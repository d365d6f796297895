"""What PyTorch's samples leave out: whole ranges of arguments, long rows and extreme values."""

import math

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise

NAN, INF = float("nan"), float("inf")
EXACTLY = {"rtol": 0, "atol": 0}
POSITIVE = torch.cat([torch.linspace(0, 30, 601), torch.logspace(-37, 4, 400), torch.tensor([INF])])
EVERYWHERE = torch.cat([POSITIVE, -POSITIVE, 1 - torch.logspace(-7, 0, 50), torch.tensor([NAN])])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name", ["erfcx", "ndtri", "digamma", "i1e", "scaled_modified_bessel_k1", "bessel_y0"]
)
def test_a_special_function_is_accurate_on_both_sides_of_each_switch(dev, name, dtype):
    function = getattr(torch.special, name)
    want = function(EVERYWHERE.double()).to(dtype)
    tolerance = 2e-6 if dtype == torch.float32 else 1e-10
    assert_same(function(EVERYWHERE.to(dev, dtype)), want, rtol=tolerance, atol=tolerance)


def test_chebyshev_polynomials_of_high_degree(dev):
    x = torch.tensor([-3, -1.01, -1, -0.3, 0.9, 1, 1.2, 50, INF, NAN], dtype=torch.float64)
    n = torch.tensor([-1, 0, 2.5, 10, 11, 40, 301, NAN], dtype=torch.float64)[:, None]
    polynomial = torch.special.chebyshev_polynomial_w
    assert_like_cpu(dev, lambda device: polynomial(x.to(device), n.to(device)))


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float32, 149), (torch.float64, 1074)])
def test_frexp_is_exact_beside_every_power_of_two(dev, dtype, bits):
    # XLA takes subnormal numbers for zero.
    lowest = round(math.log2(torch.finfo(dtype).smallest_normal)) + 1 if dev == "pjrt" else -bits
    powers = (2.0 ** torch.arange(lowest, bits, dtype=torch.float64)).to(dtype)
    x = torch.cat([powers, -powers.nextafter(torch.zeros_like(powers))])
    assert_like_cpu(dev, lambda device: x.to(device).frexp(), **EXACTLY)


def test_gcd_of_its_slowest_case(dev):
    fibonacci = [1, 1]
    while len(fibonacci) < 92:
        fibonacci.append(fibonacci[-1] + fibonacci[-2])
    a, b = torch.tensor(fibonacci)[:, None], torch.tensor([0, *fibonacci])
    assert_like_cpu(dev, lambda device: a.to(device).gcd(-b.to(device)))


def test_integer_powers_wrap(dev):
    base = torch.tensor([-3, -1, 0, 1, 2, 7])[:, None]
    exponent = torch.tensor([-(2**63), -3, -2, 0, 1, 63, 64, 2**61 + 5])

    def compute(device):
        return base.to(device) ** exponent.to(device), base.to(device) ** 63, base.to(device) ** 64

    assert_like_cpu(dev, compute)


def test_scans_and_medians_of_long_rows_with_ties_and_nans(dev):
    x = (noise(3, 1001) * 5).round()
    x[1, 300] = x[1, 700] = NAN
    x[2, :9] = -INF

    def compute(device):
        y = x.to(device)
        return y.cummax(1), y.logcumsumexp(1), y.median(1), y.nanmedian(1)

    assert_like_cpu(dev, compute)


def test_the_loss_scale_grows_and_backs_off(dev):
    def compute(device):
        scale, streak = torch.tensor(2.0**126).to(device), torch.tensor(0).int().to(device)
        history = []
        for found in (0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0):
            torch._amp_update_scale_(scale, streak, torch.tensor(found).to(device), 2.0, 0.5, 2)
            history += [scale.clone(), streak.clone()]
        return history

    assert_like_cpu(dev, compute, **EXACTLY)


def test_a_probability_out_of_range_raises(dev, module):
    x = torch.tensor([0.5, 1.5]).to(dev)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        torch.nn.functional.binary_cross_entropy(x, x)
        module.synchronize()


def test_overloads_that_have_no_samples(dev):
    def compute(device):
        i = torch.arange(-6, 6).reshape(3, 4).to(device)
        x = noise(4, 4).to(device)
        shifted = i.clone()
        shifted <<= 3
        shifted >>= i.abs()
        return (
            shifted,
            torch.isin(i, 2, invert=True),
            torch.remainder(2.5, x),
            torch.normal(2.0, x * 0),
            torch._int_mm((i * 20).char(), (i * 20).char().t()),
            torch._addmm_activation(x[0], x, x, use_gelu=True),
        )

    assert_like_cpu(dev, compute)
