"""Generators, and the quality of what they draw."""

import math
import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same
from torch.utils.checkpoint import checkpoint

DRAWS = {
    "rand": lambda d: torch.rand(64, device=d),
    "randn": lambda d: torch.randn(64, device=d),
    "few normals": lambda d: torch.randn(3, device=d, dtype=torch.double),
    "randint": lambda d: torch.randint(1000, (64,), device=d),
    "randperm": lambda d: torch.randperm(64, device=d),
    "multinomial": lambda d: torch.multinomial(torch.ones(99, device=d), 16),
    "bernoulli": lambda d: torch.bernoulli(torch.full((64,), 0.5, device=d)),
    "poisson": lambda d: torch.poisson(torch.full((64,), 9.0, device=d)),
    "gamma": lambda d: torch.distributions.Gamma(torch.ones(64, device=d), 1).sample(),
    "dropout": lambda d: F.dropout(torch.ones(64, device=d)),
    "dropout2d": lambda d: F.dropout2d(torch.ones(1, 64, 1, 1, device=d)),
    "rrelu": lambda d: F.rrelu(-torch.ones(64, device=d), training=True),
    "attention": lambda d: F.scaled_dot_product_attention(
        *torch.ones(3, 1, 1, 32, 2, device=d), dropout_p=0.5
    ),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_seed_repeats_draws_and_the_cpus_generator_is_left_alone(dev, draw):
    def after_seeding(seed):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            torch.manual_seed(seed)
        cpu_state, draws = torch.get_rng_state(), [draw(dev).tolist(), draw(dev).tolist()]
        assert torch.equal(torch.get_rng_state(), cpu_state)
        return draws

    first, second = after_seeding(5)
    assert after_seeding(5) == [first, second] and first != second
    assert after_seeding(6)[0] != first != after_seeding(5 + 2**32)[0]


def test_own_generator(dev, module):
    generator, default_state = torch.Generator(dev).manual_seed(3), module.get_rng_state()
    state, twin = generator.get_state(), pickle.loads(pickle.dumps(generator))
    first = torch.randn(16, device=dev, generator=generator)
    assert not torch.equal(torch.randn(16, device=dev, generator=generator), first)
    assert torch.equal(torch.randn(16, device=dev, generator=generator.set_state(state)), first)
    assert torch.equal(torch.randn(16, device=dev, generator=twin), first)
    assert generator.initial_seed() == 3 and torch.equal(module.get_rng_state(), default_state)
    with pytest.raises(RuntimeError, match="wrong size"):
        generator.set_state(torch.get_rng_state())


def test_generator_of_the_wrong_device_raises(dev):
    with pytest.raises(RuntimeError, match=f"Expected a '{dev}' device type for generator"):
        torch.rand(2, device=dev, generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.empty(2).uniform_(generator=torch.Generator(dev))


@pytest.mark.on("sim")
def test_each_device_has_its_own_state(module):
    torch.manual_seed(1)
    states = module.get_rng_state_all()
    first = torch.rand(4, device="sim:1")
    assert torch.equal(module.get_rng_state(0), states[0])
    assert not torch.equal(module.get_rng_state("sim:1"), states[1])
    module.set_rng_state_all(states)
    assert torch.equal(torch.rand(4, device="sim:1"), first) and module.initial_seed() == 1


def test_chances_are_drawn_against_in_double_precision(dev):
    """A float32 draw would let a chance of 1e-12 happen once in 2^24."""
    chances = torch.linspace(0, 1, 256)
    for draw in (torch.bernoulli, lambda p: torch.bernoulli(p, out=torch.empty_like(p))):
        outcomes = []
        for given in (chances, chances.double()):
            torch.manual_seed(0)
            outcomes.append(draw(given.to(dev)).tolist())
        assert outcomes[0] == outcomes[1]


def test_fork_rng(dev):
    with torch.random.fork_rng(devices=[0], device_type=dev):
        inside = torch.rand(8, device=dev)
    assert torch.equal(torch.rand(8, device=dev), inside)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_replays_dropout(dev, reentrant):
    x = torch.ones(256, device=dev, requires_grad=True)
    y = checkpoint(lambda t: F.dropout(t, 0.5), x, use_reentrant=reentrant)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 256
    assert_same(x.grad, y.cpu())


def test_consecutive_small_draws_are_uniform_and_unrelated(dev):
    """Each op starts a new sequence, so its first values are the ones that could be poor."""
    torch.manual_seed(0)
    count = 4000
    values = torch.cat([torch.rand(1, device=dev) for _ in range(count)]).cpu()
    gap = (values.sort().values - torch.linspace(0, 1, count)).abs().max()
    assert gap < math.sqrt(math.log(2 / 1e-6) / (2 * count))
    assert torch.corrcoef(torch.stack([values[1:], values[:-1]]))[0, 1].abs() < 5 / math.sqrt(count)


@pytest.mark.parametrize("p", [0.1, 0.75])
def test_dropout_keeps_its_share_and_scales(dev, p):
    torch.manual_seed(0)
    count = 100_000
    y = F.dropout(torch.ones(count, device=dev), p).cpu()
    assert_same(y.unique(), torch.tensor([0, 1 / (1 - p)]))
    assert abs((y == 0).sum() - p * count) < 5 * math.sqrt(count * p * (1 - p))


def test_another_librarys_cpu_kernel_draws_from_the_devices_generator(dev, module):
    with torch.library._scoped_library("drawing", "FRAGMENT") as library:
        library.define("jitter(Tensor a) -> Tensor")
        library.impl("jitter", lambda a: a + torch.rand_like(a) + torch.randn(a.shape), "CPU")
        x, cpu_state = torch.zeros(8, device=dev), torch.get_rng_state()
        module.manual_seed(3)
        first, second = (torch.ops.drawing.jitter(x) for _ in range(2))
        module.manual_seed(3)
        assert torch.equal(torch.ops.drawing.jitter(x), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), cpu_state)
