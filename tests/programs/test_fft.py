"""Fourier transforms. The reference is the CPU's in float64."""

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise
from torch import fft

# A graph compiler compiles each length anew, so it gets one of each kind.
FEW = [12, 74]
# Each radix; either side of a tile's length; two and three passes; large primes.
LENGTHS = [1, 2, 3, 4, 5, 7, 15, 16, 31, 37, 74, 96, 400, 961, 1024, 1025, 2048, 4095, 4100, 10007]


def lengths(dev):
    return FEW if dev == "pjrt" else LENGTHS


def widened(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def check(dev, transform, x, ulps=2.5):
    """Of the root mean square error."""
    got, want = transform(x.to(dev)), transform(widened(x))
    like = transform(x)
    assert (got.dtype, got.shape, got.stride()) == (like.dtype, like.shape, like.stride())
    error = (widened(got.cpu()) - want).norm() / want.norm()
    assert error <= ulps * torch.finfo(x.dtype).eps, f"{error / torch.finfo(x.dtype).eps} ULP"


def signals(*sizes):
    return noise(*sizes, dtype=torch.complex64)


@pytest.mark.on("ocl", "plain")
def test_lengths_with_small_factors(dev):
    """They all take one kernel."""
    for length in (1, 2, 15, 31, 96, 400, 961):
        check(dev, fft.fft, signals(19, length))
        check(dev, fft.rfft, noise(19, length))
        check(dev, lambda x, n=length: fft.irfft(x, n), signals(19, length // 2 + 1))
    check(dev, fft.ifft, signals(2**20))


@pytest.mark.sweep
def test_complex_transforms_of_any_length(dev):
    for length in lengths(dev):
        check(dev, fft.fft, signals(19, length))
        check(dev, fft.ifft, signals(19, length))


@pytest.mark.sweep
def test_real_transforms_of_any_length(dev):
    for length in lengths(dev):
        check(dev, fft.rfft, noise(19, length))
        # The imaginary parts at both ends count for nothing.
        check(dev, lambda x, n=length: fft.irfft(x, n), signals(19, length // 2 + 1))


@pytest.mark.sweep
@pytest.mark.on("ocl", "plain")
def test_long_transforms(dev):
    for length in (2**20, 3**12, 2**21 + 2**20):
        check(dev, fft.fft, signals(length))
    check(dev, lambda x: fft.ifft(x, dim=0), signals(4096, 20))


@pytest.mark.sweep
@pytest.mark.on("ocl", "plain")
def test_float64(dev):
    for length in (400, 31 * 9, 2**13):
        x = noise(19, length, dtype=torch.complex128)
        check(dev, fft.fft, x, ulps=4)  # The reference has an error too.


@pytest.mark.sweep
def test_a_real_spectrum_is_exactly_symmetric(dev):
    for length in (12, 4100)[: 1 if dev == "pjrt" else 2]:
        spectrum = fft.fft(noise(19, length).to(dev)).cpu()
        assert not spectrum.imag[:, [0, length // 2]].any()
        assert torch.equal(spectrum[:, 1:], spectrum[:, 1:].flip(1).conj())


def test_a_nan_stays_in_its_signal(dev):
    x = noise(19, 12)
    x[3, 5] = torch.nan
    has_nan = fft.rfft(x.to(dev)).cpu().isnan()
    assert has_nan[3].all() and has_nan.sum() == 7


@pytest.mark.sweep
@pytest.mark.on("ocl", "plain")
def test_dimensions_strides_and_scales(dev):
    x, z = noise(5, 18, 6, 20), signals(5, 18, 6, 20)
    check(dev, lambda x: fft.fftn(x, norm="ortho"), z)
    check(dev, lambda x: fft.ifftn(x, dim=(2, 0), norm="forward"), z)
    check(dev, lambda x: fft.fft(x[:, ::2, :, 1:].transpose(0, 3), dim=1), z)
    check(dev, lambda x: fft.rfft(x, dim=1), x)
    check(dev, lambda x: fft.rfftn(x, dim=(3, 1)), x)
    check(dev, lambda x: fft.fft2(x, dim=(1, 2)), x)
    check(dev, lambda x: fft.irfftn(x, s=(4, 9), dim=(0, 1)), z)
    assert fft.rfft(torch.empty(0, 8, device=dev)).shape == (0, 5)


@pytest.mark.on("ocl", "plain")
def test_a_new_length_compiles_nothing(dev, module):
    fft.fft(signals(3, 8).to(dev))
    before = module.program_stats()
    for sizes in ((1, 1000), (40, 29 * 7), (2, 3, 2**14)):
        check(dev, fft.fft, signals(*sizes))
    check(dev, fft.rfft, noise(5, 400))
    after = module.program_stats()
    assert (after["compiled"], after["loaded"]) == (before["compiled"], before["loaded"])


@pytest.mark.sweep_unless_on("plain")
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_float16_is_rounded_once(dev):
    x = noise(19, 12).half()
    with torch.inference_mode():
        spectrum = fft.rfft(x.to(dev))
    assert spectrum.dtype == torch.complex32
    want = fft.rfft(x.double())
    assert_same(spectrum.cpu().to(want.dtype), want, rtol=2**-11, atol=1e-6)
    assert_same(fft.irfft(spectrum), x, rtol=0, atol=4e-3)


@pytest.mark.sweep
def test_a_spectrogram_and_its_gradient(dev):
    def filtered(device):
        x, window = noise(2, 200).to(device).requires_grad_(), torch.hann_window(24).to(device)
        frames = torch.stft(x, 24, 6, window=window, return_complex=True)
        y = torch.istft(frames * frames.abs(), 24, 6, window=window)
        return y, torch.autograd.grad(y, x, noise(*y.shape, seed=1).to(device))

    assert_like_cpu(dev, filtered, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.ops.aten._fft_c2c(x, [2], 0, True),
        lambda x: fft.fftn(x, dim=(0, 0)),
        lambda x: fft.fft(x[:, :0]),
    ],
)
def test_bad_arguments_raise(dev, module, call):
    with module.fallback_policy("allow"), pytest.raises((RuntimeError, IndexError)):
        call(signals(4, 4).to(dev))
