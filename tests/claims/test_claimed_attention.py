"""A plugin that claims attention receives it whole, and either direction may be declined."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from attending import check_dropout, results
from compare import noise
from library_calls import whole
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.suites.runtime import attention_dropout

BF16 = torch.bfloat16
DIRECTIONS = ["attention", "attention_backward"]
QUERY, KEY, VALUE = (
    noise(2, length, heads, width, seed=width + length).transpose(1, 2).to(BF16)
    for length, heads, width in [(6, 4, 8), (7, 2, 8), (7, 2, 3)]
)


def assert_near(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert ours.dtype == BF16
        assert (ours.cpu() - theirs).norm() <= torch.finfo(BF16).eps * theirs.norm()


def test_it_arrives_whole_with_no_copy(dev, library, mode):
    options = {"is_causal": True, "enable_gqa": True}
    with torch.no_grad():
        F.scaled_dot_product_attention(QUERY.to(dev), KEY.to(dev), VALUE.to(dev), **options)
    assert library["launch_count"] == 0
    got = results(dev, mode(F.scaled_dot_product_attention), [QUERY, KEY, VALUE], **options)
    assert library.calls() == [*[whole("attention", 3)] * 2, whole("attention_backward", 6)]
    exact = [each.double() for each in (QUERY, KEY, VALUE)]
    assert_near(got, results("cpu", F.scaled_dot_product_attention, exact, **options))


def test_a_learnt_bias_gets_its_gradient(dev, library, mode):
    def attend(query, key, value, bias):
        return F.scaled_dot_product_attention(query, key, value, bias, enable_gqa=True)

    tensors = [QUERY, KEY, VALUE, noise(4, 1, 7).to(BF16)]
    got = results(dev, mode(attend), tensors)
    assert library.calls() == [whole("attention", 4), whole("attention_backward", 7)]
    assert_near(got, results("cpu", attend, [each.double() for each in tensors]))


def test_an_expanded_mask_is_not_copied(dev, library):
    mask = noise(2, 1, 1, 7).to(BF16).to(dev).expand(2, 4, 6, 7)
    F.scaled_dot_product_attention(QUERY.to(dev), KEY.to(dev), VALUE.to(dev), mask, enable_gqa=True)
    assert (library.calls(), library["launch_count"]) == ([whole("attention", 4)], 0)


@pytest.mark.parametrize(
    ("length", "declined"), [(8, None), (9, 0), (10, 1), (25, 0), (26, 1)], ids=str
)
def test_dropout_agrees_whichever_direction_is_declined(dev, library, mode, length, declined):
    """What is declined runs as the expansion, or from a length of 24 as Graft's fused kernels."""
    library.decline("dot", *([] if declined is None else [DIRECTIONS[declined]]))
    check_dropout(dev, mode(F.scaled_dot_product_attention), length, BF16)
    calls = [whole("attention", 5), whole("attention_backward", 8)]
    assert library.calls() == [call for i, call in enumerate(calls) if i != declined]


@pytest.mark.parametrize(("op", "direction"), [(5, "forward"), (6, "backward")])
def test_graft_check_finds_a_library_with_its_own_dropout(dev, library, op, direction):
    context = SimpleNamespace(device=dev, require_dtypes=lambda *_: None)
    library["op_with_own_dropout"] = op
    try:
        with pytest.raises(MismatchError, match=f"{direction} drops other weights"):
            attention_dropout(context, torch.float32)
    finally:
        library["op_with_own_dropout"] = 0
    attention_dropout(context, torch.float32)
