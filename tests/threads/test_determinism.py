"""Deterministic mode. Races show only with two threads or more, so nothing here may limit them."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise

COUNT, ROWS = 100_000, 7


@contextlib.contextmanager
def deterministic(warn_only=False):
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def ints(*shape):
    return torch.randint(ROWS, shape, generator=torch.Generator().manual_seed(0))


def gradient(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, y.detach().sin() + 2)[0]


# Each takes ROWS by 2 numbers, COUNT rows of those, and COUNT by 2 updates.
ACCUMULATIONS = {
    "index_add": lambda table, rows, x: table.index_add(0, rows, x),
    "index_put": lambda table, rows, x: table.index_put((rows,), x, accumulate=True),
    "scatter_add": lambda table, rows, x: table[:, 0].scatter_add(0, rows, x[:, 0]),
    "a row's sum": lambda table, rows, x: table[:, 0].index_add(0, rows, x.sum(1)),
}


def operands(device):
    return [each.to(device) for each in (noise(ROWS, 2), ints(COUNT), noise(COUNT, 2, seed=1))]


def assert_repeats(compute, want):
    compute()  # Nothing that this leaves in a cache may serve the others.
    with deterministic():
        first, *others = [compute().cpu() for _ in range(6)]
    assert all(torch.equal(first, other) for other in others)
    assert_same(first, want, rtol=2e-3, atol=1e-2)


@pytest.mark.parametrize("name", ACCUMULATIONS)
def test_sums_repeat(dev, name):
    given = operands(dev)
    assert_repeats(lambda: ACCUMULATIONS[name](*given), ACCUMULATIONS[name](*operands("cpu")))


def test_the_last_write_stays(dev):
    table, rows, x = operands(dev)
    want = dict(zip(rows.tolist(), x.tolist(), strict=True))
    with deterministic():
        put, copied = table.index_put((rows,), x), table.index_copy(0, rows, x)
    assert put.tolist() == copied.tolist() == [want[row] for row in range(ROWS)]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_embeddings_gradient_repeats(dev, is_compiled):
    def look_up(rows, table):
        return F.embedding(rows, table) * 3

    def compute(table, rows, _, function=look_up):
        return gradient(lambda weight: function(rows, weight), table)

    torch.compiler.reset()
    function, given = torch.compile(look_up) if is_compiled else look_up, operands(dev)
    assert_repeats(lambda: compute(*given, function), compute(*operands("cpu")))


def test_a_convolutions_gradient_repeats(dev):
    def compute(x, weight):
        return gradient(lambda image: F.conv2d(image, weight), x)

    given = noise(1, 1, 256, 256), noise(2, 1, 3, 3, seed=1)
    moved = [each.to(dev) for each in given]
    assert_repeats(lambda: compute(*moved), compute(*given))


# Each takes an image, and indices of its shape.
ALERTS = {
    "put": lambda x, i: x.put(i, x, accumulate=True),
    "max_unpool2d": lambda x, i: F.max_unpool2d(x, i, 2),
    "histc": lambda x, i: x.histc(3),
    "bincount": lambda x, i: i.flatten().bincount(x.flatten()),
    "nll_loss2d": lambda x, i: F.nll_loss(x, i[0]),
    "scatter_reduce": lambda x, i: x.scatter_reduce(3, i, x, "prod"),
    "avg_pool2d_backward": lambda x, i: gradient(lambda t: F.adaptive_avg_pool2d(t, 3), x),
    "embedding_bag": lambda x, i: gradient(
        lambda t: F.embedding_bag(i[0, 0], t, mode="max"), x[0, 0]
    ),
}
SILENT = {
    "bincount": lambda x, i: i.flatten().bincount(),
    "nll_loss2d": lambda x, i: F.nll_loss(x, i[0], reduction="none"),
    "scatter_reduce": lambda x, i: x.scatter_reduce(3, i, x, "amax"),
    "embedding_bag": lambda x, i: gradient(lambda t: F.embedding_bag(i[0, 0], t), x[0, 0]),
}


def image(device):
    return noise(1, 1, 4, 4).to(device), torch.zeros(1, 1, 4, 4, dtype=torch.int64).to(device)


@pytest.mark.parametrize("name", ALERTS)
def test_what_raises_on_cuda_raises(dev, name):
    with deterministic(), pytest.raises(RuntimeError, match=f"{name}.* deterministic impl"):
        ALERTS[name](*image(dev))


def test_or_warns(dev):
    with deterministic(warn_only=True), pytest.warns(UserWarning, match="histc.* deterministic"):
        assert ALERTS["histc"](*image(dev)).sum().item() == 16


@pytest.mark.parametrize("name", SILENT)
def test_their_deterministic_forms_run(dev, name):
    with deterministic():
        assert_same(SILENT[name](*image(dev)), SILENT[name](*image("cpu")))


def test_compiled_code_raises_too(dev):
    torch.compiler.reset()
    with deterministic(), pytest.raises(RuntimeError, match=r"scatter_reduce.* deterministic"):
        torch.compile(ALERTS["scatter_reduce"], fullgraph=True)(*image(dev))
