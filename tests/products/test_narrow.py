"""Factors of float16 and bfloat16 reach the device's library as they are."""

import copy

import models
import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from torch import nn

BF16 = torch.bfloat16
A, B, BIAS = noise(12, 40), noise(40, 9, seed=1), noise(9, seed=2)
BATCH_A, BATCH_B = noise(3, 12, 40), noise(3, 40, 9, seed=1)
IMAGE, FILTERS = noise(2, 4, 7, 7), noise(6, 4, 3, 3, seed=1)

# The function, its arguments, whether the library writes 16 bits, and the kernels beside it.
CALLS = {
    "mm": (torch.mm, [A, B], True, 0),
    "transposes": (lambda a, b: b.mT @ a.mT, [A, B], True, 0),
    "slices": (lambda a, b: a[1:, 3:-2] @ b[5:, 1:], [A, B], True, 0),
    "steps": (lambda a, b: a[::2, ::2] @ b[:20], [A, B], True, 1),
    "bmm": (torch.bmm, [BATCH_A, BATCH_B], True, 0),
    "shared": (lambda a, b: a.expand(3, -1, -1).bmm(b), [A, BATCH_B], True, 0),
    "addmm": (torch.addmm, [BIAS, A, B], False, 1),
    "no beta": (lambda *x: torch.addmm(*x, beta=0), [BIAS, A, B], True, 0),
    "baddbmm": (lambda *x: torch.baddbmm(*x, alpha=0.3), [BIAS, BATCH_A, BATCH_B], False, 1),
    "addbmm": (torch.addbmm, [BIAS, BATCH_A, BATCH_B], False, 2),
    "linear": (F.linear, [BATCH_A, B.mT.contiguous()], True, 0),
    "convolution": (F.conv2d, [IMAGE, FILTERS], True, 1),
    "pointwise": (F.conv2d, [IMAGE, noise(6, 4, 1, 1)], True, 0),
}


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def assert_rounded_once(got, exact):
    """Half a unit in the last place, and a little for the order of the sum."""
    assert_same(got.double(), exact, rtol=torch.finfo(got.dtype).eps * 0.51, atol=1e-5)


@pytest.mark.parametrize("dtype", [BF16, torch.float16], ids=name_of)
@pytest.mark.parametrize("call", CALLS)
def test_a_product_is_narrow_and_rounded_once(dev, record, call, dtype):
    function, tensors, is_direct, kernel_count = CALLS[call]
    given = [each.to(dtype).to(dev) for each in tensors]
    got = function(*given)
    assert record.factors() == [name_of(dtype)]
    assert record.results() == [name_of(dtype) if is_direct else "float32"]
    assert record.kernel_count() == kernel_count
    assert got.dtype == dtype
    assert_rounded_once(got, function(*(each.cpu().double() for each in given)))


@pytest.mark.parametrize("call", ["mm", "addmm", "convolution"])
def test_compiled_it_takes_no_more_kernels(dev, record, call):
    function, tensors, is_direct, kernel_count = CALLS[call]
    given = [each.to(BF16).to(dev) for each in tensors]
    got = torch.compile(lambda *x: function(*x), fullgraph=True)(*given)
    assert (record.factors(), record.kernel_count()) == (["bfloat16"], kernel_count)
    assert record.results() == ["bfloat16" if is_direct else "float32"]
    assert_rounded_once(got, function(*(each.cpu().double() for each in given)))


def test_a_result_of_float32_is_not_rounded(dev, record):
    a, b, bias = (each.to(BF16) for each in (A, B, BIAS))
    got = torch.mm(a.to(dev), b.to(dev), out_dtype=torch.float32)
    assert (record.factors(), record.kernel_count()) == (["bfloat16"], 0)
    assert_same(got, a.float() @ b.float())
    got = torch.addmm(bias.to(dev), a.to(dev), b.to(dev), out_dtype=torch.float32, alpha=2)
    assert record.factors() == ["bfloat16"] * 2
    assert_same(got, 2 * a.float() @ b.float() + bias)


def test_factors_of_two_dtypes_are_widened(dev, record):
    a, b = A.to(BF16), B.half()
    got = torch.compile(lambda a, b: a.float() @ b.float())(a.to(dev), b.to(dev))
    assert record.factors() == ["float32"]
    assert_same(got, a.float() @ b.float())


