"""RMSNorm as one op in each direction."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, noise


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_forward_is_one_kernel(dev, module, dtype):
    x, weight = noise(5, 70).to(dev, dtype).requires_grad_(), noise(70).to(dev, dtype)
    before = module.program_stats()["launched"]
    F.rms_norm(x, [70], weight)
    assert module.program_stats()["launched"] == before + 1


@pytest.mark.parametrize(
    ("shape", "sizes", "has_weight"),
    [([2, 3, 4], [3, 4], True), ([5], [5], True), ([4, 6], [6], False), ([0, 3], [3], True)],
)
def test_it_trains_like_the_cpu(dev, shape, sizes, has_weight):
    def compute(device):
        tensors = [noise(*shape) * 1e-3, *[noise(*sizes, seed=1)] * has_weight]
        leaves = [each.to(device).requires_grad_() for each in tensors]
        out = F.rms_norm(leaves[0], sizes, *leaves[1:])
        return out, *torch.autograd.grad(out, leaves, noise(*shape, seed=2).to(device))

    assert_like_cpu(dev, compute, rtol=1e-4, atol=1e-4)
