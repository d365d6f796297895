"""Attention under each backend of sdpa_kernel."""

import pytest
import torch
import torch.nn.functional as F
from attending import BACKENDS, CALLS, CLOSE, QUERY, check_backend, results
from compare import assert_same, noise
from torch.nn.attention import sdpa_kernel


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)
def test_each_backend_alone_takes_every_call(dev, backend):
    check_backend(dev, backend, CALLS)


def test_with_no_backend_it_raises(dev):
    with sdpa_kernel([]), pytest.raises(RuntimeError, match="all have been turned off"):
        F.scaled_dot_product_attention(*[QUERY.to(dev)] * 3)


def test_cudas_ops_lay_out_their_results_as_their_shape_rules_say(dev):
    aten = torch.ops.aten

    def run(device):
        query, key = (noise(2, 6, 4, 8, seed=seed).to(device).transpose(1, 2) for seed in (0, 1))
        value, bias = noise(2, 4, 6, 5).to(device), noise(2, 4, 6, 6).to(device)
        out, rows, *draw = aten._scaled_dot_product_efficient_attention(
            query, key, value, bias, True
        )
        grads = aten._scaled_dot_product_efficient_attention_backward(
            out, query, key, value, bias, out, rows, *draw, 0.0, [True] * 4
        )
        other = aten._scaled_dot_product_cudnn_attention(query, key, value, bias, True)
        return [out, rows, *grads, *other[:2]]

    got = run(dev)
    for each, model in zip(got, run("meta"), strict=True):
        assert (each.shape, each.stride(), each.dtype) == (model.shape, model.stride(), model.dtype)
    assert_same(got[-2], got[0].cpu())
    assert_same(got[-1].squeeze(-1), got[1][..., :6].cpu())


def test_a_row_that_a_finite_mask_hides_has_its_gradient(dev):
    """By the op that DTensor gets. Beside -1e9, the row's logsumexp has lost its last digits."""
    bias = torch.zeros(1, 1, 6, 6).index_fill(2, torch.tensor(3), -1e9)

    def gradients(attend, device):
        tensors = [*(noise(1, 1, 6, 8, seed=seed) for seed in range(3)), bias]
        leaves = [each.to(device, copy=True).requires_grad_() for each in tensors]
        return torch.autograd.grad(attend(*leaves), leaves, noise(1, 1, 6, 8, seed=7).to(device))

    efficient = torch.ops.aten._scaled_dot_product_efficient_attention
    got = gradients(lambda *leaves: efficient(*leaves, True)[0], dev)
    want = gradients(lambda q, k, v, bias: (q @ k.mT / 8**0.5 + bias).softmax(-1) @ v, "cpu")
    torch.testing.assert_close([each.cpu() for each in got], list(want))


def test_a_constant_finite_mask_may_hide_a_row_too(dev):
    """The CPU's fused kernel could take this call, but would make the row's gradient too large."""
    bias = torch.zeros(1, 1, 6, 6).index_fill(2, torch.tensor(3), -1e9)
    fused = torch.ops.aten._scaled_dot_product_fused_attention_overrideable
    got = results(dev, lambda x: fused(x, x, x, bias.to(dev))[0], [QUERY])
    want = results("cpu", lambda x: (x @ x.mT / 8**0.5 + bias).softmax(-1) @ x, [QUERY])
    torch.testing.assert_close(got, want, check_device=False, **CLOSE)
