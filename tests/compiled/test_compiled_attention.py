"""Compiled attention under each backend of sdpa_kernel."""

import functools

import pytest
import torch
import torch.nn.functional as F
from attending import BACKENDS, CALLS, CLOSE, check_backend, results
from compare import noise
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("backend", BACKENDS[:-1], ids=lambda backend: backend.name)
def test_a_fused_backend_alone_compiles(dev, backend):
    check_backend(dev, backend, CALLS[2:3], functools.partial(torch.compile, fullgraph=True))


@pytest.mark.on("sim")
def test_16_bit_attention_outlasts_a_change_of_the_fallback_policy(dev, module):
    """Where programs are for graphs, single ops run as programs only while fallbacks are errors."""
    value = torch.eye(8).repeat(1, 2, 1, 1).bfloat16().to(dev).requires_grad_()
    attend = functools.partial(F.scaled_dot_product_attention, *[value.detach()] * 2, value)
    with module.fallback_policy("error"):
        earlier = attend(dropout_p=0.5)
    for weights in (earlier, attend(dropout_p=0.5)):
        (grad,) = torch.autograd.grad(weights, value, value.detach())
        torch.testing.assert_close(grad.mT.cpu(), weights.cpu())


def test_a_checkpointed_block_with_dropout_equals_eager_at_any_length(dev):
    def attend(x):
        query, key, value = (F.rms_norm(x, [8]) * 2).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value, None, 0.25, True).sin()

    def block(x):
        return checkpoint(attend, x, use_reentrant=False).transpose(1, 2).flatten(2)

    def run(function, length):
        torch.manual_seed(0)
        return results(dev, function, [noise(2, length, 3, 2, 8)])

    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    for length in (30, 41):
        torch.testing.assert_close(run(compiled, length), run(block, length), **CLOSE)
