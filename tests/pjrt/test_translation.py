"""What XLA would make of a program's meaning, if it were let."""

import itertools

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise

INF, NAN = float("inf"), float("nan")
VALUES = {
    torch.int64: [-7, 2, 0],
    torch.int8: [-128, -1, 3],
    torch.uint8: [200, 3, 0],
    torch.float32: [-2.5, 0.0, NAN, INF],
    torch.bool: [True, False],
}


def arithmetic(a, b):
    results = [a < b, a == b, a >= b, a.maximum(b), a.minimum(b), a + b, a * b, a.sum(), a.amax()]
    results += [a.double(), a.bool(), a.bfloat16().float(), torch.where(a > b, a, b)]
    if a.dtype == torch.bool:
        return [*results, a ^ b, ~a, a.int()]
    results += [a - b, -a, a.abs(), a.sign(), a / b]
    if a.is_floating_point():
        return [*results, a.round(), a.trunc(), a % b, a.pow(b), a.sqrt(), a.copysign(b), a.int()]
    return [*results, a // (b | 1), a % (b | 1), a >> b, a << b, ~a, a.long(), a.to(torch.int16)]


@pytest.mark.parametrize("dtype", VALUES, ids=str)
def test_constants_are_folded_as_they_would_be_computed(dev, dtype):
    def function(device):
        numbers = [torch.full((2,), each, dtype=dtype, device=device) for each in VALUES[dtype]]
        return [arithmetic(a, b) for a, b in itertools.permutations(numbers, 2)]

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True)
    assert_like_cpu(dev, lambda device: (function if device == "cpu" else compiled)(device))


def test_whole_powers_have_whole_logarithms(dev):
    for log, base, count in ((torch.log2, 2, 100), (torch.log10, 10, 10)):
        exponents = torch.arange(float(count))
        assert torch.equal(log((base**exponents).to(dev)).cpu(), exponents)


@pytest.mark.parametrize("function", [torch.sinh, torch.cosh])
def test_hyperbolic_functions_are_exact_up_to_overflow(dev, function):
    x = torch.cat([torch.linspace(-90, 90, 1801), torch.tensor([1e-20, 0.0, INF, -INF, NAN])])
    assert_same(function(x.to(dev)), function(x.double()).float(), rtol=5e-7, atol=0)


