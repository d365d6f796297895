"""What PyTorch has only for CUDA, on a device that may have no programs."""

import pytest
import torch
from compare import assert_same, noise

pytestmark = pytest.mark.on("sim", "host")


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_float16_transform_is_rounded_once(dev):
    x = noise(2, 12).half()
    spectrum = torch.fft.rfft(x.to(dev))
    assert spectrum.dtype == torch.complex32
    assert_same(spectrum.cpu().cfloat(), torch.fft.rfft(x.float()), rtol=2**-11, atol=1e-6)
    assert_same(torch.fft.irfft(spectrum), x, rtol=0, atol=4e-3)
    out = torch.empty(0, dtype=torch.complex32, device=dev)
    assert torch.fft.rfft(x.to(dev), out=out) is out
    assert_same(out.cpu().cfloat(), spectrum.cpu().cfloat(), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_float16_stft_is_complex32(dev):
    x, window = noise(64).half(), torch.ones(16).half()
    got = torch.stft(x.to(dev), 16, window=window.to(dev), return_complex=True)
    want = torch.stft(x.float(), 16, window=window.float(), return_complex=True)
    assert got.dtype == torch.complex32
    assert_same(got.cpu().cfloat(), want, rtol=2**-11, atol=1e-6)


def test_int4_weights(dev):
    values = torch.randint(16, (16, 128), generator=torch.Generator().manual_seed(0))
    pairs = (values[:, ::2] << 4 | values[:, 1::2]).byte()
    packed = torch.ops.aten._convert_weight_to_int4pack(pairs.to(dev), 4)
    nibbles = packed.cpu()[1, 1, 14, 1] >> torch.arange(0, 32, 4) & 15
    assert torch.equal(nibbles, values[11, [100, 108, 116, 124, 101, 109, 117, 125]])
    x, scales_and_zeros = noise(3, 128), noise(4, 16, 2, seed=1)
    scales, zeros = scales_and_zeros.permute(2, 1, 0).repeat_interleave(32, 2)
    got = torch.ops.aten._weight_int4pack_mm(x.to(dev), packed, 32, scales_and_zeros.to(dev))
    assert_same(got, x @ ((values - 8) * scales + zeros).t(), rtol=1e-5, atol=1e-3)
