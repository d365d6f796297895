"""XLA's CPU plugin sets the processor to flush subnormal numbers, and Graft sets it back."""

import math

import pytest
import torch
from compare import assert_same

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def least(dtype):
    return torch.finfo(dtype).tiny * torch.finfo(dtype).eps


def test_arithmetic_is_exact(dev, dtype):
    def arithmetic(a, b):
        results = [a + b, a - b, a * b, a / b, a.maximum(b), a.ceil() + b, a.sign() * b]
        return torch.stack([*results, (a < b).to(dtype), (a == b).to(dtype)])

    tiny = torch.finfo(dtype).tiny
    numbers = [least(dtype), -77 * least(dtype), tiny / 3, tiny * 1.5, tiny**0.5 / 8, 0, 0.5, 2**30]
    a, b = torch.cartesian_prod(*[torch.tensor(numbers, dtype=dtype)] * 2).unbind(1)
    for run in (arithmetic, torch.compile(arithmetic, fullgraph=True)):
        assert_same(run(a.to(dev), b.to(dev)), arithmetic(a, b), rtol=0, atol=0)
    assert a.to(dev).argsort(stable=True).tolist() == a.argsort(stable=True).tolist()


def test_functions_take_and_give_them(dev, dtype):
    tiny = torch.finfo(dtype).tiny
    small = [least(dtype), 77 * least(dtype), tiny / 3, -tiny / 5]
    given = dict.fromkeys([torch.log, torch.log2, torch.lgamma, torch.sqrt, torch.tanh], small)
    given[torch.log10] = [*small, 7 * least(dtype), 2 * least(dtype)]
    given[torch.exp] = [math.log(tiny) - below for below in (-1, 0.1, 1, 12, 100)]
    given[torch.erfc] = [9.375, 9.5, 26.625, 26.75, math.inf]
    for function, numbers in given.items():
        x = torch.tensor(numbers, dtype=dtype)
        want = function(x.double()).to(dtype)
        assert_same(function(x.to(dev)), want, rtol=8 * torch.finfo(dtype).eps, atol=least(dtype))


def test_work_that_is_spread_over_threads_keeps_them(dev, dtype):
    x = torch.full((256, 2048), least(dtype), dtype=dtype).to(dev)
    ones = torch.ones(256, 256, dtype=dtype).to(dev)
    for result, count in ((x + x, 2), (x.sum(0), 256), (ones @ x[:, :256], 256)):
        assert result.cpu().unique().tolist() == [count * least(dtype)]


def test_the_callers_own_mode_is_left_as_it_was(dev, dtype):
    x = torch.tensor([least(dtype)], dtype=dtype)
    on_device = x.to(dev)
    assert torch.set_flush_denormal(True)
    try:
        kept, flushed = (on_device * 2).cpu(), x * 2
    finally:
        torch.set_flush_denormal(False)
    assert (kept.item(), flushed.item()) == (2 * least(dtype), 0)
