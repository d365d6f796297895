"""8-bit floats, and products with quantized factors."""

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise
from torch.nn import functional as F

aten = torch.ops.aten
E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
FLOAT8 = [E4M3, torch.float8_e4m3fnuz, E5M2, torch.float8_e5m2fnuz, E8M0]


def every_value(dtype):
    return torch.arange(256, dtype=torch.uint8).view(dtype)


def around_every_tie(dtype, source):
    """Each value, each tie, their neighbours, and what is out of range."""
    values = every_value(dtype).double()
    values = values[values.isfinite()].abs().unique()
    values = torch.cat([values, values[-1:] + (values[-1] - values[-2]), values[:1] / 2])
    ties = (values[:-2] + values[1:-1]) / 2
    extremes = torch.tensor([0, 1e-38, 0.7e-38, 1e30, torch.inf, torch.nan])
    points = torch.cat([values, ties, extremes]).to(source)
    points = torch.cat([points, points.nextafter(points * 2), points.nextafter(points / 2)])
    return torch.cat([points, -points])


def assert_same_codes(got, want):
    """The sign of a NaN is up to the device."""
    got, is_nan = got.cpu(), want.float().isnan()
    assert torch.equal(got.float().isnan(), is_nan)
    assert torch.equal(got.view(torch.uint8)[~is_nan], want.view(torch.uint8)[~is_nan])


@pytest.mark.sweep_unless_on("plain")
@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_casts_are_the_cpus_bit_for_bit(dev, dtype):
    got, want = every_value(dtype).to(dev).float().cpu(), every_value(dtype).float()
    assert_same(got, want, rtol=0, atol=0)
    assert torch.equal(got.nan_to_num().signbit(), want.nan_to_num().signbit())
    x = around_every_tie(dtype, torch.float32)
    assert_same_codes(x.to(dev).to(dtype), x.to(dtype))


@pytest.mark.sweep
def test_casts_of_other_dtypes(dev):
    x = around_every_tie(E4M3, torch.float64)
    for given in (x, x.bfloat16(), every_value(E5M2), torch.arange(-500, 500)):
        assert_same_codes(given.to(dev).to(E4M3), given.to(E4M3))
    assert_same_codes(
        torch.full((3,), -2.75, dtype=E5M2, device=dev), torch.full((3,), -3.0).to(E5M2)
    )


def test_8_bit_floats_are_not_accumulated(dev):
    x, at = torch.ones(2).to(E4M3).to(dev), torch.zeros(2, dtype=torch.int64, device=dev)
    with pytest.raises(RuntimeError):
        x.index_put_((at,), x.clone(), accumulate=True)


def factors(rows, depth, columns):
    return noise(rows, depth).to(E4M3), noise(columns, depth, seed=1).to(E5M2).t()


@pytest.mark.sweep_unless_on("plain")
def test_scaled_products(dev):
    a, b = factors(16, 64, 32)
    one, other = torch.tensor(0.5), torch.tensor(3.0)

    def products(device):
        def multiply(*scales, **settings):
            settings = {k: v.to(device) if torch.is_tensor(v) else v for k, v in settings.items()}
            return torch._scaled_mm(*(x.to(device) for x in (a, b, *scales)), **settings).float()

        return (
            multiply(one, other, bias=noise(32), scale_result=other, out_dtype=torch.float32),
            multiply(noise(16, 1), noise(1, 32), out_dtype=torch.float32),
            multiply(one, one, scale_result=torch.tensor(4.0), out_dtype=E4M3),
        )

    assert_like_cpu(dev, products, rtol=1e-5, atol=1e-5)


@pytest.mark.sweep
def test_scales_of_blocks(dev):
    a, b = factors(5, 256, 144)
    left, right = noise(5, 2, seed=2), noise(2, 2, seed=3)
    by_element = right.repeat_interleave(128, 0).repeat_interleave(128, 1)[:, :144]
    want = (a.float() * left.repeat_interleave(128, 1)) @ (b.float() * by_element)
    a, b, left, right = (x.to(dev) for x in (a, b, left, right))
    got = torch._scaled_mm(a, b, left, right, out_dtype=torch.float32)
    assert_same(got, want, rtol=1e-5, atol=1e-4)


@pytest.mark.sweep_unless_on("plain")
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (128, 1), (1, 128)])
def test_scales_of_blocks_by_recipes(dev, rows, columns):
    """But for their padding the scales are square, so only the result shows a wrong layout."""
    a, b = factors(2 * rows, 256, 2 * columns)
    given, scaled = [], []
    for seed, (factor, lines) in enumerate([(a, rows), (b.t(), columns)]):
        scale = noise(2, 2, seed=seed + 2)
        scaled.append(factor.float() * torch.kron(scale, torch.ones(lines, 128)))
        if lines == 1:
            given += [scale.to(dev), F.ScalingType.BlockWise1x128]
        else:
            given += [F.pad(scale, (0, 2)).t().to(dev), F.ScalingType.BlockWise128x128]
    got = F.scaled_mm(a.to(dev), b.to(dev), *given, output_dtype=torch.float32)
    assert_same(got, scaled[0] @ scaled[1].t(), rtol=1e-5, atol=1e-4)


