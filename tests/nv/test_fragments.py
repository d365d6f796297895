"""Generated kernels with matrix fragments: their values on the stand-in, which is no GPU, and the
cubins that NVRTC makes of them."""

import json

import cubins
import on_fragments
import pytest
import standin
import torch
from attending import check_dropout, results
from compare import assert_same, noise
from on_fragments import BF16, F16, whole
from support import ROOT, run
from torch.nn.functional import scaled_dot_product_attention as attend


@pytest.fixture(autouse=True)
def no_fallback(module):
    with module.fallback_policy("error"):
        yield


@pytest.fixture(scope="module")
def products(dev):
    options = f"driver={standin.LIBRARY},cublaslt=off"
    settings = {"GRAFT_OPTIONS": options, "GRAFT_FALLBACK": "error", "PYTHONPATH": ROOT / "tests"}
    done = run(on_fragments.__file__, **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", on_fragments.CASES)
def test_a_product_without_cublaslt_uses_fragments(products, name):
    assert products[name]["is_right"]
    assert products[name]["mma_kernels"] == 1
    assert products[name]["mma_bank_conflicts"] == 0


@pytest.mark.parametrize("name", on_fragments.ALIGNED)
def test_an_aligned_product_moves_whole_sectors_in_chunks(products, name):
    counts = products[name]
    assert counts["used_bytes"] >= 0.9 * counts["sector_bytes"]
    assert counts["used_bytes"] >= 32 * 8 * counts["requests"]


@pytest.mark.parametrize("name", on_fragments.PADDED)
def test_a_large_odd_product_is_padded_for_chunks(products, name):
    """One element at a time, a request has at most 64 bytes, as the copies' requests do."""
    assert products[name]["used_bytes"] > 80 * products[name]["requests"]


@pytest.mark.parametrize(
    ("dtype", "image", "filters", "layout", "settings"),
    [
        (BF16, (2, 16, 9, 7), (24, 16, 3, 3), torch.contiguous_format, {"padding": 1}),
        (BF16, (2, 16, 9, 7), (24, 16, 3, 3), torch.channels_last, {"padding": 1}),
        (BF16, (3, 24, 6, 4), (40, 24, 1, 1), torch.contiguous_format, {}),
        (F16, (3, 10, 13, 11), (14, 5, 2, 4), torch.contiguous_format, {"stride": 2, "groups": 2}),
    ],
)
def test_each_pass_of_a_convolution_uses_fragments(dev, dtype, image, filters, layout, settings):
    """Though cuBLASLt is there, which would need columns."""
    tensors = [whole(*shape, dtype=dtype).to(memory_format=layout) for shape in (image, filters)]

    def passes(device, wide):
        x, w = (each.to(device, wide).requires_grad_() for each in tensors)
        y = torch.nn.functional.conv2d(x, w, **settings)
        return y, *torch.autograd.grad(y, (x, w), whole(*y.shape, seed=1).to(y))

    standin.reset_counts()
    for got, want in zip(passes(dev, dtype), passes("cpu", torch.float64), strict=True):
        assert_same(got, want.to(dtype), rtol=0, atol=0)
    assert standin.counts()["mma_kernels"] == 3 and not standin.gemms()


def test_an_infinite_weight_does_not_meet_the_padding_of_a_gradient(dev):
    gradient, weight = whole(2, 24, 9, 7, dtype=BF16), whole(24, 16, 3, 3, dtype=BF16)
    weight[1, 0, 0, 2], weight[0, 5, 2, 2] = torch.inf, -torch.inf
    got = torch.conv_transpose2d(gradient.to(dev), weight.to(dev), padding=1)
    want = torch.conv_transpose2d(gradient.double(), weight.double(), padding=1)
    assert_same(got, want.to(BF16), rtol=0, atol=0)


def heads(count, length, width, seed):
    """They lie inside positions, as a projection leaves them."""
    return noise(1, length, count, width, seed=seed).transpose(1, 2)


def with_a_mask(query, key, value):
    """It hides all of one row, and the first block of keys from another."""
    mask = noise(query.size(2), key.size(2)).round()
    mask[3] = mask[5, :70] = -torch.inf
    return attend(query, key, value, mask.to(query))


def causally(*tensors):
    return attend(*tensors, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(
    ("dtype", "function", "shapes"),
    [
        (BF16, causally, [(2, 150, 64), (1, 150, 64), (1, 150, 64)]),
        (BF16, causally, [(2, 25, 7), (1, 97, 7), (1, 97, 19)]),
        (F16, with_a_mask, [(1, 40, 80), (1, 90, 80), (1, 90, 128)]),
    ],
)
def test_attention_is_three_kernels_with_fragments(dev, dtype, function, shapes):
    tensors = [heads(*shape, seed).to(dtype) for seed, shape in enumerate(shapes)]
    standin.reset_counts()
    got = results(dev, function, tensors)
    assert standin.counts()["mma_kernels"] == 3 and not standin.gemms()
    want = results("cpu", function, [each.double() for each in tensors])
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.cpu() - theirs).norm() <= torch.finfo(dtype).eps * theirs.norm()


def test_attentions_backward_drops_what_forward_did(dev):
    check_dropout(dev, attend, 27, BF16)


def test_float32_attention_is_fused_beside_cublaslt(dev):
    shapes = [(2, 150, 40), (1, 150, 40), (1, 150, 64)]
    tensors = [heads(*shape, seed) for seed, shape in enumerate(shapes)]
    standin.reset_counts()
    got = results(dev, causally, tensors)
    assert not standin.gemms()
    want = results("cpu", causally, [each.double() for each in tensors])
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.cpu() - theirs).norm() <= 2e-6 * theirs.norm()


@pytest.fixture(scope="module")
def sources(dev):
    return cubins.sources_of_products(cubins.LAYERS | {"float32": cubins.FLOAT32_ATTENTION})


@pytest.mark.parametrize("layer", cubins.LAYERS)
def test_a_full_size_layer_has_hmma_and_spills_nothing(sources, layer):
    assert len(sources[layer]) == 3  # Forward, and two for backward.
    for cubin in map(cubins.build, sources[layer]):
        assert "HMMA.16816.F32.BF16" in cubin.code
        assert "LDSM" in cubin.code and "LDG.E.128" in cubin.code
        assert cubin.local_bytes == 0


def test_float32_attention_keeps_its_panels_in_registers(sources):
    """The last kernel needs the most."""
    cubin = cubins.build(sources["float32"][-1])
    assert cubin.local_bytes == 0
    assert "LDS.128" in cubin.code
