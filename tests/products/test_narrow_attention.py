"""Attention on 16-bit floats, whose products are all in 16 bits."""

import functools

import pytest
import torch
import torch.nn.functional as F
from compare import noise
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_graft._tools.trace.verify import Verification

BF16 = torch.bfloat16
QUERY, KEY, VALUE = (noise(2, 4, size, 8, seed=seed) for seed, size in enumerate([6, 10, 10]))
HIDES_A_ROW = (noise(2, 1, 6, 10) > 0).index_fill(2, torch.tensor(3), False)
CALLS = {
    "plain": ([QUERY, KEY, VALUE], {}),
    "causal": ([QUERY, KEY, VALUE], {"is_causal": True}),
    "shared heads": ([QUERY, KEY[:, :2], VALUE[:, :2]], {"enable_gqa": True, "is_causal": True}),
    "boolean mask": ([QUERY, KEY, VALUE, HIDES_A_ROW], {}),
    "learnt bias": ([QUERY, KEY[:, :2], VALUE[:, :2], noise(6, 10)], {"enable_gqa": True}),
    "narrow values": ([QUERY, KEY, VALUE[..., :3]], {"scale": 0.5}),
    "heads inside": (
        [x.transpose(1, 2).contiguous().transpose(1, 2) for x in (QUERY, KEY, VALUE)],
        {},
    ),
    "large scores": ([QUERY * 200, KEY * 200, VALUE], {}),  # float16 does not hold them.
}


def passes(attend, tensors, device, dtype, computed_in=None, **options):
    leaves = [
        each.to(dtype).to(device, computed_in, copy=True).requires_grad_()
        if each.is_floating_point()
        else each.to(device)
        for each in tensors
    ]
    out = attend(*leaves, **options)
    out.backward(noise(*out.shape, seed=7).to(dtype).to(out))
    return [out, *(leaf.grad for leaf in leaves if leaf.requires_grad)]


def assert_near(got, exact, dtype):
    for each, want in zip(got, exact, strict=True):
        assert (each.dtype, each.shape) == (dtype, want.shape)
        assert (each.cpu() - want).norm() <= torch.finfo(dtype).eps * want.norm()


def check(dev, record, attend, call, dtype):
    tensors, options = CALLS[call]
    got = passes(attend, tensors, dev, dtype, **options)
    assert record.factors() == [str(dtype).removeprefix("torch.")] * 7
    exact = passes(F.scaled_dot_product_attention, tensors, "cpu", dtype, torch.float64, **options)
    count = 1 if call == "large scores" else None  # Its gradients are all but zero.
    assert_near(got[:count], exact[:count], dtype)
    assert all(each.isfinite().all() for each in got)


@pytest.mark.parametrize("call", CALLS)
def test_both_passes_agree_with_the_cpu(dev, record, call):
    dtype = torch.float16 if call in ("plain", "large scores") else BF16
    check(dev, record, F.scaled_dot_product_attention, call, dtype)


@pytest.mark.parametrize("call", ["shared heads", "learnt bias"])
def test_it_compiles(dev, record, call):
    @functools.partial(torch.compile, fullgraph=True)
    def attend(*tensors, **options):
        return F.scaled_dot_product_attention(*tensors, **options)

    check(dev, record, attend, call, BF16)


@pytest.mark.parametrize("hidden", [torch.finfo(BF16).min, -1e9, -1e6])
def test_a_finite_mask_may_hide_a_whole_row(dev, hidden):
    """As left padding does in Transformers. The row's logsumexp then loses its last digits."""
    tensors = [QUERY * 0, KEY, VALUE, torch.zeros(6, 10).index_fill(0, torch.tensor(3), hidden)]
    got = passes(F.scaled_dot_product_attention, tensors, dev, BF16)
    with sdpa_kernel(SDPBackend.MATH):
        exact = passes(F.scaled_dot_product_attention, tensors, "cpu", BF16, torch.float64)
    assert_near(got, exact, BF16)