@pytest.mark.sweep_unless_on("plain")
def test_a_scaled_product_is_added(dev):
    (a, b), x = factors(16, 64, 32), noise(16, 32, seed=2)
    scale = torch.tensor([0.5]).to(dev), F.ScalingType.TensorWise
    got = F.scaled_addmm(x.to(dev), a.to(dev), b.to(dev), *scale, *scale, beta=3, alpha=2)
    assert_same(got, torch.addmm(x, a.float(), b.float(), beta=3, alpha=0.5), rtol=1e-5, atol=1e-5)


@pytest.mark.sweep_unless_on("plain")
def test_unsigned_bytes_by_signed_ones(dev):
    a, b = every_value(torch.uint8).view(4, 64), every_value(torch.int8).view(64, 4)
    assert_same(torch._int_mm(a.to(dev), b.to(dev)), a.int() @ b.int())


@pytest.mark.sweep
def test_swizzled_powers_of_two(dev):
    from torch.testing._internal.common_quantized import to_blocked

    a, b = factors(130, 160, 16)
    scales = [noise(rows, 5, seed=rows).exp().to(E8M0) for rows in (130, 16)]
    left, right = (
        x.float() * s.float().repeat_interleave(32, 1)
        for x, s in zip((a, b.t()), scales, strict=True)
    )
    swizzled = [to_blocked(s.view(torch.uint8)).view(E8M0).to(dev) for s in scales]
    got = torch._scaled_mm(a.to(dev), b.to(dev), *swizzled, out_dtype=torch.float32)
    assert_same(got, left @ right.t(), rtol=1e-5, atol=1e-3)


def peak_bytes(module, compute):
    module.synchronize()
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    return compute(), module.max_memory_allocated() - before


@pytest.mark.sweep_unless_on("plain")
@pytest.mark.parametrize("rows", [1, 9])
def test_int8_weights_are_not_copied(dev, module, rows):
    x, scales = noise(rows, 256).bfloat16(), noise(200).bfloat16()
    weights = (noise(200, 256) * 40).clamp(-128, 127).char()
    given = [each.to(dev) for each in (x, weights, scales)]
    got, size_bytes = peak_bytes(module, lambda: aten._weight_int8pack_mm(*given))
    assert_same(got, (x.double() @ weights.double().t() * scales).bfloat16())
    assert size_bytes < weights.nbytes


def int4_weights(rows, depth):
    values = torch.randint(16, (rows, depth), generator=torch.Generator().manual_seed(0))
    return values, (values[:, ::2] << 4 | values[:, 1::2]).byte()


@pytest.mark.sweep_unless_on("plain")
def test_int4_weights_are_packed_as_on_cuda(dev):
    values, pairs = int4_weights(16, 128)
    packed = aten._convert_weight_to_int4pack(pairs.to(dev), 4).cpu()
    assert packed.shape == (2, 2, 32, 2)
    # Lane 14 of a warp has row 3 of its tile, and starts at column 4 of each run of 32.
    columns = [64 + 32 + 4 + offset for offset in (0, 8, 16, 24, 1, 9, 17, 25)]
    nibbles = packed[1, 1, 14, 1] >> torch.arange(0, 32, 4) & 15
    assert torch.equal(nibbles, values[8 + 3, columns])


@pytest.mark.sweep_unless_on("plain")
@pytest.mark.parametrize(("rows", "tiles", "group"), [(1, 8, 128), (2, 2, 128), (9, 8, 64)])
def test_int4_weights_are_not_copied(dev, module, rows, tiles, group):
    values, pairs = int4_weights(200, 512)
    x, scales_and_zeros = noise(rows, 512), noise(512 // group, 200, 2, seed=1)
    scales, zeros = scales_and_zeros.permute(2, 1, 0).repeat_interleave(group, 2)
    given = x.to(dev), aten._convert_weight_to_int4pack(pairs.to(dev), tiles), group
    given += (scales_and_zeros.to(dev),)
    got, size_bytes = peak_bytes(module, lambda: aten._weight_int4pack_mm(*given))
    assert_same(got, x @ ((values - 8) * scales + zeros).t(), rtol=1e-5, atol=1e-3)
    assert size_bytes < pairs.nbytes


def test_bad_int4_arguments_are_named(dev):
    pairs = int4_weights(8, 128)[1].to(dev)
    with pytest.raises(RuntimeError, match="innerKTiles must be 2, 4 or 8, but is 3"):
        aten._convert_weight_to_int4pack(pairs, 3)
    packed, x = aten._convert_weight_to_int4pack(pairs, 4), noise(1, 128).to(dev)
    with pytest.raises(RuntimeError, match=r"qScaleAndZeros must be floats of sizes \[4, 8, 2\]"):
        aten._weight_int4pack_mm(x, packed, 32, noise(2, 8, 2).to(dev))