def test_a_product_that_is_used_wide_too_keeps_its_digits(dev):
    def both(a, b):
        product = a.float() @ b.float()
        return product, product.to(BF16)

    a, b = A.to(BF16), B.to(BF16)
    for got, want in zip(torch.compile(both)(a.to(dev), b.to(dev)), both(a, b), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    "options",
    [{"padding": 1}, {"groups": 2, "stride": 2}, {"transposed": True}, {"channels_last": True}],
    ids=str,
)
def test_each_pass_of_a_convolution_is_narrow(dev, record, options):
    options = dict(options)
    kind = nn.ConvTranspose2d if options.pop("transposed", False) else nn.Conv2d
    layout = torch.channels_last if options.pop("channels_last", False) else torch.preserve_format
    torch.manual_seed(0)
    template = kind(4, 6, 3, **options).to(BF16)

    def passes(device, dtype):
        layer = copy.deepcopy(template).to(device, dtype, memory_format=layout)
        x = IMAGE.to(BF16).to(device, dtype, memory_format=layout).requires_grad_()
        y = layer(x)
        y.backward(noise(*y.shape).to(BF16).to(device, dtype))
        return y, x.grad, layer.weight.grad, layer.bias.grad

    for got, exact in zip(passes(dev, BF16), passes("cpu", torch.float64), strict=True):
        assert_rounded_once(got, exact)
    assert record.factors() == ["bfloat16"] * 3


def test_no_widened_copy_of_a_factor_is_stored(dev, module):
    """Each call would need 2 MiB for one."""
    wide, tall = torch.ones(4, 1 << 17, dtype=BF16).to(dev), torch.ones(1 << 17, 4).to(BF16).to(dev)
    image, weight = wide.view(1, 1 << 15, 4, 4), wide[:2, : 1 << 15].reshape(2, -1, 1, 1)
    for call in (lambda: wide @ tall, lambda: wide[:1] @ tall, lambda: F.conv2d(image, weight)):
        module.reset_peak_memory_stats()
        before = module.memory_allocated()
        call()
        assert module.max_memory_allocated() - before < 1 << 16


def test_an_encoder_layer_in_inference_is_narrow(dev, record):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).to(BF16).eval()
    x, attention = noise(2, 5, 16).to(BF16), layer.self_attn
    weights = [attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters()]
    rest = [
        p
        for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2)
        for p in part.parameters()
    ]
    with torch.no_grad():
        got = torch._transformer_encoder_layer_fwd(
            x.to(dev),
            16,
            2,
            *(p.to(dev) for p in weights),
            False,
            False,
            1e-5,
            *(p.to(dev) for p in rest),
        )
        assert record.factors() == ["bfloat16"] * 8
        assert_same(got.float(), layer.float()(x.float()), rtol=0.01, atol=0.02)


def gpt2_with_dropout():
    model, batch = models.gpt2()
    for block in model.transformer.h:
        block.attn.attn_dropout.p = 1e-9
    return model, batch


def llama_with_no_mask():
    model, batch = models.llama()
    return model, batch | {"attention_mask": torch.ones_like(batch["attention_mask"])}


@pytest.mark.parametrize(
    ("build", "way"),
    [
        (gpt2_with_dropout, "plain"),
        (gpt2_with_dropout, "compiled autocast"),
        (llama_with_no_mask, "autocast"),
        (models.resnet, "compiled"),
        (models.lstm, "autocast"),
    ],
)
def test_all_products_of_a_step_are_narrow(dev, record, build, way):
    torch.manual_seed(0)
    template, batch = build()
    template.to(BF16)

    def gradient(device, dtype, way=""):
        model = copy.deepcopy(template).to(device, dtype).train()
        inputs = {
            key: value.to(device, dtype if value.is_floating_point() else None)
            for key, value in batch.items()
        }
        with torch.autocast(device, BF16, enabled="autocast" in way):
            loss = (torch.compile(model) if "compiled" in way else model)(**inputs)["loss"]
        loss.backward()
        return torch.cat([p.grad.cpu().float().flatten() for p in model.parameters()])

    got = gradient(dev, torch.float32 if "autocast" in way else BF16, way)
    assert len(record.factors()) > 10 and set(record.factors()) == {"bfloat16"}
    exact = gradient("cpu", torch.float32)
    assert (got - exact).norm() < 2 * (gradient("cpu", BF16) - exact).norm()
