"""A float32 product may round its factors only as far as PyTorch's settings allow."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from torch import backends

WAYS = {
    "function": (torch, "set_float32_matmul_precision", "high", "highest"),
    "allow_tf32": (backends.cuda.matmul, "allow_tf32", True, False),
    "of matmul": (backends.cuda.matmul, "fp32_precision", "tf32", "ieee"),
    "of CUDA": (backends.cudnn, "fp32_precision", "tf32", "ieee"),
    "of all": (backends, "fp32_precision", "tf32", "ieee"),
}


@pytest.fixture(autouse=True)
def restored():
    yield
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = True
    for owner in (backends, backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul):
        owner.fp32_precision = "none"


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_setting_it_is_followed(dev, record, way):
    owner, name, rounding, exact = WAYS[way]
    x = noise(8, 8).to(dev)
    calls = [torch.mm, torch.compile(lambda a, b: (a @ b).relu())]
    for value in (None, rounding, exact):
        if callable(getattr(owner, name)) and value:
            getattr(owner, name)(value)
        elif value is not None:
            setattr(owner, name, value)
        for call in calls:
            call(x, x)
    assert record.precisions() == ["highest"] * 2 + ["high"] * 2 + ["highest"] * 2


@pytest.mark.parametrize("wrap", [lambda call: call, torch.compile], ids=["eager", "compiled"])
def test_a_convolution_obeys_its_own_setting_too(dev, record, wrap):
    x, weight = noise(2, 4, 6, 6), noise(3, 4, 1, 1)  # Only these filters reach the library.
    convolve = wrap(lambda *tensors: F.conv2d(*tensors))
    leaf = x.to(dev).requires_grad_()
    convolve(leaf, weight.to(dev))
    torch.set_float32_matmul_precision("medium")
    convolve(leaf, weight.to(dev))
    backends.cudnn.allow_tf32 = False
    got = convolve(leaf, weight.to(dev))
    got.sum().backward()
    assert record.precisions() == ["highest", "high", "highest", "highest"]
    assert_same(got, F.conv2d(x.double(), weight.double()).float())


def test_float16_is_never_rounded_to_bfloat16(dev, record):
    """A plugin with no narrow_matmul_dtypes gets it widened, and with these settings."""
    x = noise(8, 8).to(dev)
    torch.set_float32_matmul_precision("medium")
    x @ x, x.half() @ x.half()
    torch.compile(lambda a, b: a.float() @ b)(x.half(), x)
    assert record.precisions() == ["medium", "high", "high"]
