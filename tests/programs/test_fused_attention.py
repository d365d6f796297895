"""Attention with enough positions for the fused kernels, against float64 on the CPU."""

import pytest
import torch
import torch.nn.functional as F
from attending import check_dropout, results
from compare import noise
from torch.nn.attention import SDPBackend, sdpa_kernel

aten = torch.ops.aten


def inputs(queries, keys, heads=(2, 2), widths=(8, 8)):
    """Heads lie inside positions, as a projection leaves them."""
    shapes = [(queries, heads[0], widths[0]), (keys, heads[1], widths[0])]
    shapes += [(keys, heads[1], widths[1])]
    return [noise(2, *shape, seed=i).transpose(1, 2) for i, shape in enumerate(shapes)]


def exact(tensors, attend=F.scaled_dot_product_attention, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return results("cpu", attend, [each.double() for each in tensors], **options)


def assert_near(got, want, error=2e-6):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.cpu() - theirs).norm() <= error * theirs.norm()


def with_mask(mask):
    def attend(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, mask.to(query))

    return attend


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "widths"),
    [(131, 131, (2, 2), (64, 64)), (25, 97, (6, 2), (7, 19)), (70, 24, (2, 2), (33, 5))],
)
def test_causal_with_odd_sizes(dev, queries, keys, heads, widths):
    tensors, options = inputs(queries, keys, heads, widths), {"is_causal": True, "enable_gqa": True}
    got = results(dev, F.scaled_dot_product_attention, tensors, **options)
    assert_near(got, exact(tensors, **options))


def test_wide_heads_in_bfloat16(dev):
    tensors = [each.bfloat16() for each in inputs(33, 50, widths=(80, 128))]
    got = results(dev, F.scaled_dot_product_attention, tensors, scale=0.05)
    assert_near(got, exact(tensors, scale=0.05), torch.finfo(torch.bfloat16).eps)


def test_a_mask_may_hide_whole_rows_and_whole_blocks(dev):
    tensors, mask = inputs(40, 130), noise(2, 1, 40, 130)
    mask[:, :, 3] = mask[0, :, 5:9, :100] = mask[1, :, 20:, 30:] = -torch.inf
    got = results(dev, with_mask(mask), tensors)
    assert_near(got, exact(tensors, with_mask(mask)))
    assert not got[0][:, :, 3].any() and not got[1][:, :, 3].any()


@pytest.mark.parametrize("hidden", [torch.finfo(torch.float32).min, -1e9])
def test_a_finite_mask_may_hide_a_whole_row(dev, hidden):
    """As left padding does in Transformers. The row's logsumexp then loses its last digits."""
    query, key, value = inputs(40, 60)
    mask = torch.zeros(2, 1, 40, 60).index_fill(2, torch.tensor(3), hidden)
    tensors = [query * 0, key, value]
    assert_near(results(dev, with_mask(mask), tensors), exact(tensors, with_mask(mask)))


@pytest.mark.parametrize("odd", [torch.nan, torch.inf])
def test_an_odd_score_spoils_its_own_row_alone(dev, odd):
    tensors, mask = inputs(40, 130), noise(2, 1, 40, 130)
    mask[0, 0, 7, 0] = mask[1, 0, 39, 129] = odd
    got, want = results(dev, with_mask(mask), tensors), exact(tensors, with_mask(mask))
    assert want[0].isnan().any(3).sum() == 4
    for ours, theirs in zip(got, want, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.float(), equal_nan=True)


def test_backward_drops_what_forward_did(dev):
    check_dropout(dev, F.scaled_dot_product_attention, 59)


def test_blocks_of_keys_get_their_share_of_the_gradient(dev):
    """As context parallelism asks for it, from the output and logsumexp of all blocks."""
    tensors = inputs(30, 64)
    query, key, value = (each.to(dev) for each in tensors)
    out, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value)
    grad = noise(*out.shape, seed=7).to(out)
    blocks = [
        aten._scaled_dot_product_flash_attention_for_cpu_backward(
            grad, query, keys, values, out, logsumexp, 0.0, False
        )
        for keys, values in zip(key.chunk(2, 2), value.chunk(2, 2), strict=True)
    ]
    queries, keys, values = zip(*blocks, strict=True)
    assert_near([out, sum(queries), torch.cat(keys, 2), torch.cat(values, 2)], exact(tensors))


@pytest.mark.on("ocl", "plain")
def test_memory_is_linear_and_new_sizes_compile_nothing(dev, module):
    def train(length):
        leaves = [each.to(dev).requires_grad_() for each in inputs(length, length)]
        grad = torch.empty_like(leaves[0]).copy_(leaves[0].detach())
        module.reset_peak_memory_stats()
        before, launched = module.memory_allocated(), module.program_stats()["launched"]
        out = F.scaled_dot_product_attention(*leaves, is_causal=True)
        torch.autograd.grad(out, leaves, grad)
        assert module.program_stats()["launched"] == launched + 3
        return (module.max_memory_allocated() - before) / grad.nbytes

    train(100)
    compiled = module.program_stats()["compiled"]
    assert train(512) < 5  # The output and three gradients. The scores would be 64.
    assert module.program_stats()["compiled"] == compiled


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "widths"),
    [(1, 200, (2, 2), (64, 64)), (2, 2500, (4, 2), (7, 19))],
)
def test_few_queries_and_a_long_cache(dev, queries, keys, heads, widths):
    """Whole splits of the keys are hidden, or all of a row, by infinities or by a finite mask."""
    query, key, value = inputs(queries, keys, heads, widths)
    mask = noise(2, heads[0], queries, keys)
    mask[0, 0, :, : keys - 100] = mask[0, 1, 0] = -torch.inf
    mask[1, 0], query[1, 0] = torch.finfo(torch.float32).min, 0
    tensors = query, key, value, mask
    got = F.scaled_dot_product_attention(*(each.to(dev) for each in tensors), enable_gqa=True)
    with sdpa_kernel(SDPBackend.MATH):
        want = F.scaled_dot_product_attention(*(x.double() for x in tensors), enable_gqa=True)
    assert_near([got], [want])
    assert not got[0, 1, 0].any()

    mask[1, 1, -1, -1] = torch.nan
    got = F.scaled_dot_product_attention(*(each.to(dev) for each in tensors), enable_gqa=True)
    assert got.isnan().any(3).nonzero().tolist() == [[1, 1, queries - 1]]


@pytest.mark.on("ocl", "plain", "nv")
def test_a_growing_cache_takes_two_launches_and_compiles_nothing(dev, module):
    def decode(keys):
        tensors = [each.to(dev) for each in inputs(2, keys, (4, 2))]
        launched = module.program_stats()["launched"]
        F.scaled_dot_product_attention(*tensors, enable_gqa=True)
        return module.program_stats()["launched"] - launched

    assert decode(1100) == 2
    compiled = module.program_stats()["compiled"]
    assert decode(1101) == decode(4000) == 2
    assert module.program_stats()["compiled"] == compiled


def test_autocast_does_not_round_the_scores_of_a_differentiable_backward(dev):
    def gradient(device, dtype):
        query, key, value = (
            (each + 4).bfloat16().to(device, dtype) for each in inputs(33, 33, widths=(64, 64))
        )
        query.requires_grad_()
        with torch.autocast(dev, torch.bfloat16):
            out = F.scaled_dot_product_attention(query, key, value - 4)
            return torch.autograd.grad(out, query, (value - 4).flip(2), create_graph=True)[0]

    got, want = gradient(dev, torch.bfloat16), gradient("cpu", torch.float64)
    assert (got.cpu() - want).abs().max() < 0.01 * want.abs().max()
