"""Sizes that keep changing are padded. tests/compiler has the pass and the policy without XLA."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise

NAN = float("nan")


def made(module):
    stats = module.program_stats()
    return stats["compiled"] + stats["loaded"]


def assert_settles(dev, module, compute):
    """A later size compiles only if its storage changes class, or is steady for another op."""
    for n in range(43, 63):
        if n == 53:
            before = made(module)
        assert_like_cpu(dev, lambda device, n=n: compute(n, device), rtol=1e-5, atol=1e-5)
    assert made(module) - before <= 3


def test_a_growing_cache_compiles_seldom(dev, module):
    tokens = noise(100, 2, 3, 1, 10)
    cache, before = tokens[0].to(dev), made(module)
    for length in range(2, 101):
        cache = torch.cat([cache, tokens[length - 1].to(dev)], 2)
        assert_same(cache, torch.cat([*tokens[:length]], 2), rtol=0, atol=0)
        assert cache.untyped_storage().nbytes() == cache.nbytes
    assert made(module) - before <= 25


def written_in_part(n, device):
    whole = noise(5, 64).to(device)
    whole[1:, 2:n].neg_()
    return whole


def bools_in_bytes(n, device):
    raw = torch.full((3, 64), 7, dtype=torch.uint8).to(device)
    raw.view(torch.bool)[:, :n].logical_not_()
    return raw


def keys(n):
    return noise(3, n).round().index_fill(1, torch.tensor([2, 9]), NAN)


def attention(n, device):
    query, key = noise(1, 3, 1, 10).to(device), noise(1, 3, n, 10, seed=1).to(device)
    return F.scaled_dot_product_attention(query, key, key)


def convolution(n, device):
    return F.conv2d(noise(n, 2, 5, 7).to(device), noise(3, 2, 3, 3).to(device), padding=1)


OPS = {
    "attention": attention,
    "sort": lambda n, device: keys(n).to(device).sort(stable=True),
    "descending": lambda n, device: keys(n).to(device).sort(stable=True, descending=True),
    "topk": lambda n, device: (-noise(3, n).abs()).to(device).topk(4),
    "cumsum": lambda n, device: noise(3, n).to(device).cumsum(1),
    "argmax": lambda n, device: (-noise(3, n).abs()).to(device).argmax(1),
    "pad": lambda n, device: F.pad(noise(3, n).to(device), (2, 1, -1, 1), value=5),
    "bfloat16 product": lambda n, device: (
        noise(3, n).round().bfloat16().to(device) @ noise(n, 3).round().bfloat16().to(device)
    ),
    "convolution": convolution,
    "pooling": lambda n, device: F.avg_pool2d(noise(n, 1, 5, 6).to(device), 2),
    "fft": lambda n, device: torch.fft.rfft(noise(n, 6).to(device)),
    "embedding": lambda n, device: F.embedding(torch.arange(n).to(device), noise(n, 3).to(device)),
    "last column": lambda n, device: noise(3, n).to(device)[:, -1].exp(),
    "part of a storage": written_in_part,
    "bools in bytes": bools_in_bytes,
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", OPS)
def test_an_op_is_padded(dev, module, name):
    assert_settles(dev, module, OPS[name])


@pytest.mark.sweep
def test_padding_changes_no_random_number(dev, module):
    def draw(n):
        torch.manual_seed(1)
        return torch.rand(3, n, device=dev).cpu().flatten()

    shortest = draw(150)
    for n in range(151, 170):
        if n == 160:
            before = made(module)
        assert torch.equal(draw(n)[:400], shortest[:400])
    assert made(module) - before <= 3


@pytest.mark.sweep
def test_an_index_into_the_padding_is_refused(dev):
    for n in range(33, 46):
        F.embedding(torch.arange(n).to(dev), noise(n, 5).to(dev)).cpu()
    with pytest.raises(RuntimeError, match="out of range"):
        F.embedding((torch.arange(46) + 1).to(dev), noise(46, 5).to(dev)).cpu()


@pytest.mark.sweep
def test_a_graph_with_dynamic_sizes_is_padded(dev, module):
    def function(x, weight):
        hidden = (x @ weight).relu()
        scores = (hidden @ hidden.mT / x.shape[1]).tril().softmax(-1)
        return (scores @ x).mean(1), hidden[:, -1]

    torch.compiler.reset()
    compiled, weight = torch.compile(function, dynamic=True, fullgraph=True), noise(7, 5)

    def compute(n, device):
        run = function if device == "cpu" else compiled
        return run(noise(3, n, 7).to(device), weight.to(device))

    assert_settles(dev, module, compute)


@pytest.mark.sweep
def test_an_op_that_cannot_be_padded_is_named_once(dev):
    weight = noise(1, 1, 3).to(dev)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(100, 168):
            F.conv1d(noise(1, 1, n).to(dev), weight)
    assert len(caught) == 1 and "aten::convolution 64 times" in str(caught[0].message)
