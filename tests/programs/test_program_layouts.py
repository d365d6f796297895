"""A program gives its results the layout that the op has by every other route."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise


def convolution(x):
    weight = noise(4, 4, 2, 2, seed=1).to(x.device).requires_grad_()
    y = F.conv2d(x.requires_grad_(), weight)
    return y, *torch.autograd.grad(y, (x, weight), noise(*y.shape).to(x.device))


@pytest.mark.parametrize(
    "compute",
    [
        convolution,
        lambda x: (F.pad(x, (1, 2, 2, 1), "reflect"),),
        lambda x: (F.pixel_shuffle(x, 2), x.nonzero()),  # These size their own results.
        lambda x: (x[:, x[0, :, 0, 0] > 0], x[x[:, 0, 0, 0] == x[0, 0, 0, 0], x[0, :, 0, 0] < 9]),
    ],
)
def test_channels_last_inputs_give_the_cpus_strides(dev, module, compute):
    x = noise(2, 4, 4, 6).contiguous(memory_format=torch.channels_last)
    with module.fallback_policy("error"):
        results = compute(x.to(dev))
    for got, want in zip(results, compute(x), strict=True):
        assert got.stride() == want.stride()
        assert_same(got, want, rtol=1e-4, atol=1e-4)


def test_an_empty_nonzero_has_the_strides_of_the_cpu(dev):
    assert torch.zeros(2, 3, device=dev).nonzero().stride() == torch.zeros(2, 3).nonzero().stride()
