"""A plugin that claims dot and conv gets them whole, and what it declines stays on the device."""

import functools

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from library_calls import whole

BF16 = torch.bfloat16
PASSES = ["conv", "conv_input_gradient", "conv_weight_gradient"]


def operands(*shapes, dtype=BF16):
    return [noise(*shape, seed=i).to(dtype) for i, shape in enumerate(shapes)]


def check_with_gradients(dev, function, tensors, mode=lambda function: function):
    """Each result is the exact one, rounded once."""
    given = [each.to(dev).requires_grad_() for each in tensors]
    exact = [each.double().requires_grad_() for each in tensors]
    got, want = mode(function)(*given), function(*exact)
    grad = torch.empty_like(want).copy_(noise(*want.shape, seed=9)).to(got.dtype)
    gots = [got, *torch.autograd.grad(got, given, grad.to(dev))]
    wants = [want, *torch.autograd.grad(want, exact, grad.double())]
    for ours, theirs in zip(gots, wants, strict=True):
        assert ours.dtype == tensors[0].dtype
        assert_same(ours.cpu().double(), theirs, rtol=torch.finfo(ours.dtype).eps * 0.51, atol=1e-5)


def test_a_linear_layer_is_one_call_with_its_bias(dev, library, mode):
    x, w, b = operands((3, 5, 16), (7, 16), (7,))
    got = mode(F.linear)(x.to(dev), w.to(dev), b.to(dev))
    assert (library.calls(), library["launch_count"]) == ([whole("dot", 3)], 0)
    assert_same(got, F.linear(x.double(), w.double(), b.double()).to(BF16))


def test_the_gradients_of_a_linear_layer(dev, library, mode):
    check_with_gradients(dev, F.linear, operands((3, 5, 16), (7, 16), (7,)), mode)
    assert library.calls() == [whole("dot", 3), whole("dot"), whole("dot")]


def test_all_three_passes_of_a_convolution_arrive_whole(dev, library, mode):
    conv = functools.partial(F.conv2d, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)
    check_with_gradients(dev, conv, operands((2, 4, 7, 6), (6, 2, 3, 2), (6,)), mode)
    assert sorted(library.calls()) == [whole(PASSES[0], 3), whole(PASSES[1]), whole(PASSES[2])]
    assert library["launch_count"] == 1  # The bias's gradient.


def test_channels_last_needs_no_copy(dev, library, mode):
    tensors = operands((2, 4, 5, 6), (3, 4, 3, 3))
    tensors = [each.contiguous(memory_format=torch.channels_last) for each in tensors]
    check_with_gradients(dev, F.conv2d, tensors, mode)
    assert sorted(library.calls()) == [whole(name) for name in PASSES]
    assert library["launch_count"] == 0


@pytest.mark.parametrize("conv", [F.conv1d, F.conv3d, F.conv_transpose1d, F.conv_transpose3d])
def test_other_ranks_and_transposed_convolutions(dev, library, conv):
    rank = int(conv.__name__[-2])
    tensors = operands((2, 3, *[5] * rank), (3, 3, *[2] * rank), (3,))
    check_with_gradients(dev, functools.partial(conv, stride=2, padding=1), tensors)
    assert library.calls()[0] == whole(PASSES["transpose" in conv.__name__], 3)
    assert sorted(call[0] for call in library.calls()) == PASSES


def test_a_broadcast_gradient_is_copied_first(dev, library):
    x, w = operands((2, 3, 4, 4), (2, 3, 3, 3), dtype=torch.float32)
    given = w.to(dev).requires_grad_()
    F.conv2d(x.to(dev), given).sum().backward()
    F.conv2d(x, w.requires_grad_()).sum().backward()
    assert_same(given.grad, w.grad)
    assert [call[0] for call in library.calls()] == ["conv", "conv_weight_gradient"]


def test_a_transposed_convolution_with_spare_windows_is_not_offered(dev, library):
    conv = functools.partial(F.conv_transpose2d, dilation=3, output_padding=2)
    x, w = operands((1, 2, 3, 3), (2, 2, 2, 2), dtype=torch.float32)
    assert_same(conv(x.to(dev), w.to(dev)), conv(x, w))
    assert not set(PASSES) & {call[0] for call in library.calls()}


def test_the_plugin_is_asked_once_for_a_signature(dev, library):
    a, b = (each.to(dev) for each in operands((9, 11), (11, 13)))
    for _ in range(3):
        a @ b
    assert (library["offer_count"], library["call_count"]) == (1, 3)


def test_a_declined_bias_leaves_the_product_with_the_library(dev, library, mode):
    library["declines_bias"] = 1
    x, w, b = operands((6, 16), (5, 16), (5,))
    got = mode(F.linear)(x.to(dev), w.to(dev), b.to(dev))
    assert library.calls() == [("dot", "bfloat16", "float32", 2)]
    assert_same(got, F.linear(x.double(), w.double(), b.double()).to(BF16))


@pytest.mark.parametrize("declined", PASSES)
def test_a_declined_pass_leaves_the_others_with_the_library(dev, library, declined):
    library.decline(declined, "dot")
    batch = 3 + PASSES.index(declined)
    check_with_gradients(dev, F.conv2d, operands((batch, 2, 5, 5), (3, 2, 3, 3), (3,)))
    assert sorted(call[0] for call in library.calls()) == [op for op in PASSES if op != declined]


def test_all_that_is_declined_runs_on_the_device(dev, library, mode):
    library.decline("dot", *PASSES)
    check_with_gradients(dev, F.conv2d, operands((7, 2, 5, 5), (3, 2, 3, 3), (3,)), mode)
    check_with_gradients(dev, F.linear, operands((4, 10), (3, 10), (3,)), mode)
    assert library["offer_count"] and library["launch_count"] and not library.calls()


def test_integers_are_offered_too(dev, library):
    a = torch.arange(-100, 100, dtype=torch.int8).view(25, 8)
    assert_same(torch._int_mm(a.to(dev), a[:8].to(dev)), a.int() @ a[:8].int())
    assert library["offer_count"] and not library.calls()


def test_a_failed_claim_raises(dev, library):
    library["fails"] = 1
    a = noise(17, 17).to(dev)
    with pytest.raises(RuntimeError, match=r"offering a dot.*not licensed"):
        a @ a
    library["fails"] = 0
    assert_same(a @ a, a.cpu() @ a.cpu())
