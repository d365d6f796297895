"""Calls that no formula takes, and that run as programs through a decomposition."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
FLASH = aten._scaled_dot_product_flash_attention_for_cpu.default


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


def test_the_state_of_the_caller_stays_out_of_a_decomposition(dev):
    x, listing = heads(dev), Listing()
    with torch.inference_mode(), torch.autocast(dev), listing:
        results = FLASH(x, x, x)
    assert listing.ops == [FLASH]
    assert results[0].is_inference()
    expected = FLASH(*[heads("cpu")] * 3)
    torch.testing.assert_close(results, expected, check_device=False, check_stride=True)


def test_bad_arguments_get_the_error_of_the_cpu(dev, module):
    with module.fallback_policy("allow"), pytest.raises(RuntimeError, match="dropout"):
        FLASH(heads(dev), heads(dev), heads(dev), 0.5)


def test_a_declined_call_goes_on_to_the_fallback(dev, module):
    out = torch.empty(1, device=dev).expand(2, 2)
    with pytest.raises(RuntimeError, match=r"eye\.out falls back|eye\.m_out falls back"):
        torch.eye(2, out=out)
    module.reset_route_counts()
    with module.fallback_policy("allow"):
        torch.eye(2, out=out)
    assert module.route_counts()["fallback"].total() == 1


def test_a_factory_whose_formula_declines_falls_back_once(dev, module):
    out = torch.empty(3, dtype=torch.int32, device=dev)
    module.reset_route_counts()
    with module.fallback_policy("allow"):
        torch.linspace(0, 2, 3, out=out)
    assert module.route_counts()["fallback"]["aten::linspace.out"] == 1
    assert out.tolist() == [0, 1, 2]


def test_an_out_of_other_sizes_takes_the_layout_of_the_result(dev):
    def run(device):
        x = torch.arange(6.0).view(2, 3).to(device).t()
        with pytest.warns(UserWarning, match="was resized"):
            return torch.polar(x, x[0], out=torch.empty(2, dtype=torch.complex64, device=device))

    torch.testing.assert_close(run(dev), run("cpu"), check_device=False, check_stride=True)


def test_arange_warns_when_it_resizes_an_out_that_has_elements(dev):
    for device in (dev, "cpu"):
        with pytest.warns(UserWarning, match="out tensor will be resized"):
            made = torch.arange(4, out=torch.empty(2, device=device))
        assert made.tolist() == [0, 1, 2, 3]
