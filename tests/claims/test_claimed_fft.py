"""The plugin's library takes transforms of even lengths in single precision."""

import torch
from compare import assert_like_cpu, assert_same, noise
from torch import fft

FROM_REAL, TO_REAL = ("fft", "float32", "complex64", 1), ("fft", "complex64", "float32", 1)
COMPLEX = "fft", "complex64", "complex64", 1


def test_each_dimension_is_one_call(dev, library, mode):
    x = noise(3, 4, 6)
    spectrum = mode(lambda x: fft.rfft2(x, norm="ortho"))(x.to(dev))
    assert_same(spectrum, fft.rfft2(x, norm="ortho"))
    assert_same(mode(lambda z: fft.irfft2(z, norm="ortho"))(spectrum), x)
    assert library.calls() == [FROM_REAL, COMPLEX, COMPLEX, TO_REAL]
    assert library["launch_count"] == 0


def test_a_declined_prime_comes_again_as_a_convolution(dev, library):
    assert_like_cpu(dev, lambda device: fft.fft(noise(2, 37, dtype=torch.complex64).to(device)))
    assert library.calls() == [COMPLEX] * 3


def test_a_declined_length_with_small_factors_gets_a_kernel(dev, library):
    assert_like_cpu(dev, lambda device: fft.rfft(noise(2, 15).to(device)))
    assert (library.calls(), library["launch_count"]) == ([], 1)