def test_16_bit_floats_are_rounded_within_a_graph(dev):
    x = noise(64).bfloat16()
    compiled = torch.compile(lambda x: (x * x + x) * x - x, fullgraph=True)
    assert_same(compiled(x.to(dev)), (x * x + x) * x - x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_an_integer_keeps_its_sign_in_16_bits(dev, dtype, half):
    def function(x):
        narrow = x.to(half)
        return narrow, narrow.signbit(), torch.ones_like(narrow).copysign(x), narrow.float()

    x = torch.tensor([-1, -4, 0, 3, -(2**24 + 2**16 + 1)]).to(dtype)
    torch.compiler.reset()
    for run in (function, torch.compile(function, fullgraph=True)):
        for got, want in zip(run(x.to(dev)), function(x), strict=True):
            assert_same(got, want, rtol=0, atol=0)


def test_subnormal_numbers_are_converted_and_taken_apart(dev):
    steps = torch.tensor([0, 0.4, 0.5, 0.6, 1, 1.5, 2.5, 77, 2**23 - 0.5, 2**23, 2**23 + 1])
    wide = torch.cat([steps, -steps]).double() * 2**-149
    single = wide.float()
    assert torch.equal(wide.to(dev).float().cpu().view(torch.int32), single.view(torch.int32))
    assert torch.equal(
        single.to(dev).double().cpu().view(torch.int64), single.double().view(torch.int64)
    )
    assert_like_cpu(dev, lambda device: tuple(single.to(device).frexp()), rtol=0, atol=0)


def test_adding_a_known_zero_clears_the_sign_of_zero(dev):
    def function(x):
        dtypes = torch.float32, torch.bfloat16, torch.int32, torch.bool
        return torch.cat([1 / (x + torch.zeros_like(x, dtype=dtype)) for dtype in dtypes])

    assert (
        torch.compile(function, fullgraph=True)(torch.tensor([-0.0]).to(dev)).tolist() == [INF] * 4
    )


REWRITTEN = {
    "a root of a square": (lambda x: (x * x).sqrt(), [1e30]),
    "an epsilon": (lambda p: torch.log(1 - p + 1e-8), [1.0]),
    "a rounding": (lambda x: x + 12582912.0 - 12582912.0, [1.3]),
    "a quotient": (lambda x: (x * torch.arange(200.0, device=x.device) / 41).trunc(), [41.0]),
    "an integer divisor": (lambda x: (x / torch.full((200,), 41, device=x.device)).trunc(), [41.0]),
    "a count of ones": (lambda x: (x / x.new_ones(41).sum()).trunc(), [41.0]),
    "a count of trues": (lambda x: (x / x.new_ones(41, dtype=torch.bool).sum()).trunc(), [41.0]),
    "ones that cancel": (lambda x: x + torch.ones_like(x) - torch.ones_like(x), [1e-10]),
    "a sum of sums": (lambda x: torch.stack([x, -x]).sum(0).sum(), [3e38]),
    "the sign of a NaN": (
        lambda x: torch.cat([x.abs().signbit(), (x.abs() + 1).isnan()]).float(),
        [NAN],
    ),
    "a large divisor": (lambda x: x / 2e38, [1e38]),
    "small factors": (lambda x: x * 1e-20 * 1e-20, [1e30]),
    "two quotients": (lambda a, b, c: a / b / c, [1e30, 1e20, 1e20]),
    "a quotient by exp": (lambda a, b: a / b.exp(), [1e30, 88.0]),
    "log of exp": (lambda a: a.exp().log(), [200.0]),
    "log of a power": (lambda a, b: (a**b).log(), [-2.0, 3.0]),
    "a product of exps": (lambda a, b: a.exp() * b.exp(), [200.0, -200.0]),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_floats_are_not_taken_for_real_numbers(dev, name):
    function, numbers = REWRITTEN[name]
    given = [torch.full((200,), number) for number in numbers]
    got = torch.compile(function, fullgraph=True)(*(each.to(dev) for each in given))
    assert_same(got, function(*given), rtol=1e-6, atol=0)


ADDENDS = {
    "plain": lambda a, b: a * b,
    "negated": lambda a, b: -(a * b),
    "transposed": lambda a, b: (a * b).T,
    "selected": lambda a, b: torch.where(a > 0, a * b, b),
    "joined": lambda a, b: torch.cat([a[:9] * b[:9], b[9:]]),
    "squared": lambda a, b: a**2,
    "hyperbolic": lambda a, b: a.sinh(),
    "exponential": lambda a, b: a.exp(),
    "an outer product": lambda a, b: a[:, :1] @ b[:1],
    "a convolution of one term": lambda a, b: torch.conv1d(a[None, :1], b[:, :1, None])[0],
    "a sum of equal terms": lambda a, b: a.expand(7, -1, -1).sum(0),
    "windows of one": lambda a, b: torch.max_pool1d(a * b, 1),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_value_is_the_same_to_each_of_its_consumers(dev, dtype):
    def gaps(a, b):
        values = [make(a + i, b) for i, make in enumerate(ADDENDS.values())]
        return [x - x.amax(1, keepdim=True) for x in values]

    given = [noise(24, 24, seed=seed).to(dev, dtype) for seed in (0, 1)]
    found = zip(ADDENDS, torch.compile(gaps, fullgraph=True)(*given), strict=True)
    assert [name for name, gap in found if gap.cpu().amax(1).any()] == []


def test_a_magnitude_is_rounded_at_each_step(dev):
    """The gradient of a largest magnitude compares the results of two programs."""
    a, b = noise(200).abs(), noise(200, seed=1).abs()
    longer = a.maximum(b)
    ratio = a.minimum(b) / longer
    root = (ratio * ratio + 1).double().sqrt().float()
    assert_same(a.to(dev).hypot(b.to(dev)), longer * root, rtol=0, atol=0)


def test_small_updates_are_summed_before_they_meet_a_large_base(dev):
    def function(base, index, updates):
        return base + torch.zeros_like(base).index_add(0, index, updates)

    given = torch.full((4,), 1e8), torch.zeros(1024, dtype=torch.int64), torch.ones(1024)
    got = torch.compile(function, fullgraph=True)(*(each.to(dev) for each in given))
    assert got.tolist() == [1e8 + 1024, 1e8, 1e8, 1e8]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
def test_integers_wrap_within_a_graph(dev, dtype):
    def function(i):
        square, size = i * i, i.abs()
        quarter = size.div(4, rounding_mode="trunc")
        return square.abs(), square // 8, square < 0, size >= 0, quarter, i.double().float()

    limits = torch.iinfo(dtype)
    i = torch.tensor([limits.min, int(limits.max**0.5) + 2, 3, 2**60 + 2**36 + 1]).to(dtype)
    torch.compiler.reset()
    got = torch.compile(function, fullgraph=True)(i.to(dev))
    assert [each.tolist() for each in got] == [each.tolist() for each in function(i)]


def test_softmax_of_scaled_scores_with_a_masked_row(dev):
    def weights(scores):
        return (scores * 0.3).softmax(1)

    scores = noise(4, 40)
    scores[1], scores[2] = torch.finfo(torch.float32).min, -1e30
    assert_same(torch.compile(weights, fullgraph=True)(scores.to(dev)), weights(scores))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_a_mask_does_not_hide_what_is_not_finite(dev, dtype):
    def masked(x, mask):
        return torch.cat([x * mask, mask.to(dtype) * x, x * (x > 5), *x[:, None] * mask])

    given = torch.tensor([INF, NAN, -INF, 3.0], dtype=dtype), torch.zeros(4, dtype=torch.bool)
    for function in (masked, torch.compile(masked, fullgraph=True)):
        assert_same(function(*(each.to(dev) for each in given)), masked(*given), rtol=0, atol=0)
