"""What PyTorch's samples leave out: whole ranges of arguments, long rows and extreme values."""

import math

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise
from torch_graft._startup import activation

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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_saturating_functions_reach_their_limits(dev, dtype):
    sizes = torch.tensor([40, 1e3, 1e12], dtype=dtype)

    def compute(device):
        x = torch.cat([sizes, -sizes]).to(device)
        return x.erf(), x.tanh(), F.gelu(x), F.gelu(x, approximate="tanh")

    assert_like_cpu(dev, compute, **EXACTLY)


def test_chebyshev_polynomials_of_high_degree(dev):
    x = torch.tensor([-3, -1.01, -1, -0.3, 0.9, 1, 1.2, 50, INF, NAN], dtype=torch.float64)
    n = torch.tensor([-1, 0, 2.5, 10, 11, 40, 301, NAN], dtype=torch.float64)[:, None]
    polynomial = torch.special.chebyshev_polynomial_w
    assert_like_cpu(dev, lambda device: polynomial(x.to(device), n.to(device)))


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float32, 149), (torch.float64, 1074)])
def test_frexp_is_exact_beside_every_power_of_two(dev, dtype, bits):
    powers = (2.0 ** torch.arange(-bits, bits, dtype=torch.float64)).to(dtype)
    x = torch.cat([powers, -powers.nextafter(torch.zeros_like(powers))])
    assert_like_cpu(dev, lambda device: x.to(device).frexp(), **EXACTLY)
    assert_like_cpu(dev, lambda device: torch.ldexp(*x.to(device).frexp()), **EXACTLY)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_ldexp_overflows_only_with_its_result(dev, dtype):
    facts = torch.finfo(dtype)
    across = 2 * round(math.log2(facts.max)) - 3
    x = torch.tensor([0, facts.tiny, -facts.max, INF, facts.tiny], dtype=dtype)
    exponents = torch.tensor([10**6, across, -across, -(10**6), 10**6])
    assert_like_cpu(dev, lambda device: x.to(device).ldexp(exponents.to(device)), **EXACTLY)


def test_a_real_exponent_of_ldexp_keeps_its_range(dev, module):
    x, exponent = torch.tensor([1e-4, 1e-3]).half(), torch.tensor(16.0)
    with module.fallback_policy("allow"):
        assert_like_cpu(dev, lambda device: x.to(device).ldexp(exponent.to(device)))


def test_a_single_factor_is_not_rounded_to_16_bits(dev):
    def compute(device):
        x, count = torch.tensor([1e3, 1e-3]).half().to(device), torch.tensor(70_000).to(device)
        return x / count, x[1:] * count.float(), x.new_full([70_000], 0.5).nanmean()

    assert_like_cpu(dev, compute)


def test_a_mean_does_not_round_its_terms(dev):
    def compute(device):
        x = torch.tensor([[1e5, 0], [257, -256]]).to(device)
        return x.mean(1, dtype=torch.float16), x.mean(1, dtype=torch.bfloat16)

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize("order", [0, 2, 20, -3])
def test_the_norm_of_one_element_is_its_size(dev, order):
    x = torch.tensor([[1e30], [-1e-30], [0]])
    norm = torch.linalg.vector_norm
    assert_like_cpu(dev, lambda device: norm(x.to(device), order, 1), **EXACTLY)


def test_output_padding_does_not_hide_the_padding_of_a_pointwise_convolution(dev):
    def compute(device):
        x, weight = noise(1, 2, 4).to(device), noise(2, 3, 1, seed=1).to(device)
        inputs = x.requires_grad_(), weight.requires_grad_()
        y = F.conv_transpose1d(*inputs, padding=1, output_padding=2, dilation=3)
        return y, torch.autograd.grad(y, inputs, noise(1, 3, 4, seed=2).to(device))

    assert_like_cpu(dev, compute)


def test_a_rare_event_may_come_at_any_try(dev):
    tries = torch.empty(1000, dtype=torch.int64, device=dev).geometric_(1e-12).cpu()
    assert 400 < (tries % 2).sum() < 600


REFUSED = {
    "a negative bound": lambda x, n: (F.softshrink(x, 0.5), F.softshrink(x, -1.0)),
    "integer class weights": lambda x, n: F.nll_loss(x[0, 0], n[0, 0, 0], n[0, 0, 1]),
    "an integer filter": lambda x, n: F.conv2d(x, n),
    "an integer grid": lambda x, n: F.grid_sample(x, n, align_corners=True),
    "a bias of two dimensions": lambda x, n: F.conv2d(x, x.repeat(4, 1, 1, 1), x[0, 0]),
    "a filler past int8": lambda x, n: n.char().masked_fill_(n > 0, n.sum() * 32),
    "a filler past float16": lambda x, n: x.half().masked_fill_(n > 0, x.sum() * -1e9),
    "a float past int32": lambda x, n: n.int().masked_fill_(n > 0, x.sum() * 2**29),
    "a filler below uint8": lambda x, n: n.byte().masked_fill_(n > 0, n.sum() * -64),
    "a slice past uint8": lambda x, n: n.byte().index_fill_(2, n[0, 0, 0], n.sum() * 64),
}


@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED)
def test_what_the_cpu_refuses_gives_no_number(dev, module, call):
    x, n = torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2, dtype=torch.int64)
    for device in ("cpu", dev):
        with module.fallback_policy("allow"), pytest.raises(RuntimeError):
            call(x.to(device), n.to(device))
            module.synchronize()


def test_a_filler_that_fits_is_taken_from_a_wider_tensor(dev):
    def compute(device):
        mask = torch.tensor([True, False]).to(device)
        ends = [(torch.int8, -128), (torch.uint8, 255), (torch.half, -INF), (torch.half, 65504.0)]
        return [
            mask.to(dtype).masked_fill_(mask, torch.tensor(end).to(device)) for dtype, end in ends
        ]

    assert_like_cpu(dev, compute)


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


def test_a_formula_for_another_pytorch_is_not_blamed_on_the_plugin(dev):
    """PyTorch 2.10 splits `ldexp` above autograd, so `make versions` runs this too."""
    assert [op for op, refusal in activation.active.backend.kernel_entries() if refusal] == []
