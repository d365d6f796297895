"""What the schedule of GPUs makes of CUDA's own instructions, on the stand-in."""

import memory_bound
import pytest
import standin
import torch
from compare import assert_same, noise

CASES = [
    ("bias add", torch.bfloat16, 400),
    ("layer norm", torch.float32, 400),
    ("bias gradient", torch.float32, 64),
    ("column statistics", torch.bfloat16, 32),
    ("transposing copy", torch.bfloat16, 64),
    ("vector by matrix", torch.bfloat16, 32),
    ("softmax of odd rows", torch.bfloat16, 256),
    ("decoding", torch.bfloat16, 60),
]


@pytest.mark.parametrize(("name", "dtype", "min_request_bytes"), CASES)
def test_memory_bound_kernels_use_the_sectors_that_they_fetch(dev, name, dtype, min_request_bytes):
    got, used_share, request_bytes = memory_bound.measure(name, dtype)
    want = memory_bound.OPS[name](*(x.double() for x in memory_bound.inputs(dtype)))
    torch.testing.assert_close(got, want.to(dtype))
    assert used_share >= 0.9
    assert request_bytes >= min_request_bytes


def test_wide_accesses_are_not_made_where_a_tensor_is_misaligned(dev):
    x = noise(140_003)
    moved = x.to(dev)
    for first in (0, 1, 2):
        assert_same(moved[first:] + moved[: len(x) - first], x[first:] + x[: len(x) - first])


def test_scattered_sums_keep_subnormals_and_signs_of_zero(dev):
    """CUDA's atomic add takes subnormals for 0."""
    tiny = 2.0**-140
    base = torch.tensor([tiny, tiny, -0.0, -0.0, 2.0**-110 + 2.0**-130, 1.0])
    updates = torch.tensor([tiny, 0.0, 0.0, -0.0, -(2.0**-110), 2.0])
    index = torch.arange(len(base))
    got = base.to(dev).index_add(0, index.to(dev), updates.to(dev)).cpu()
    assert torch.equal(got.view(torch.int32), (base + updates).view(torch.int32))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_native_conversions_round_to_even_and_keep_subnormals(dev, dtype):
    narrow = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(dtype)
    wide = narrow.float()
    assert_same(narrow.to(dev).float(), wide, rtol=0, atol=0)
    halfway = wide[:-1] / 2 + wide[1:] / 2
    assert_same(halfway.to(dev).to(dtype), halfway.to(dtype), rtol=0, atol=0)


def test_a_float32_convolution_has_no_columns_beside_cublaslt(dev, module):
    image, filters = noise(2, 8, 40, 40), noise(8, 8, 3, 3, seed=1)
    leaves = [each.to(dev).requires_grad_() for each in (image, filters)]
    module.reset_peak_memory_stats()
    standin.reset_counts()
    before = module.memory_allocated()
    result = torch.conv2d(*leaves, padding=1)
    (gradient,) = torch.autograd.grad(result, leaves[0], result)
    assert module.max_memory_allocated() - before < 4 * image.nbytes  # Columns would be 9.
    assert not standin.gemms()
    want = torch.conv_transpose2d(torch.conv2d(image, filters, padding=1), filters, padding=1)
    assert_same(gradient, want, rtol=1e-4, atol=1e-3)

    torch.conv2d(leaves[0], leaves[1][:, :, :1, :1].contiguous())
    assert standin.gemms() == {"float32": 1}  # Such an image is its own columns.
