"""`graft trace --verify` stops at what is wrong, and at nothing that PyTorch leaves open."""

import contextlib
import dataclasses

import pytest
import torch
from torch_graft import call_next, register_rule
from torch_graft._conformance import description
from torch_graft._conformance.description import Scope, Tolerance
from torch_graft._tools.trace import verify

pytestmark = pytest.mark.on("sim")


def verdict(compute):
    verification = verify.Verification()
    with contextlib.suppress(verify.WrongResultError), verification.watching():
        compute()
    return verification.verdict()


def test_a_conversion_is_verified_in_inference_mode(dev):
    x = torch.ones(3, device=dev)
    with torch.inference_mode():
        assert verdict(x.half) == "All 1 verified calls agree with the CPU."
        with register_rule("_to_copy", "sim", lambda x, **how: call_next(x, **how) * 2):
            assert "differs from the CPU is\naten::_to_copy" in verdict(x.half)


def test_an_index_out_of_range_must_not_be_taken(dev):
    x, index = torch.ones(4, device=dev), torch.tensor([99], device=dev)
    with register_rule("index_select.default", "sim", lambda x, dim, index: x[-1:]):
        assert "it raised nothing" in verdict(lambda: x.index_select(0, index))


def test_a_write_outside_the_destination_is_found(dev):
    def spill(x):
        x.as_strided((3,), (1,)).fill_(0)
        return x

    assert verdict(torch.ones(4, device=dev)[:2].zero_).startswith("All 1 ")
    with register_rule("zero_", "sim", spill):
        assert "past the end" in verdict(torch.ones(4, device=dev)[:2].zero_)


@pytest.mark.parametrize(
    ("op", "write"),
    [
        ("scatter.src", lambda x, index, values: x.scatter(0, index, values)),
        ("index_copy.default", lambda x, index, values: x.index_copy(0, index, values)),
        ("index_put.default", lambda x, index, values: x.index_put((index,), values)),
        ("put.default", lambda x, index, values: x.put(index, values)),
    ],
)
def test_any_of_the_values_for_one_element_may_win(dev, op, write):
    x, values, answer = (torch.tensor(each, device=dev) for each in ([0, 0], [1, 2], [1, 0]))
    twice, once = (torch.tensor(each, device=dev) for each in ([0, 0], [0, 1]))
    with register_rule(op, "sim", lambda *args, **kwargs: answer.clone()):
        assert "(duplicate indices), 1 times" in verdict(lambda: write(x, twice, values))
        assert "differs from the CPU" in verdict(lambda: write(x, once, values))


@pytest.mark.parametrize(
    ("values", "indices", "is_sorted", "agrees"),
    [
        ([7, 5], [1, 0], True, True),
        ([7, 5], [1, 2], True, True),
        ([5, 7], [2, 1], False, True),
        ([7, 5], [1, 2], False, True),
        ([5, 7], [2, 1], True, False),
        ([5, 7], [1, 2], False, False),
        ([7, 5], [1, 3], True, False),
        ([7, 5], [1, 4], True, False),
    ],
)
def test_topk_may_choose_only_what_is_open(dev, values, indices, is_sorted, agrees):
    x, *answer = (torch.tensor(each, device=dev) for each in ([5, 7, 5, 1], values, indices))
    with register_rule("topk.default", "sim", lambda *args: answer):
        assert verdict(lambda: x.topk(2, sorted=is_sorted)).startswith("All 1 ") == agrees


def test_what_ctc_loss_leaves_uninitialised_is_not_compared(dev):
    def dirty(*args):
        loss, alpha = call_next(*args)
        alpha[:, 4:].fill_(123)
        return loss, alpha

    scores, labels = torch.rand(6, 1, 3).log_softmax(2).to(dev), torch.tensor([[1, 2]], device=dev)
    with register_rule("_ctc_loss.default", "sim", dirty):
        text = verdict(lambda: torch._ctc_loss(scores, labels, [4], [2]))
    assert text == "All 1 verified calls agree with the CPU."


@pytest.mark.parametrize(
    ("field", "entry", "phrase"),
    [
        ("tolerances", Tolerance(0, 1), "All 1 verified"),
        ("tolerances", Tolerance(0, 0.1), "differs"),
        ("skips", "slow", "not verified: aten::silu_ (slow), 1 times"),
        ("expected_failures", "known", "not verified: aten::silu_ (known), 1 times"),
    ],
)
def test_the_description_applies(dev, monkeypatch, field, entry, phrase):
    scope = Scope((), frozenset({"nn.functional.silu"}), frozenset())
    described = dataclasses.replace(description.describe("sim"), **{field: ((scope, entry),)})
    monkeypatch.setattr(verify, "_describe", lambda device: described)
    x = torch.ones(3, device=dev)
    with register_rule("silu_", "sim", lambda x: x):
        assert phrase in verdict(lambda: torch.nn.functional.silu(x, inplace=True))
