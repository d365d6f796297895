"""Attention as a program: under each backend of sdpa_kernel, and with each kind of derivative."""

import pytest
import torch
import torch.nn.functional as F
from attending import BACKENDS, CALLS, CLOSE, QUERY, check_backend, results
from compare import noise
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)
def test_each_backend_alone_runs_as_programs(dev, backend):
    check_backend(dev, backend, CALLS[:3])


def test_it_is_one_program_in_each_direction(dev, module):
    module.reset_route_counts()
    results(dev, F.scaled_dot_product_attention, CALLS[4][0], dropout_p=0.5)
    fused = "aten::_scaled_dot_product_fused_attention_overrideable"
    counts = module.route_counts()["program"]
    assert [counts[fused], counts[f"{fused}_backward"], counts["aten::bmm"]] == [1, 1, 0]


def test_second_and_forward_derivatives_and_vmap(dev):
    def compute(device, backend):
        x, bias = (each.to(device, copy=True).requires_grad_() for each in (QUERY, noise(6, 6)))
        hidden = torch.zeros(6, 1).index_fill(0, torch.tensor(2), -torch.inf).to(device)

        def attend(x):
            with sdpa_kernel(backend):
                shared = x[:, :2]
                return F.scaled_dot_product_attention(
                    x, shared, shared.sin(), bias + hidden, enable_gqa=True
                )

        first = torch.autograd.grad(attend(x).square().sum(), (x, bias), create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), (x, bias))
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(attend(forward_ad.make_dual(x, x.cos()))).tangent
        return *first, *second, tangent, torch.vmap(attend)(torch.stack([x, 2 * x]))

    got, want = compute(dev, BACKENDS[0]), compute("cpu", SDPBackend.MATH)
    torch.testing.assert_close(got, want, check_device=False, rtol=1e-3, atol=1e-3)


def test_a_differentiable_backward_drops_what_the_plain_one_does(dev):
    x = QUERY.to(dev).requires_grad_()
    out = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
    grads = [torch.autograd.grad(out, x, out.detach(), True, each)[0] for each in (False, True)]
    assert grads[1].requires_grad
    torch.testing.assert_close(*grads, **CLOSE)


def test_checkpointing_repeats_the_dropout(dev):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5).sin()

    def run(function):
        torch.manual_seed(0)
        return results(dev, function, [QUERY])

    torch.testing.assert_close(
        run(lambda x: checkpoint(attend, x, use_reentrant=False)), run(attend)
    )
