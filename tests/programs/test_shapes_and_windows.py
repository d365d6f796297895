"""Lowerings that index, count, pool and resample, where PyTorch's samples do not reach."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise
from torch import nn

NAN, INF = float("nan"), float("inf")
CLOSELY = {"rtol": 1e-4, "atol": 1e-4}


def with_gradients(function, *inputs):
    def compute(device):
        leaves = [x.detach().to(device).requires_grad_() for x in inputs]
        y = function(*leaves)
        return y, torch.autograd.grad(y, leaves, noise(*y.shape, seed=9).to(device, y.dtype))

    return compute


def test_sizes_follow_the_data_and_not_an_earlier_call(dev):
    def compute(device):
        x = noise(30, 40).to(device)
        return [(x[x > limit], (x > limit).nonzero()) for limit in (0, 1, 9, 0)]

    assert_like_cpu(dev, compute)


def test_each_mask_sizes_an_out_tensor_anew(dev):
    x = torch.arange(5.0)
    for mask in (x == 0, x > 1, x > 2):
        out = torch.empty(0, device=dev)
        torch.ops.aten.index.Tensor_out(x.to(dev), [mask.to(dev)], out=out)
        assert out.tolist() == x[mask].tolist()


def test_masks_mix_with_other_indices(dev):
    rows, columns = torch.tensor([True, False, True]), torch.tensor([False, True, False, True])

    def compute(device):
        x, a, b = noise(3, 2, 4).to(device), rows.to(device), columns.to(device)
        picked = x[a, :, b]
        x[:, :, b] = 7
        x[a] = noise(2, 2, 4, seed=1).to(device)
        return picked, x

    assert_like_cpu(dev, compute)


def test_each_nan_is_unique(dev):
    x = torch.tensor([3, NAN, -INF, 3, NAN, 0, 3])
    assert_like_cpu(dev, lambda d: x.to(d).unique(return_inverse=True, return_counts=True))


@pytest.mark.parametrize("right", [False, True])
def test_a_long_search_agrees_about_ties_and_nans(dev, right):
    sequence = torch.cat([(noise(70_000) * 99).round().sort().values, torch.full([900], NAN)])
    values = torch.cat([(noise(50, seed=1) * 150).round(), torch.tensor([NAN, INF, -INF])])
    assert_like_cpu(dev, lambda d: torch.searchsorted(sequence.to(d), values.to(d), right=right))


@pytest.mark.parametrize("length", [1, 2, 3, 4, 8, 256, 512])
def test_a_search_reaches_every_gap(dev, length):
    """Each power of two takes one more step."""
    sequence, values = torch.arange(length) * 2, torch.arange(length + 1) * 2 - 1
    assert_same(torch.searchsorted(sequence.to(dev), values.to(dev)), torch.arange(length + 1))


def test_a_failed_assertion_raises_by_the_next_wait(dev, module):
    torch._assert_async(torch.ones(1, device=dev), "it holds")
    module.synchronize()
    with pytest.raises(RuntimeError, match="it fails"):
        torch._assert_async(torch.zeros(1, device=dev), "it fails")
        module.synchronize()


def test_repeats_must_add_up_to_a_stated_size(dev, module):
    repeats = torch.tensor([2, 0, 3])
    assert_like_cpu(dev, lambda d: torch.repeat_interleave(repeats.to(d), output_size=5))
    with pytest.raises(RuntimeError, match="output_size"):
        torch.repeat_interleave(repeats.to(dev), output_size=4)
        module.synchronize()


def test_renorm_shrinks_a_repeated_row_once(dev):
    index = torch.tensor([1, 1, 3, 1])
    assert_like_cpu(dev, lambda d: torch.embedding_renorm_(noise(5, 9).to(d), index.to(d), 1, 2))


@pytest.mark.parametrize("mode", ["mean", "max"])
def test_bags_may_be_empty_or_all_padding(dev, mode):
    index, offsets = torch.tensor([4, 1, 2, 2, 0, 4, 4]), torch.tensor([0, 2, 2, 4, 7])

    def bags(w):
        return F.embedding_bag(
            index.to(w.device), w, offsets.to(w.device), mode=mode, padding_idx=2
        )

    assert_like_cpu(dev, with_gradients(bags, noise(5, 3)))


@pytest.mark.parametrize(
    ("weight", "settings"),
    [
        ((4, 1, 3, 2), {"groups": 4, "stride": 2, "padding": (2, 1), "dilation": (2, 1)}),
        ((6, 4, 1, 1), {}),
        ((6, 4, 1, 1), {"padding": 1}),
    ],
)
def test_depthwise_and_pointwise_convolutions(dev, weight, settings):
    compute = with_gradients(
        lambda x, w: F.conv2d(x, w, **settings), noise(2, 4, 9, 8), noise(*weight, seed=1)
    )
    assert_like_cpu(dev, compute, **CLOSELY)


def test_batch_norm_takes_float32_parameters_beside_16_bits(dev):
    def compute(device):
        layer = nn.BatchNorm1d(3).to(device)
        return layer(noise(8, 3).bfloat16().to(device)), layer.running_mean, layer.running_var

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize("wrap", [lambda function: function, torch.compile], ids=["eager", "graph"])
def test_group_norm_keeps_float32_statistics_beside_float32_parameters(dev, wrap):
    """The mean is 257.5, which bfloat16 would round to 258."""
    x = torch.tensor([[[256, 258], [258, 258]]], dtype=torch.bfloat16, device=dev)
    weight = torch.ones(2, device=dev, requires_grad=True)
    wrap(lambda x, weight: F.group_norm(x, 1, weight))(x, weight).float().sum().backward()
    assert_same(weight.grad, torch.tensor([-2, 2]) / 3**0.5, **CLOSELY)


GRADIENTS_AT_NAN = {
    "cdist": lambda x: torch.cdist(x, x.detach()[1:] + 1, p=1),
    "cdist of the largest": lambda x: torch.cdist(x, x.detach()[1:] + 1, p=INF),
    "pdist": lambda x: F.pdist(x, p=1),
}


@pytest.mark.parametrize("name", GRADIENTS_AT_NAN)
def test_a_gradient_at_a_nan(dev, name):
    def compute(device):
        x = torch.tensor([[NAN, 0.25], [0.5, 0.75]], device=device, requires_grad=True)
        return torch.autograd.grad(GRADIENTS_AT_NAN[name](x).sum(), x)

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize("count", [9, 10])
def test_isin_promotes_as_the_cpu_does(dev, module, count):
    x, tested = torch.tensor(300), torch.full([count], 44, dtype=torch.uint8)
    assert_like_cpu(dev, lambda d: torch.isin(x.to(d), tested.to(d, x.dtype)))
    with module.fallback_policy("allow"):
        assert_like_cpu(dev, lambda d: torch.isin(x.to(d), tested.to(d)))


@pytest.mark.parametrize(("sizes", "beta"), [([5], 0), ([1, 2, 3], 1)])
def test_a_bias_that_does_not_broadcast_is_refused(dev, module, sizes, beta):
    bias, left, right = (noise(*each).to(dev) for each in (sizes, [2, 2], [2, 3]))
    with module.fallback_policy("allow"), pytest.raises(RuntimeError, match="expand"):
        torch.addmm(bias, left, right, beta=beta)


@pytest.mark.parametrize("exponent", [2**24 + 1, 2**24 + 2, -(2.0**30) - 1])
def test_a_large_odd_power_keeps_the_sign(dev, exponent):
    x = torch.tensor([-1.0, 1, -2, -0.5])
    assert_same(x.to(dev).pow(exponent), x.double().pow(exponent).float())


def test_weight_norm(dev):
    assert_like_cpu(dev, with_gradients(torch._weight_norm, noise(4, 5), noise(4, 1, seed=1)))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear"])
def test_a_wide_image_is_resized_from_the_same_pixels(dev, mode):
    compute = with_gradients(lambda x: F.interpolate(x, (5, 738), mode=mode), noise(1, 2, 7, 246))
    assert_like_cpu(dev, compute, **CLOSELY)


def test_an_encoder_layer_infers_in_one_op(dev):
    hidden = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])

    def compute(device):
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().to(device)
        with torch.no_grad():
            return layer(noise(2, 5, 8).to(device), src_key_padding_mask=hidden.to(device))

    assert_like_cpu(dev, compute, **CLOSELY)