def test_one_kernel_of_each_pass_goes_through_the_scores(dev, record):
    """With one sequence, no factor has to be copied."""
    tensors = [each[:1].to(BF16).to(dev).requires_grad_() for each in CALLS["heads inside"][0]]
    out = F.scaled_dot_product_attention(*tensors, is_causal=True)
    assert record.kernel_count() == 2  # And one for the output.
    record.clear()
    torch.autograd.grad(out, tensors, out.detach())
    assert record.kernel_count() == 5  # And one for the rows' means, and one for each gradient.


def test_backward_drops_what_forward_did_without_a_wait(dev, module, record):
    tensors = [noise(2, 4, 32, 8), noise(2, 4, 32, 8, seed=1), torch.eye(32).repeat(2, 4, 1, 1)]

    def attend(*tensors):
        return F.scaled_dot_product_attention(*tensors, dropout_p=0.25)

    torch.manual_seed(0)
    with torch.profiler.profile() as profile:
        got = passes(attend, tensors, dev, BF16)
    assert not any("item" in event.name for event in profile.events())
    assert record.factors() == ["bfloat16"] * 7
    kept = got[0].cpu() != 0  # The output is the weights.

    def by_hand(query, key, value):
        return (query @ key.mT / 8**0.5).softmax(-1) * kept / 0.75 @ value

    assert_near(got, passes(by_hand, tensors, "cpu", BF16, torch.float64), BF16)

    later = passes(attend, tensors, dev, BF16)[0].cpu() != 0
    torch.manual_seed(0)
    assert torch.equal(passes(attend, tensors, dev, BF16)[0].cpu() != 0, kept)
    assert abs(kept.float().mean() - 0.75) < 0.02
    for other in (later, *(kept.roll(1, dim) for dim in range(4))):
        assert abs((kept & other).float().mean() - 0.75**2) < 0.025


def test_a_chance_of_one_drops_all(dev):
    got = passes(F.scaled_dot_product_attention, CALLS["plain"][0], dev, BF16, dropout_p=1.0)
    assert not any(each.any() for each in got)


def test_the_math_backend_stays_wide_and_has_a_second_derivative(dev, record):
    query, key, value = (each.to(BF16).to(dev).requires_grad_() for each in CALLS["plain"][0])
    with sdpa_kernel(SDPBackend.MATH):
        out = F.scaled_dot_product_attention(query, key, value)
    (grad,) = torch.autograd.grad(out.sum(), query, create_graph=True)
    grad.square().sum().backward()
    assert set(record.factors()) == {"float32"} and key.grad.any()


def test_blocks_of_keys_get_their_share_of_the_gradient(dev):
    """As context parallelism asks for it, from the output and logsumexp of all blocks."""
    aten = torch.ops.aten
    query, key, value = (each.to(BF16).to(dev) for each in CALLS["plain"][0])
    out, logsumexp, _, _, _, _, *draw, _ = aten._scaled_dot_product_cudnn_attention(
        query, key, value, None, True
    )
    grad = noise(*out.shape, seed=7).to(out)
    blocks = [
        aten._scaled_dot_product_cudnn_attention_backward(
            grad, query, keys, values, out, logsumexp, *draw, None, None, None, 6, 5, 0.0, False
        )
        for keys, values in zip(key.chunk(2, 2), value.chunk(2, 2), strict=True)
    ]
    queries, keys, values = zip(*blocks, strict=True)
    exact = passes(F.scaled_dot_product_attention, CALLS["plain"][0], "cpu", BF16, torch.float64)
    assert_near([out, sum(queries), torch.cat(keys, 2), torch.cat(values, 2)], exact, BF16)


@pytest.mark.parametrize("call", ["shared heads", "boolean mask"])
def test_graft_trace_can_verify_it(dev, call):
    tensors, options = CALLS[call]
    verification = Verification()
    with verification.watching():
        passes(F.scaled_dot_product_attention, tensors, dev, BF16, **options)
    assert verification.has_passed and not verification.unverified, verification.verdict()
