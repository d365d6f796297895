"""Ops of training that op_db has no samples for, and calls that programs serve in another form."""

import math

import pytest
import torch
from torch.nn.functional import ctc_loss


def assert_like_cpu(dev, run, **tolerances):
    torch.testing.assert_close(
        run(dev), run("cpu"), check_device=False, equal_nan=True, **tolerances
    )


def wave(device, *sizes):
    return torch.arange(math.prod(sizes)).sin().view(sizes).to(device)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (torch.optim.Adam, {"amsgrad": True, "maximize": True}),
        (torch.optim.AdamW, {}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (torch.optim.Adagrad, {"lr_decay": 0.1}),
    ],
)
def test_fused_optimizers_skip_a_step_that_overflows(dev, kind, settings):
    def run(device):
        weights = [wave(device, size).requires_grad_() for size in (5, 7)]
        optimizer = kind(weights, lr=0.1, weight_decay=0.1, fused=True, **settings)
        scaler = torch.amp.GradScaler(device, init_scale=4.0)
        for factor in (1.0, math.inf, 2.0):
            optimizer.zero_grad()
            scaler.scale((weights[0] * factor).sum() + (weights[1] * weights[1]).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        state = [optimizer.state[weight] for weight in weights]
        return weights, [weight.grad for weight in weights], state, scaler.get_scale()

    assert_like_cpu(dev, run)


@pytest.mark.parametrize("last", [1.0, math.nan, -math.inf])
def test_unscaling_finds_what_is_not_finite(dev, last):
    def run(device):
        grads = [torch.tensor(row, device=device) for row in ([1.0, last], [], [3.0, 4.0])]
        found = torch.zeros((), device=device)
        torch._amp_foreach_non_finite_check_and_unscale_(grads, found, found + 0.5)
        return grads, found

    assert_like_cpu(dev, run)


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_with_repeated_empty_and_impossible_targets(dev, zero_infinity):
    def run(device):
        log_probs = wave("cpu", 30, 3, 4).log_softmax(2).to(device).requires_grad_()
        targets = torch.tensor([1, 1, 2, 3, 3, 2, 2], device=device)
        loss = ctc_loss(log_probs, targets, [30, 4, 2], [5, 0, 2], 0, "none", zero_infinity)
        return loss, torch.autograd.grad(loss, log_probs, torch.ones_like(loss))

    assert_like_cpu(dev, run, atol=1e-4, rtol=1e-4)


def test_batch_norm_statistics_alone(dev):
    def run(device):
        running = wave(device, 3), wave(device, 3)
        return torch.batch_norm_update_stats(wave(device, 4, 3), *running, 0.1), running

    assert_like_cpu(dev, run)


@pytest.mark.parametrize("sizes", [(0,), (2, 3)])
def test_ranges_fill_out(dev, sizes):
    assert_like_cpu(dev, lambda d: torch.arange(6, out=torch.empty(sizes, device=d)))
    assert_like_cpu(dev, lambda d: torch.linspace(0, 1, 6, out=torch.empty(sizes, device=d)))


@pytest.mark.parametrize("count", [3, 12])
@pytest.mark.parametrize("number", [0.1, 2])
def test_a_number_among_candidates(dev, count, number):
    assert_like_cpu(dev, lambda d: torch.isin(number, torch.full((count,), 0.1, device=d)))


def test_a_histogram_of_integers(dev):
    values = torch.tensor([-1, 0, 1, 2, 2, 3, 5, 7, 8])
    counts = values.int().to(dev).histc(4, 0, 7)
    torch.testing.assert_close(counts.cpu(), values.double().histc(4, 0, 7).int())


def test_tensors_of_different_sizes_are_not_equal(dev):
    assert not torch.equal(wave(dev, 2), wave(dev, 3))


def test_empty_strided_operands_broadcast(dev):
    a = torch.empty_strided((0, 1, 3), (2, 2, 2), device=dev)
    b = torch.empty_strided((0, 10, 3), (2, 2, 20), device=dev)
    assert (a * b).shape == b.shape
