"""Changing a few rows of a table costs what those rows do, in memory and in launches."""

import pytest
import torch
from compare import assert_same, ramp

ROWS, WIDTH = 4096, 24
INDEX = torch.tensor([9, 3, 9, 4095, 9])  # With repeats.
DISTINCT = torch.tensor([9, 3, 0, 4095, 7])  # Where the order of repeats would matter.


def spread(index):
    return index[:, None].expand(-1, WIDTH)


# Each is given the table, an index and the new rows.
SETTING = {
    "index_copy_": lambda t, i, new: t.index_copy_(0, i, new),
    "index_fill_": lambda t, i, new: t.index_fill_(0, i, 7),
    "index_put_": lambda t, i, new: t.index_put_((i,), new),
    "scatter_": lambda t, i, new: t.scatter_(0, spread(i), new),
    "scatter_ a value": lambda t, i, new: t.scatter_(0, spread(i), 7),
}
ADDING = {
    "index_add_": lambda t, i, new: t.index_add_(0, i.int(), new, alpha=2),
    "scatter_add_": lambda t, i, new: t.scatter_add_(0, spread(i), new),
    "index_put_ that adds": lambda t, i, new: t.index_put_((i,), new, accumulate=True),
    "put_ that adds": lambda t, i, new: t.put_(i, new[:, 0], accumulate=True),
    "scatter_ that adds": lambda t, i, new: t.scatter_(0, spread(i), new, reduce="add"),
    "amax": lambda t, i, new: t.scatter_reduce_(0, spread(i), new, "amax"),
}
AVERAGING = {
    "mean": lambda t, i, new: t.scatter_reduce_(0, spread(i), new, "mean"),
    "without self": lambda t, i, new: t.index_reduce_(0, i, new, "amin", include_self=False),
}
UPDATES = SETTING | ADDING | AVERAGING


def table_on(device, dtype=torch.float32):
    return (ramp(ROWS, WIDTH) % 13).to(dtype).to(device)


def assert_is_cheap(dev, module, update, index, most_launches, dtype=torch.float32, view=None):
    new = (ramp(len(index), WIDTH) % 17).to(dtype)
    want, got = table_on("cpu", dtype), table_on(dev, dtype)
    view = view or (lambda table: table)
    update(view(want), index, new)
    arguments = view(got), index.to(dev), new.to(dev)
    module.reset_peak_memory_stats()
    held, launched = module.memory_allocated(), module.program_stats()["launched"]
    update(*arguments)
    assert module.max_memory_allocated() - held < got.nbytes / 8
    assert module.program_stats()["launched"] - launched <= most_launches
    assert_same(got, want)


@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.filterwarnings("ignore:The reduce argument")
@pytest.mark.parametrize("name", UPDATES)
def test_a_few_rows(dev, module, name):
    index = DISTINCT if name in SETTING else INDEX
    most = 8 if name in AVERAGING else 2 if name == "index_add_" else 1
    assert_is_cheap(dev, module, UPDATES[name], index, most)


@pytest.mark.parametrize(
    ("name", "dtype"), [("index_add_", torch.bfloat16), ("scatter_add_", torch.int16)]
)
def test_dtypes_that_have_no_atomics(dev, module, name, dtype):
    assert_is_cheap(dev, module, UPDATES[name], INDEX, 5, dtype)


def test_many_repeats_in_a_dtype_that_has_no_atomics(dev):
    """So many are matched up by a sort. The indices broadcast, with a whole dimension between."""
    rows, columns = ramp(70, 1, dtype=torch.int64) % 9 - 4, torch.tensor([1, 0, 1])
    new = ramp(70, 3, 2, dtype=torch.int16)
    want, got = (table_on(device, torch.int16).view(ROWS, 2, -1) for device in ("cpu", dev))
    for table in (want, got):
        indices = [rows.to(table.device), None, columns.to(table.device)]
        torch.ops.aten.index_put_(table, indices, new.to(table.device), True)
    assert_same(got, want)


@pytest.mark.parametrize("sizes", [(5, 1, 1), (3, 1), (5, 1, 4), ()])
def test_a_mask_that_is_broadcast(dev, sizes):
    table, mask = ramp(5, 3, 4), ramp(*sizes or [1]).view(sizes) % 3 > 0
    got = table.to(dev).masked_scatter_(mask.to(dev), -table.to(dev))
    assert_same(got, table.masked_scatter(mask, -table))


@pytest.mark.parametrize("name", ["index_copy_", "scatter_add_", "put_ that adds"])
def test_a_table_that_is_not_contiguous(dev, module, name):
    index = DISTINCT if name in SETTING else INDEX
    assert_is_cheap(dev, module, UPDATES[name], index, 1, view=lambda t: t.view(WIDTH, ROWS).t())


@pytest.mark.filterwarnings("ignore:The reduce argument")
@pytest.mark.parametrize("name", ADDING)
def test_rows_that_overlap_lose_no_update(dev, module, name):
    def updated(device, length):
        line = (ramp(length) % 13).half().to(device)
        new = (ramp(3, WIDTH) % 17).half().to(device)
        ADDING[name](line.unfold(0, WIDTH, 1), torch.tensor([1, 2, WIDTH]).to(device), new)
        return line

    with module.fallback_policy("allow"):
        for length in (2 * WIDTH, ROWS):
            assert_same(updated(dev, length), updated("cpu", length))


def test_no_rows(dev, module):
    assert_is_cheap(dev, module, UPDATES["scatter_add_"], INDEX[:0], 0)


def test_repeats_are_summed_before_they_are_rounded(dev):
    table = torch.full((ROWS, WIDTH), 256.0, dtype=torch.bfloat16, device=dev)
    ones = torch.ones(len(INDEX), WIDTH, dtype=torch.bfloat16, device=dev)
    table.index_add_(0, torch.tensor([9, 9, 3, 9, 9], device=dev), ones)
    assert table[:, 0].cpu()[[0, 3, 9]].tolist() == [256, 256, 260]


@pytest.mark.parametrize(
    "call",
    [
        lambda t, i, new: t.index_add_(0, i, new[1:]),
        lambda t, i, new: t.index_add_(0, i, new.double()),
        lambda t, i, new: t.index_reduce_(0, i, new, "sum"),
        lambda t, i, new: t.scatter_(0, spread(i), new[1:]),
        lambda t, i, new: t.scatter_(0, spread(i).float(), 1),
        lambda t, i, new: t.scatter_(0, spread(i), 1, reduce="sum"),
        lambda t, i, new: t.scatter_add_(0, i, new),
        lambda t, i, new: t.scatter_reduce_(0, spread(i), new, "median"),
        lambda t, i, new: t[:1].expand(ROWS, WIDTH).scatter_add_(0, spread(i), new),
    ],
)
def test_what_the_cpu_refuses_is_refused(dev, module, call):
    with module.fallback_policy("allow"):
        for device in ("cpu", dev):
            with pytest.raises((RuntimeError, IndexError)):
                call(table_on(device), INDEX.to(device), ramp(len(INDEX), WIDTH).to(device))
