"""Random ops draw from their distributions. The seed is fixed, and the bounds hold for any seed
but about one in a million."""

import math

import pytest
import torch
from compare import assert_same
from torch import distributions as dist

COUNT = 40_000
BOUND = 2.7 / math.sqrt(COUNT)  # Of Kolmogorov and Smirnov's statistic.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blank(device, dtype=torch.float32):
    return torch.empty(COUNT, device=device, dtype=dtype)


def filled(device, value):
    return torch.full((COUNT,), value).to(device)


def gamma(shape):
    return lambda d: torch._standard_gamma(filled(d, shape)), dist.Gamma(shape, 1.0)


CONTINUOUS = {
    "uniform": (lambda d: blank(d).uniform_(-1, 3), dist.Uniform(-1.0, 3.0)),
    "normal": (lambda d: blank(d).normal_(1, 2), dist.Normal(1.0, 2.0)),
    "normal of tensors": (
        lambda d: torch.normal(filled(d, 1.0), filled(d, 2.0)),
        dist.Normal(1.0, 2.0),
    ),
    "log-normal": (lambda d: blank(d).log_normal_(1, 0.5), dist.LogNormal(1.0, 0.5)),
    "exponential": (lambda d: blank(d).exponential_(3), dist.Exponential(3.0)),
    "cauchy": (lambda d: blank(d).cauchy_(1, 2), dist.Cauchy(1.0, 2.0)),
    "gamma below 1": gamma(0.3),
    "gamma of 1": gamma(1.0),
    "gamma above 1": gamma(50.0),
    "rrelu": (
        lambda d: torch.rrelu(filled(d, -1.0), 0.25, 0.5, training=True),
        dist.Uniform(-0.5, -0.25),
    ),
}
CHANCES = [0, 0.5, 0, 0.3, 0.2, 0]
DISCRETE = {
    "bernoulli": (lambda d: torch.bernoulli(filled(d, 0.3)), [0.7, 0.3]),
    "geometric": (lambda d: blank(d).geometric_(0.5), [0] + [0.5**k for k in range(1, 40)]),
    "bools": (lambda d: blank(d, torch.bool).random_(), [0.5, 0.5]),
    "all of int8": (lambda d: blank(d, torch.int8).random_(), [1 / 128] * 128),
    "whole floats": (lambda d: blank(d).random_(2, 5), [0, 0, 1 / 3, 1 / 3, 1 / 3]),
    "multinomial": (
        lambda d: torch.multinomial((7 * torch.tensor(CHANCES)).to(d), COUNT, replacement=True),
        CHANCES,
    ),
}


def correlation(a, b):
    return torch.corrcoef(torch.stack([a, b]))[0, 1].abs()


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws(dev, name):
    draw, distribution = CONTINUOUS[name]
    first, second = (distribution.cdf(draw(dev).cpu().double()) for _ in range(2))
    assert (first.sort().values - torch.linspace(0, 1, COUNT)).abs().max() < BOUND
    assert correlation(first, second) < 2 * BOUND
    assert correlation(first[1:], first[:-1]) < 2 * BOUND


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws(dev, name):
    draw, chances = DISCRETE[name]
    chances = torch.tensor(chances)
    first, second = draw(dev).cpu().long(), draw(dev).cpu().long()
    shares = first.bincount(minlength=len(chances)) / COUNT
    assert not shares[chances == 0].any()
    assert (shares - chances).cumsum(0).abs().max() < BOUND
    assert correlation(first, second) < 2 * BOUND


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_a_seed_repeats_the_draw(dev, name):
    draw = (CONTINUOUS | DISCRETE)[name][0]
    first = draw(dev).cpu()
    torch.manual_seed(0)
    assert torch.equal(draw(dev).cpu(), first)


@pytest.mark.parametrize("low", [0, -(2**63)])
def test_the_widest_ranges_of_integers_are_filled(dev, low):
    drawn = blank(dev, torch.int64).random_(low, None).cpu().double()
    shares = ((drawn - low) / float(2**63 - low)).sort().values
    assert (shares - torch.linspace(0, 1, COUNT)).abs().max() < BOUND


def test_small_exponential_draws_have_all_their_digits(dev):
    """Sampling with multinomial depends on them for how often it picks unlikely categories."""
    torch.manual_seed(0)
    draws = torch.empty(10**6, device=dev).exponential_().cpu()
    steps = draws[draws < 1e-4].double() * 2**24
    assert len(steps) > 50 and ((steps - steps.round()).abs() > 0.25).double().mean() > 0.25


# Seeds whose first draw is nearer to 0, or to 1, than float32 draws can be, and that distance.
LOW_SEED, LOW = 118_838_085, 0x1E_D2B9_C964 / 2**64
HIGH_SEED, HIGH = 110_733_799, 0xF_6F0E_171E / 2**64


