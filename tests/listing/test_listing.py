"""A plugin gets the whole ops that it lists, and nothing that it does not: the plugin aborts."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise

INF, NAN = float("inf"), float("nan")


def convolved(x):
    x = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    weight, bias = noise(4, 3, 3, 2).to(x).requires_grad_(), noise(4).to(x)
    y = F.conv2d(x, weight, bias, (2, 1), (1, 2), groups=2)
    return y, torch.autograd.grad(y, (x, weight), y.detach())


WHOLE = {
    "conv conv_input_gradient conv_weight_gradient": convolved,
    "reduce_window pad": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
    "scan": lambda x: x.cumsum(1),
    "sort result": lambda x: x.sort(2),
    "topk result": lambda x: x.topk(2),
    "fft complex real imag": lambda x: torch.fft.ifft(torch.fft.rfft(x), dim=1),
    "matmul": lambda x: x.bfloat16() @ x.bfloat16().mT,
}


@pytest.mark.parametrize("names", WHOLE)
def test_a_listed_op_comes_whole(dev, plugin, fallbacks, names):
    x = noise(2, 6, 5, 7)
    assert_like_cpu(dev, lambda device: WHOLE[names](x.to(device, copy=True)))
    assert set(names.split()) <= plugin.seen
    assert not fallbacks()


def test_a_16_bit_convolution_is_widened_for_it(dev, plugin):
    x, weight = noise(1, 2, 9).bfloat16(), noise(3, 2, 3).bfloat16()
    want = F.conv1d(x.float(), weight.float()).bfloat16()
    assert_same(F.conv1d(x.to(dev), weight.to(dev)), want)
    assert "conv" in plugin.seen


def test_an_unlisted_whole_op_is_expanded(dev, plugin, fallbacks):
    x, weight = noise(1, 2, 9).double(), noise(3, 2, 3).double()
    a = noise(4, 4) + 4 * torch.eye(4)
    assert_like_cpu(dev, lambda d: F.conv1d(x.to(d), weight.to(d)))
    assert_like_cpu(dev, lambda d: torch.linalg.cholesky((a @ a.T).to(d)))
    assert not plugin.seen & {"conv", "cholesky"}
    assert not fallbacks()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_unlisted_functions_are_written_in_others(dev, fallbacks, dtype):
    numbers = [0, 1e-20, 0.3, 0.999999, 1, 1.5, 2.5, 40, 89.2, 1e30, INF, NAN]
    x = torch.tensor(numbers + [-float(number) for number in numbers], dtype=dtype)
    tolerance = {"rtol": 4 * torch.finfo(dtype).eps, "atol": 0}
    functions = "neg", "abs", "ceil", "trunc", "exp2", "tan", "asin", "acos", "atan", "sinh", "cosh"
    for name in functions:
        got, want = getattr(x.to(dev), name)().cpu(), getattr(x.double(), name)().to(dtype)
        assert_same(got, want, **tolerance)
        assert torch.equal(got[want == 0].signbit(), want[want == 0].signbit()), name
    for name in ["ne", "le", "sub", "maximum", "minimum"]:
        assert_like_cpu(dev, lambda d, name=name: getattr(x.to(d)[:, None], name)(x.to(d)))
    assert not fallbacks()


def test_unlisted_small_integers_are_computed_in_int32(dev, fallbacks):
    x = torch.tensor([-128, -127, -9, -1, 0, 1, 7, 8, 127], dtype=torch.int8)

    def arithmetic(device):
        a, b = x.to(device)[:, None], x.to(device)
        return a + b, a - b, a * b, a <= b, a << b, a >> b, a.maximum(b), b.abs(), b.amax()

    assert_like_cpu(dev, arithmetic)
    assert not fallbacks()


def test_what_has_no_rule_falls_back(dev, fallbacks):
    assert_like_cpu(dev, lambda device: noise(5).to(device).erf())
    assert fallbacks() == {"aten::erf": 1}
