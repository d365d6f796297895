"""Calls that run as the traced graph of a decomposition."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_graft._compile import decompositions, eager

aten = torch.ops.aten
FLASH = aten._scaled_dot_product_flash_attention_for_cpu.default


@pytest.fixture(autouse=True)
def fresh_traces():
    yield
    eager._trace_or_decline.cache_clear()


def heads(device, count=2):
    return torch.arange(count * 12.0).sin().view(1, count, 3, 4).to(device)


def test_attention_with_shared_heads_and_a_hidden_row_trains_like_the_cpu(dev):
    def run(device):
        query, key = heads(device, 4).requires_grad_(), heads(device).requires_grad_()
        mask = torch.tensor([[0, 1, -math.inf], [-math.inf] * 3, [0, 0, 2]], device=device)
        out = FLASH(query, key, key * 2, attn_mask=mask)[0]
        return out, *torch.autograd.grad(out, (query, key), heads(device, 4))

    torch.testing.assert_close(run(dev), run("cpu"), check_device=False)


def test_backward_needs_no_mask(dev):
    def run(device):
        x = heads(device).requires_grad_()
        return torch.autograd.grad(FLASH(x, x, x, is_causal=True)[0], x, x.detach())

    torch.testing.assert_close(run(dev), run("cpu"), check_device=False)


class Listing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.append(op)
        return op(*args, **kwargs or {})


def test_the_state_of_the_caller_stays_out_of_the_trace(dev):
    x, listing = heads(dev), Listing()
    with torch.inference_mode(), torch.autocast(dev), listing:
        results = FLASH(x, x, x)
    assert listing.ops == [FLASH]
    assert results[0].is_inference()
    expected = FLASH(*[heads("cpu")] * 3)
    torch.testing.assert_close(results, expected, check_device=False, check_stride=True)


def test_a_signature_is_traced_once(dev):
    for _ in range(3):
        FLASH(heads(dev), heads(dev), heads(dev))
    assert eager._trace_or_decline.cache_info().misses == 1


def test_bad_arguments_get_the_error_of_the_cpu(dev, module):
    with module.fallback_policy("allow"), pytest.raises(RuntimeError, match="dropout"):
        FLASH(heads(dev), heads(dev), heads(dev), 0.5)


def through_logsumexp(query, key, value, *_, **__):
    return query, query.logsumexp(-1)


@pytest.mark.parametrize(
    "table",
    [
        {FLASH: FLASH},
        {FLASH: through_logsumexp, aten.logsumexp.default: lambda x, *_: FLASH(x, x, x)[1]},
        {FLASH: lambda x, *_, **__: (torch.igamma(x, x), x.sum(-1))},
    ],
    ids=["cycle", "longer cycle", "leaf that does not lower"],
)
def test_an_unfit_decomposition_leaves_the_call_to_the_host(dev, module, monkeypatch, table):
    calls = []

    def counted(parts):
        return lambda *args, **kwargs: calls.append(parts) or parts(*args, **kwargs)

    for op, parts in table.items():
        monkeypatch.setitem(decompositions.known(), op, counted(parts))
    args = [heads(dev)] * 3
    with pytest.raises(RuntimeError, match="flash_attention_for_cpu"):
        FLASH(*args)
    with module.fallback_policy("allow"):
        torch.testing.assert_close(FLASH(*args), FLASH(*[heads("cpu")] * 3), check_device=False)
    assert calls == [*table.values()]