def first_draw(seed, draw):
    torch.manual_seed(seed)
    return draw().flatten()[0].item()


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_a_tiny_chance_is_not_rounded(dev, factor):
    x, chance = torch.ones(1).to(dev), LOW * factor
    chances = torch.tensor([chance, 1]).to(dev)
    for happens in (
        lambda: x.clone().bernoulli_(chance),
        lambda: x.bool().bernoulli_(chances[:1]),
        lambda: chances.bernoulli(),
        lambda: torch.native_dropout(x, 1 - chance, True)[1],
    ):
        assert first_draw(LOW_SEED, happens) == (factor > 1)
    for happens in (
        lambda: x.clone().bernoulli_(1 - HIGH * factor),
        lambda: torch.native_dropout(x, HIGH * factor, True)[1],
    ):
        assert first_draw(HIGH_SEED, happens) == (factor < 1)


def test_certain_events_are_certain(dev):
    chances = torch.tensor([0.0, 1.0]).to(dev)
    assert first_draw(LOW_SEED, chances[:1].bernoulli) == 0
    assert first_draw(HIGH_SEED, chances[1:].bernoulli) == 1


def test_tails_are_not_cut_off(dev):
    x = torch.empty(1, device=dev)
    assert first_draw(HIGH_SEED, x.exponential_) == pytest.approx(-math.log(HIGH), 1e-5)
    assert first_draw(HIGH_SEED, lambda: x.geometric_(1 - 2 * HIGH)) == 2
    assert first_draw(HIGH_SEED, x.cauchy_) == pytest.approx(1 / (math.pi * HIGH), 1e-5)
    assert first_draw(LOW_SEED, x.cauchy_) == pytest.approx(-1 / (math.pi * LOW), 1e-5)
    exact = first_draw(HIGH_SEED, x.double().normal_)
    assert first_draw(HIGH_SEED, x.normal_) == pytest.approx(exact, 1e-4)


def test_sampling_does_not_round_a_tiny_chance_up(dev):
    chances = torch.tensor([1e-12, 1, 1e-12]).to(dev)
    for seed in (LOW_SEED, HIGH_SEED):
        assert first_draw(seed, lambda: chances.multinomial(2, replacement=True)) == 1


def test_sampling_does_not_lose_small_chances_behind_a_large_one(dev):
    """Each of them is under a quarter of a unit in the last place of the total before it."""
    chances = torch.full((2**16,), 2.0**-26)
    chances[0] = 1
    draws = chances.to(dev).multinomial(2**19, replacement=True).cpu()
    rare = draws[draws > 0]
    assert 400 < len(rare) < 630
    assert (rare % 8).bincount(minlength=8).min() > 25


def test_a_permutation_has_each_number_once_and_no_order(dev):
    first, second = (torch.randperm(COUNT, device=dev).cpu() for _ in range(2))
    assert torch.equal(first.sort().values, torch.arange(COUNT))
    assert correlation(first, torch.arange(COUNT)) < 2 * BOUND
    assert correlation(first, second) < 2 * BOUND


def test_dropout_is_one_kernel(dev, module):
    x = filled(dev, 3.0)
    before = module.program_stats()["launched"]
    y, kept = torch.native_dropout(x, 0.25, True)
    assert module.program_stats()["launched"] == before + 1
    assert_same(y, kept.cpu() * 4.0)
    assert abs(kept.cpu().float().mean() - 0.75) < BOUND


@pytest.mark.parametrize(
    "x",
    [torch.ones(3, 4, 5), torch.ones(3, 7), torch.ones(8, 5).t()],
    ids=["row-major", "odd", "transposed"],
)
def test_dropout_keeps_the_layout_and_draws_the_mask_of_bernoulli(dev, module, x):
    x = (x * torch.arange(x.numel()).view(x.shape)).bfloat16()
    on_device, before = x.to(dev), module.program_stats()["launched"]
    torch.manual_seed(1)
    y, kept = torch.native_dropout(on_device, 0.5, True)
    assert module.program_stats()["launched"] == before + 1
    torch.manual_seed(1)
    assert torch.equal(kept.cpu(), torch.empty(x.shape, device=dev).bernoulli_(0.5).cpu().bool())
    assert_same(y, x * kept.cpu() * 2, rtol=0, atol=0)
    assert y.stride() == kept.stride() == x.stride()


def test_compiled_dropout_is_its_mask_and_one_kernel_with_its_neighbours(dev, module):
    def block(x):
        return x + torch.nn.functional.dropout(x.sin(), 0.25)

    x, compiled = filled(dev, 3.0), torch.compile(block, fullgraph=True)
    results = []
    for run in (block, compiled):
        torch.manual_seed(0)
        before = module.program_stats()["launched"]
        results.append(run(x))
    assert module.program_stats()["launched"] <= before + 2
    assert_same(results[1], results[0].cpu())
