"""Threads that write to different elements of one tensor lose no write, by any route."""

import contextlib
import threading

import pytest
import torch
import torch_graft
from together import side_by_side

THREADS, ROUNDS, WIDTH = 3, 40, 512


@torch.library.custom_op("threads::set_row", mutates_args=["table"], device_types="cpu")
def set_row(table: torch.Tensor, row: int, value: float) -> None:
    if meeting:
        meeting.wait(60)
    table[row] = value


@torch.library.custom_op("threads::count", mutates_args=["counter"], device_types="cpu")
def count(counter: torch.Tensor) -> None:
    counter += 1


meeting = None


def mask_of(table, row):
    return (torch.arange(THREADS, device=table.device) == row)[:, None].expand_as(table)


def spread(index):
    return index[:, None].expand(1, WIDTH)


# Each adds `one` to row `r`, whose number is also in `i`.
ADDITIONS = {
    "view": lambda t, r, i, one: t[r].add_(one[0]),
    "copy": lambda t, r, i, one: t[r].copy_((t[r] + one[0]).cpu()),
    "index_add_": lambda t, r, i, one: t.index_add_(0, i, one),
    "index_add into itself": lambda t, r, i, one: torch.index_add(t, 0, i, one, out=t),
    "index_put_": lambda t, r, i, one: t.index_put_((i,), one, accumulate=True),
    "index_copy_": lambda t, r, i, one: t.index_copy_(0, i, t[r] + one),
    "scatter_add_": lambda t, r, i, one: t.scatter_add_(0, spread(i), one),
    "masked_fill_": lambda t, r, i, one: t.masked_fill_(mask_of(t, r), t[r, 0] + 1),
    "masked_scatter_": lambda t, r, i, one: t.masked_scatter_(mask_of(t, r), t[r] + one),
    "custom op": lambda t, r, i, one: set_row(t, r, t[r, 0].item() + 1),
}


def assert_all_land(table, additions, has_streams=False):
    one = torch.ones(1, WIDTH, dtype=table.dtype, device=table.device)
    indices = [torch.tensor([row], device=table.device) for row in range(THREADS)]
    for row, add in enumerate(additions):
        add(table.clone(), row, indices[row], one)
    torch.accelerator.synchronize()

    def job(row):
        with torch.Stream(table.device) if has_streams else contextlib.nullcontext():
            for _ in range(ROUNDS):
                additions[row](table, row, indices[row], one)

    side_by_side(*(lambda row=row: job(row) for row in range(THREADS)))
    torch.accelerator.synchronize()
    assert table.cpu().unique().tolist() == [ROUNDS]


@pytest.mark.parametrize("has_streams", [False, True], ids=["one stream", "own streams"])
@pytest.mark.parametrize("name", ADDITIONS)
def test_beside_a_view_and_its_like(dev, name, has_streams):
    additions = [ADDITIONS[name], ADDITIONS["view"], ADDITIONS[name]]
    assert_all_land(torch.zeros(THREADS, WIDTH, device=dev), additions, has_streams)


@pytest.mark.parametrize("has_streams", [False, True], ids=["one stream", "own streams"])
def test_rows_that_interleave(dev, has_streams):
    table = torch.zeros(WIDTH, THREADS, dtype=torch.bfloat16, device=dev).t()
    additions = [ADDITIONS[name] for name in ("index_add_", "view", "copy")]
    assert_all_land(table, additions, has_streams)


def test_ops_on_one_stream_are_units(dev):
    total = torch.zeros(WIDTH, device=dev)
    side_by_side(*[lambda: [total.sub_(1).lerp_(total, 0.5) for _ in range(ROUNDS)]] * THREADS)
    assert total.cpu().unique().tolist() == [-THREADS * ROUNDS]


@pytest.mark.parametrize("has_call", [False, True], ids=["one subgraph", "two subgraphs"])
def test_compiled(dev, has_call):
    def add(table, index, one, counter):
        table.scatter_add_(0, spread(index), one)
        if has_call:
            count(counter)

    torch.compiler.reset()
    compiled = torch.compile(add, fullgraph=True)

    def addition(table, row, index, one):
        compiled(table, index, one, torch.zeros(1, device=dev))

    additions = [addition, ADDITIONS["view"], addition]
    assert_all_land(torch.zeros(THREADS, WIDTH, device=dev), additions)


def test_compiled_with_a_gradient(dev):
    torch.compiler.reset()
    compiled = torch.compile(lambda table, index, one: table.index_add_(0, index, one * 1).sum())

    def addition(table, row, index, one):
        compiled(table.detach(), index, one.detach().requires_grad_())

    additions = [addition, ADDITIONS["view"], addition]
    assert_all_land(torch.zeros(THREADS, WIDTH, device=dev), additions)


def test_by_a_rule(dev):
    def out_of_place(table, dim, index, source):
        return table.copy_(table.index_add(dim, index, source))

    with torch_graft.register_rule("aten::index_add_", dev, out_of_place):
        additions = [ADDITIONS[name] for name in ("index_add_", "view", "index_add_")]
        assert_all_land(torch.zeros(THREADS, WIDTH, device=dev), additions)


def test_a_custom_op_may_wait_for_another_threads(dev, monkeypatch):
    table = torch.zeros(THREADS, WIDTH, device=dev)
    monkeypatch.setitem(globals(), "meeting", threading.Barrier(THREADS))
    side_by_side(*(lambda row=row: set_row(table, row, row + 1) for row in range(THREADS)))
    assert table.cpu().unique(dim=1).flatten().tolist() == [1, 2, 3]
