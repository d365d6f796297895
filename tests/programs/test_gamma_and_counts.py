"""The incomplete gamma function and what is built on it: Poisson, binomial and Dirichlet samples
and the gradients of samples. Also the polynomials that go by recurrence, and Airy's function."""

import math

import pytest
import torch
from compare import assert_like_cpu, assert_same
from torch import distributions as dist

NAN, INF = float("nan"), float("inf")
COUNT = 20_000
BOUND = 2.7 / math.sqrt(COUNT)  # Of Kolmogorov and Smirnov's statistic, but once in a million.
DTYPES = [torch.float32, pytest.param(torch.float64, marks=pytest.mark.sweep)]


def gamma_points(dtype):
    """Shapes, and samples up to three deviations from the mean. None is where the CPU changes its
    method, since a difference across that would magnify the step."""
    shape, deviations = torch.cartesian_prod(
        torch.logspace(-3, 4, 22), torch.tensor([-2.9, -1, -0.01, 0, 0.5, 1.5, 2.9])
    ).T
    return shape.to(dtype), (shape + deviations * shape.sqrt()).abs().clamp_min(1e-6).to(dtype)


def slope_of(function, shape):
    """By a central difference in float64."""
    step = 1e-5 * torch.minimum(shape, shape.sqrt())
    return (function(shape + step) - function(shape - step)) / (2 * step)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("function", [torch.igamma, torch.igammac], ids=["lower", "upper"])
def test_the_incomplete_gamma_function_keeps_the_digits_of_its_tails(dev, function, dtype):
    ends = torch.tensor([-1, 0, 1, INF, NAN], dtype=dtype)
    shape, x = torch.cat([torch.stack(gamma_points(dtype)), torch.cartesian_prod(ends, ends).T], 1)
    want = function(shape.double(), x.double()).to(dtype)
    tolerance = 1e-5 if dtype == torch.float32 else 1e-7  # The CPU's own error.
    assert_same(function(shape.to(dev), x.to(dev)), want, rtol=tolerance, atol=1e-35)


def test_a_gamma_sample_moves_with_its_quantile(dev):
    """The CPU's kernel only approximates this, so the reference is the definition."""
    shape, x = gamma_points(torch.float32)
    a, at = shape.double(), x.double()
    smaller_tail = slope_of(lambda a: torch.igammac(a, at).where(x > shape, -a.igamma(at)), a)
    want = smaller_tail / dist.Gamma(a, 1.0).log_prob(at).exp()
    got = torch._standard_gamma_grad(shape.to(dev), x.to(dev))
    assert_same(got, want.float(), rtol=2e-5, atol=0)


def test_a_beta_sample_moves_with_its_quantile(dev):
    """With a whole second shape b, the distribution function is a sum of b terms."""
    a, b, x = torch.cartesian_prod(
        torch.tensor([2**-6, 0.5, 3, 40]), torch.tensor([1.0, 2, 9]), torch.linspace(0.02, 0.7, 8)
    ).T
    at, j = x.double(), torch.arange(9.0).double()[:, None]

    def below(a):
        logs = (a + j).lgamma() - a.lgamma() - (j + 1).lgamma() + a * at.log() + j * (-at).log1p()
        return (logs.exp() * (j < b)).sum(0)

    density = dist.Beta(a.double(), b.double()).log_prob(at).exp()
    want = -slope_of(below, a.double()) / density / (1 - at)
    got = torch._dirichlet_grad(x.to(dev), a.to(dev), (a + b).to(dev))
    assert_same(got, want.float(), rtol=1e-4, atol=0)


def assert_drawn_from(draws, distribution):
    """Each row of draws has its own parameters."""
    counts = torch.arange(1500.0).double()
    expected = distribution.log_prob(counts).nan_to_num(-INF, -INF).exp().cumsum(1)
    found = torch.stack([row.long().bincount(minlength=len(counts)) for row in draws.cpu()])
    assert (found.cumsum(1) / COUNT - expected).abs().max() < BOUND


def test_poisson_draws_on_both_sides_of_the_switch(dev):
    torch.manual_seed(0)
    rates = torch.tensor([0, 0.01, 2.5, 9.99, 10, 37.3, 1000])[:, None]
    draws = torch.poisson(rates.expand(-1, COUNT).contiguous().to(dev))
    assert_drawn_from(draws, dist.Poisson(rates.double()))

    large = torch.poisson(torch.full((2, COUNT), 1e9).to(dev)).cpu().double()
    shares = dist.Normal(1e9, 1e9**0.5).cdf(large).sort().values
    assert (shares - torch.linspace(0, 1, COUNT)).abs().max() < BOUND


