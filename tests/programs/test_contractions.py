"""Tiled products and implicit GEMM. Small whole numbers have exact sums, in any order."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}


def whole(*sizes, dtype=torch.float32):
    return torch.randint(-3, 4, sizes, generator=torch.Generator().manual_seed(sum(sizes))).to(
        dtype
    )


def assert_exact(dev, function, *inputs):
    got = function(*(x.to(dev) for x in inputs))
    torch.testing.assert_close(got, function(*inputs), check_device=False, **EXACTLY)


def all_passes(convolve):
    def compute(x, weight, bias):
        leaves = [each.detach().requires_grad_() for each in (x, weight, bias)]
        y = convolve(*leaves)
        return y, torch.autograd.grad(y, leaves, whole(*y.shape).to(y))

    return compute


@pytest.mark.parametrize("order", ["NN", "NT", "TN"])
def test_products_that_span_several_blocks_and_end_inside_a_tile(dev, order):
    for m, k, n in ((1031, 67, 531), (7, 2111, 113), (301, 403, 17)):
        a = whole(k, m).T if order[0] == "T" else whole(m, k)
        b = whole(n, k).T if order[1] == "T" else whole(k, n)
        assert_exact(dev, torch.addmm, whole(n), a, b)


def test_products_of_other_dtypes(dev):
    assert_exact(dev, torch.bmm, whole(3, 37, 50).double(), whole(3, 50, 29).double())
    assert_exact(dev, torch.mm, whole(37, 50).bfloat16(), whole(50, 70).bfloat16())
    assert_exact(dev, torch._int_mm, 40 * whole(37, 56).char(), 40 * whole(56, 72).char())


def test_a_nan_reaches_only_its_own_row_and_column(dev):
    a, b = whole(45, 37), whole(37, 83)
    a[44, 36], b[0, 82] = float("nan"), float("inf")
    assert_exact(dev, torch.mm, a, b)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_seeded_convolutions(dev, layout):
    draw = random.Random(0)
    for stride, taps, padding in ((1, 3, 1), (2, 3, 1), (3, 2, 0), (2, 5, 3)):
        inputs, outputs = draw.randint(17, 24), draw.randint(17, 40)
        x = whole(2, inputs, draw.randint(9, 20), draw.randint(9, 20))
        tensors = [
            each.to(memory_format=layout) for each in (x, whole(outputs, inputs, taps, taps))
        ]
        compute = all_passes(lambda *args: F.conv2d(*args, stride, padding))  # noqa: B023
        assert_exact(dev, compute, *tensors, whole(outputs))


def test_a_depthwise_convolution(dev):
    compute = all_passes(lambda *args: F.conv2d(*args, padding=1, groups=88))
    assert_exact(dev, compute, whole(2, 88, 13, 11), whole(88, 1, 3, 3), whole(88))


def test_a_large_image_is_padded_on_some_sides_and_cut_on_others(dev):
    compute = all_passes(lambda *args: F.conv2d(*args, (2, 1), (1, 3), groups=88))
    assert_exact(dev, compute, whole(3, 88, 42, 13), whole(88, 1, 3, 3), whole(88))


def test_transposing_copies_that_end_inside_a_square(dev):
    for sizes in ((3, 275, 37), (2, 16, 531), (9, 7, 101)):
        x = torch.arange(float(math.prod(sizes))).view(sizes)
        assert_exact(dev, lambda x: x[:, 1:].mT.contiguous(), x)


def test_a_nan_in_a_strided_gradient_reaches_only_its_own_window(dev):
    gradient = whole(2, 20, 7, 7)
    gradient[1, 3, 2, 6] = float("nan")
    spread = lambda g, w: F.conv_transpose2d(g, w, stride=2, padding=1)  # noqa: E731
    assert_exact(dev, spread, gradient, whole(20, 18, 3, 3))


@pytest.mark.parametrize(
    ("channels", "groups", "settings"),
    [
        (20, 1, {"stride": 2, "padding": 1, "output_padding": 1}),
        (20, 1, {"stride": 2, "dilation": 2}),
        (20, 20, {}),
        (2, 1, {}),
    ],
    ids=["phases", "spread out", "depthwise", "untiled"],
)
def test_an_infinite_weight_reaches_only_the_terms_that_it_is_in(dev, channels, groups, settings):
    gradient, weight = whole(2, channels, 7, 7), whole(channels, channels // groups, 3, 3)
    weight[1, 0, 0, 2], weight[0, 0, 2, 2] = float("inf"), -float("inf")
    weight[-1, -1, 1, 0] = float("nan")
    gradient[0, 1, 3, 3:5] = torch.tensor([0.0, -0.0])
    spread = lambda g, w: F.conv_transpose2d(g, w, groups=groups, **settings)  # noqa: E731
    got = spread(gradient.to(dev), weight.to(dev))
    expected = spread(gradient.double(), weight.double()).float()  # By a scatter, without oneDNN.
    torch.testing.assert_close(got.cpu(), expected, **EXACTLY)


@pytest.mark.on("ocl")
@pytest.mark.parametrize("depth", [1_000_003, 1 << 20])
def test_the_error_of_a_deep_product_does_not_grow_with_its_depth(dev, depth):
    """Equal terms round the same way each time. One float32 sum of them all is off by 1%."""
    x = torch.full((depth, 4), 0.1)
    x[-1] = 10
    got = x.to(dev).T @ x.to(dev)
    torch.testing.assert_close(got.cpu().double(), x.double().T @ x.double(), rtol=1e-4, atol=0)
