"""A plugin may decline a program in `translate` or in `compile`. The host remembers each answer,
so every test has sizes of its own."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise

either_slot = pytest.mark.parametrize(("slot", "size"), [("translate", 11), ("compile", 12)])


@either_slot
def test_an_op_falls_back_and_is_offered_once(dev, plugin, fallbacks, slot, size):
    plugin.declines(**{slot: "tanh"})
    x = noise(size)
    on_device = x.to(dev, copy=True)
    for _ in range(3):
        assert_same(on_device.tanh_(), x.tanh_())
    assert (sum(fallbacks().values()), plugin.declined_count) == (3, 1)


def test_other_numbers_do_not_compile_it_again(dev, plugin, fallbacks):
    plugin.declines(compile="pow")
    x = noise(13).abs()
    for exponent in (1.1, 1.2, 1.3):
        assert_same(x.to(dev) ** exponent, x**exponent)
    assert (sum(fallbacks().values()), plugin.declined_count) == (3, 1)


def test_a_forbidden_fallback_raises_and_writes_nothing(dev, module, plugin):
    plugin.declines(translate="tanh")
    x = noise(14).to(dev)
    with module.fallback_policy("error"), pytest.raises(RuntimeError, match="aten::tanh"):
        x.tanh_()
    assert_same(x, noise(14), rtol=0, atol=0)


@either_slot
def test_a_whole_op_gives_way_to_its_expansion(dev, plugin, fallbacks, slot, size):
    plugin.declines(**{slot: "conv"})
    x, weight = noise(2, 3, size), noise(4, 3, 3)
    for _ in range(2):
        assert_like_cpu(dev, lambda device: F.conv1d(x.to(device), weight.to(device)))
    assert "matmul" in plugin.seen
    assert (fallbacks(), plugin.declined_count) == ({}, 1)


def test_an_expansion_may_be_declined_in_turn(dev, plugin, fallbacks):
    x = noise(3, 15)
    plugin.declines(translate="topk", compile="argsort")
    assert_like_cpu(dev, lambda device: x.to(device).topk(4))
    assert (fallbacks(), plugin.declined_count) == ({}, 2)
    plugin.declines(translate="topk", compile="gather")
    assert_like_cpu(dev, lambda device: x.to(device).topk(5))
    assert fallbacks() == {"aten::topk": 1}


def test_a_loop_that_is_declined_half_way(dev, module, plugin, fallbacks):
    plugin.declines(translate="div")
    a, b = noise(5, 5) + 4 * torch.eye(5), noise(5, 3)
    given, launches = (a.to(dev), b.to(dev)), []
    for _ in range(2):
        before = module.program_stats()["launched"]
        got = torch.linalg.solve_triangular(*given, upper=True)
        launches.append(module.program_stats()["launched"] - before)
        assert_same(got, torch.linalg.solve_triangular(a, b, upper=True))
    assert launches[0] > launches[1] == 0
    assert (sum(fallbacks().values()), plugin.declined_count) == (2, 1)


def step(x, weight, total):
    y = F.conv1d((x * 2 + 1).sin(), weight).relu()
    z = (y.tanh() * y).cos() + y
    total.add_(z.sum(0))
    x.mul_(0.5)
    return z, y.amax(1)


@pytest.mark.parametrize(
    ("declines", "size", "fallen_back"),
    [
        ({"longer_than": 24}, 16, {}),
        ({"compile": "conv"}, 17, {}),
        ({"translate": "tanh"}, 18, {"aten::tanh": 3}),
    ],
    ids=["too long", "a whole op", "a primitive"],
)
def test_a_graph_runs_in_pieces(dev, module, plugin, fallbacks, declines, size, fallen_back):
    plugin.declines(**declines)
    ours, theirs = (
        [each.to(device) for each in (noise(2, 3, size), noise(4, 3, 3), noise(4, size - 2))]
        for device in (dev, "cpu")
    )
    compiled = torch.compile(step, fullgraph=True, dynamic=False)
    declined = []
    for _ in range(3):
        before = module.program_stats()["launched"]
        for got, want in zip([*compiled(*ours), *ours], [*step(*theirs), *theirs], strict=True):
            assert_same(got, want)
        assert 1 < module.program_stats()["launched"] - before < 10
        declined.append(plugin.declined_count)
    assert 0 < declined[0] == declined[2]
    assert fallbacks() == fallen_back