@pytest.mark.sweep
def test_binomial_draws_on_both_sides_of_the_switch(dev):
    torch.manual_seed(0)
    cases = [(0, 0.5), (1, 0.3), (19, 0.5), (20, 0.5), (100, 0.89), (1000, 0.995), (1e9, 2e-8)]
    n, p = torch.tensor(cases).T[..., None]
    draws = torch.binomial(*(each.expand(-1, COUNT).contiguous().to(dev) for each in (n, p)))
    assert_drawn_from(draws, dist.Binomial(n.double(), p.double(), validate_args=False))


def test_a_negative_rate_raises(dev, module):
    with pytest.raises(RuntimeError, match="Poisson rate"):
        torch.poisson(torch.full((2, COUNT), -1.0).to(dev))
        module.synchronize()


def test_dirichlet_draws_with_shapes_so_small_that_gamma_draws_underflow(dev):
    """A part of Dirichlet(a, 1) has the distribution function x^a."""
    torch.manual_seed(0)
    shapes = torch.tensor([[0.3, 1], [40, 1], [1e-6, 3e-6]])[:, None].repeat(1, COUNT, 1)
    draws = torch._sample_dirichlet(shapes.to(dev)).cpu()
    shares = (draws[:2, :, 0] ** shapes[:2, :, 0]).sort().values
    assert (shares - torch.linspace(0, 1, COUNT)).abs().max() < BOUND
    assert abs((draws[2, :, 0] > 0.5).float().mean() - 0.25) < BOUND
    assert ((draws > 0) & (draws < 1)).all()


@pytest.mark.parametrize(
    "name",
    [
        "legendre_polynomial_p",
        pytest.param("hermite_polynomial_he", marks=pytest.mark.sweep),
        pytest.param("hermite_polynomial_h", marks=pytest.mark.sweep),
        pytest.param("laguerre_polynomial_l", marks=pytest.mark.sweep),
    ],
)
def test_polynomials_of_degrees_beyond_one_turn(dev, name):
    points = torch.tensor([-3, -1, -0.3, 0, 0.9, 1, 50, INF, NAN], dtype=torch.float64)
    degrees = torch.tensor([-1, 0, 1, 2.5, 16, 17, 18, 33, 100, 513, NAN], dtype=torch.float64)
    x, n = torch.cartesian_prod(points, degrees).T.contiguous()
    polynomial = getattr(torch.special, name)
    assert_like_cpu(dev, lambda d: (polynomial(x.to(d), n.to(d)), polynomial(x.to(d), 18)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_airys_function_where_it_oscillates_and_where_it_decays(dev, dtype):
    x = torch.cat([torch.linspace(-12, 20, 129), torch.tensor([-500, -1e20, -INF, INF, NAN])])
    x = x.to(dtype)
    want = torch.special.airy_ai(x.double()).to(dtype)
    got = torch.special.airy_ai(x.to(dev))
    tolerance = 1e-6 if dtype == torch.float32 else 1e-10
    assert_same(got, want, rtol=0, atol=tolerance)
    assert_same(got.cpu()[x > 0], want[x > 0], rtol=tolerance, atol=0)


@pytest.mark.sweep
def test_every_distribution_samples_and_scores_on_the_device(dev):
    def positive(*shape):
        return (torch.rand(shape) + 1).to(dev).requires_grad_()

    chance = positive(3) / 4
    for each in (
        dist.Beta(positive(3), positive(3)),
        dist.Binomial(30, chance),
        dist.Chi2(positive(3)),
        dist.ContinuousBernoulli(chance),
        dist.Dirichlet(positive(2, 3)),
        dist.FisherSnedecor(positive(3), positive(3)),
        dist.Geometric(chance),
        dist.Gumbel(positive(3), positive(3)),
        dist.InverseGamma(positive(3), positive(3)),
        dist.Kumaraswamy(positive(3), positive(3)),
        dist.LKJCholesky(3, positive(2)),
        dist.Multinomial(5, chance),
        dist.MultivariateNormal(positive(3), positive(3).diag()),
        dist.NegativeBinomial(positive(3), chance),
        dist.Poisson(positive(3)),
        dist.RelaxedOneHotCategorical(positive(1), chance),
        dist.StudentT(positive(3)),
        dist.VonMises(positive(3), positive(3)),
        dist.Weibull(positive(3), positive(3)),
        dist.Wishart(positive(1) + 3, positive(3).diag()),
    ):
        score = each.log_prob(each.rsample() if each.has_rsample else each.sample()).sum()
        score.backward(retain_graph=True)
        assert score.device.type == dev and score.isfinite(), each
