"""A plugin's kernels for attention, RMSNorm and whole recurrent layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from attending import check_dropout
from compare import assert_like_cpu, assert_same, noise
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_graft import register_rule

pytestmark = pytest.mark.on("lab")

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
ATTENTION = "aten::_scaled_dot_product_fused_attention_overrideable"
BOTH, FORWARD, BACKWARD = ["", "_backward"], [""], ["_backward"]


@pytest.fixture
def kernels(module):
    """How often each kernel whose op starts with a name has run, by the rest of its name."""
    module.reset_route_counts()

    def count(name):
        counts = module.route_counts()["kernel"].items()
        return {op.removeprefix(name): count for op, count in counts if op.startswith(name)}

    return count


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    torch.compiler.reset()
    if request.param == "eager":
        yield lambda function: function
    else:
        with torch._dynamo.config.patch(allow_rnn=True):
            yield lambda function: torch.compile(lambda *x, **y: function(*x, **y), fullgraph=True)


def check_training(dev, mode, layer, x):
    def compute(device):
        ours, leaf = copy.deepcopy(layer).to(device), x.to(device, copy=True).requires_grad_()
        results = torch.utils._pytree.tree_leaves((ours if device == "cpu" else mode(ours))(leaf))
        grads = [noise(*each.shape, seed=3).to(device) for each in results]
        return *results, *torch.autograd.grad(results, [leaf, *ours.parameters()], grads)

    assert_like_cpu(dev, compute, **CLOSE)


# ------------------------------------------------------------------------------ Attention


@pytest.mark.parametrize(
    ("length", "value_width", "is_causal", "taken"),
    [(6, 8, False, BOTH), (6, 3, False, BOTH), (5, 8, False, FORWARD), (6, 8, True, [])],
)
def test_attention_in_both_directions(dev, kernels, length, value_width, is_causal, taken):
    def compute(device):
        packed = noise(2, length, 3, 4, 8).to(device).requires_grad_()
        query, key, value = packed.permute(2, 0, 3, 1, 4)
        out = F.scaled_dot_product_attention(
            query, key, value[..., :value_width], is_causal=is_causal
        )
        out.backward(noise(*out.shape, seed=1).to(device))
        return out, packed.grad

    assert_like_cpu(dev, compute, **CLOSE)
    assert sorted(kernels(ATTENTION)) == taken


@pytest.mark.parametrize(("length", "taken"), [(8, BOTH), (7, FORWARD), (4, BACKWARD)])
def test_dropout_agrees_whichever_direction_is_declined(dev, kernels, mode, length, taken):
    check_dropout(dev, mode(F.scaled_dot_product_attention), length)
    assert sorted(kernels(ATTENTION)) == taken


def test_attention_serves_every_fused_backend_and_dtensors_op(dev, kernels):
    query = noise(2, 4, 6, 8)
    want = F.scaled_dot_product_attention(*[query.requires_grad_()] * 3)
    (want_grad,) = torch.autograd.grad(want, query, query)
    x = query.detach().to(dev).requires_grad_()
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        chosen = F.scaled_dot_product_attention(x, x, x)
    for got in (chosen, torch.ops.aten._scaled_dot_product_cudnn_attention(x, x, x, None, True)[0]):
        assert_same(got, want, **CLOSE)
        assert_same(torch.autograd.grad(got, x, x)[0], want_grad, **CLOSE)
    with sdpa_kernel(SDPBackend.MATH):
        F.scaled_dot_product_attention(x, x, x)
    assert kernels(ATTENTION) == {"": 2, "_backward": 2}


# ------------------------------------------------------------------------------ RMSNorm


@pytest.mark.parametrize(
    ("sizes", "has_weight", "taken"), [([3, 4], True, BOTH), ([5], True, FORWARD), ([4], False, [])]
)
def test_rms_norm(dev, kernels, mode, sizes, has_weight, taken):
    layer = torch.nn.RMSNorm(sizes, elementwise_affine=has_weight)
    if has_weight:
        layer.weight.data = noise(*sizes, seed=1)
    check_training(dev, mode, layer, noise(2, 6, *sizes))
    assert sorted(kernels("aten::_fused_rms_norm")) == taken


# ------------------------------------------------------------------------------ Recurrent layers


@pytest.mark.parametrize(("kind", "op"), [("LSTM", "lstm"), ("RNN", "rnn_tanh")])
def test_a_recurrent_layer_trains_on_its_kernel(dev, kernels, mode, kind, op):
    check_training(dev, mode, getattr(torch.nn, kind)(3, 4, bias=False), noise(3, 2, 3))
    assert kernels(f"aten::{op}") == {".input": 1}


@pytest.mark.parametrize("guard", [torch.no_grad, torch.inference_mode])
def test_a_recurrent_layer_infers_on_its_kernel(dev, kernels, mode, guard):
    layer, x = torch.nn.LSTM(3, 4, bias=False), noise(3, 2, 3)
    want, _ = layer(x)
    layer, x = layer.to(dev), x.to(dev)
    with guard():
        assert_same(mode(layer)(x)[0], want.detach(), **CLOSE)
    assert kernels("aten::lstm") == {".input": 1}


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_declined_recurrent_layer_is_decomposed(dev, kernels, kind):
    layer = getattr(torch.nn, kind)(3, 4, num_layers=2, bidirectional=True, batch_first=True)
    check_training(dev, lambda function: function, layer, noise(2, 3, 3))
    assert not kernels(f"aten::{kind.lower()}")


def test_dropout_between_layers_is_the_same_in_backward(dev):
    """With no bias and a ReLU, the output is its gradient's product with the input."""
    layer = torch.nn.RNN(8, 8, 2, "relu", bias=False, dropout=0.5).to(dev)
    x = noise(3, 4, 8).to(dev).requires_grad_()
    total = layer(x)[0].sum()
    assert_same((torch.autograd.grad(total, x)[0] * x).sum(), total.cpu(), **CLOSE)


def test_a_kernel_draws_no_dropout_that_a_checkpoint_would_have_to_repeat(dev):
    """A reentrant checkpoint runs forward first with no gradients."""
    layer, x = torch.nn.RNN(8, 8, 2, dropout=0.5).to(dev), noise(3, 4, 8).to(dev)

    def sevens(x, state, *options):
        return torch.full_like(x, 7), state.clone()

    with torch.no_grad(), register_rule("rnn_tanh.input", dev, sevens):
        assert layer(x)[0].max() <= 1
        assert layer.eval()(x)[0].min() == 7


def test_a_recurrent_layer_keeps_its_other_derivatives(dev):
    layer = torch.nn.RNN(3, 3, bias=False)

    def compute(device):
        ours, x = copy.deepcopy(layer).to(device), noise(3, 2, 3).to(device).requires_grad_()
        out = ours(x, x[:1] * 2)[0].mul_(2)  # The state is computed from the input.
        (grad,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        second = torch.autograd.grad(grad.square().sum(), [x, *ours.parameters()])
        return grad, *second, torch.func.jvp(lambda x: ours(x)[0], (x,), (x,))[1]

    assert_like_cpu(dev, compute, rtol=1e-3, atol=1e-4)
