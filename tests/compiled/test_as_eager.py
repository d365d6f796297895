"""A compiled function has eager mode's layouts, random numbers and rules."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from torch.utils.checkpoint import checkpoint
from torch_graft import register_rule

LAYERS = {
    "conv2d": lambda x: F.conv2d(x, x[:, :, :3, :3]),
    "reflect": lambda x: F.pad(x, (1, 2, 2, 1), "reflect"),
    "constant": lambda x: F.pad(x.transpose(0, 3), (1, 2)),
    "stack": lambda x: torch.stack([x[0], x[1]], 3),
    "nearest": lambda x: F.interpolate(x[0], scale_factor=2),
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_view_that_works_eagerly_compiles(dev, dynamic):
    x = noise(2, 4, 5, 6).to(dev, memory_format=torch.channels_last)
    results = [layer(x) for layer in LAYERS.values()]
    orders = [sorted(range(y.dim()), key=y.stride, reverse=True) for y in results]

    def function(x):
        made = [layer(x) for layer in LAYERS.values()]
        flat = [y.permute(order).view(-1) for y, order in zip(made, orders, strict=True)]
        return flat + [y.as_strided((3, 4), (7, 1)).clone() for y in made]

    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic)
    for got, want in zip(compiled(x), function(x), strict=True):
        assert_same(got, want.cpu(), rtol=1e-4, atol=1e-4)


def draws_in_vain(x):
    torch.rand(3, device=x.device)
    F.dropout(x.sin())
    x.detach().clone().uniform_()
    return F.dropout(x * torch.rand_like(x))


@pytest.mark.parametrize("way", ["inference", "training", "checkpoint"])
def test_an_unused_draw_is_still_made(dev, module, way):
    def function(x):
        if way == "checkpoint":
            return checkpoint(draws_in_vain, x, use_reentrant=False)
        return draws_in_vain(x)

    def outcome(run):
        x = noise(64).to(dev).requires_grad_(way != "inference")
        module.manual_seed(5)
        y = run(x)
        gradients = torch.autograd.grad(y.sum(), x) if x.requires_grad else ()
        return y, *gradients, torch.rand(4, device=dev)

    compiled = torch.compile(function, fullgraph=True)
    for got, want in zip(outcome(compiled), outcome(function), strict=True):
        assert_same(got, want.cpu())


@pytest.mark.filterwarnings("ignore:graft. a compiled graph runs op by op")
def test_a_later_rule_applies_to_an_op_that_was_taken_apart(dev):
    """Dropout is taken apart too, by a rule of its own."""
    compiled = torch.compile(lambda x: torch.nn.functional.dropout(x).logsumexp(0) + 1)
    x = torch.zeros(1, 2, device=dev)
    assert compiled(x).tolist() == [1, 1]
    with register_rule("logsumexp.default", dev, lambda x, dim: x[0] + 7):
        assert compiled(x).tolist() == [8, 8]
    assert compiled(x).tolist() == [1, 1]
