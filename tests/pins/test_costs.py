"""Launches and memory grow as the job does, under both schedules. These count, and run nothing."""

from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F


class Cost(NamedTuple):
    launches: int
    peak_bytes: int  # Beyond the arguments.
    total_bytes: int  # Of all allocations, which stands for the passes through memory.


@pytest.fixture(params=[0, 1], ids=["cpu", "gpu"])
def device(request, dev, module):
    with module.fallback_policy("error"), module.device(request.param):
        yield torch.device(dev, request.param)


def cost_of(module, compute, *arguments):
    def counts():
        total_bytes = module.memory_stats()["allocated_bytes.all.allocated"]
        return module.program_stats()["launched"], total_bytes

    module.reset_peak_memory_stats()
    held, before = module.memory_allocated(), counts()
    compute(*arguments)
    launches, total_bytes = (now - then for now, then in zip(counts(), before, strict=True))
    return Cost(launches, module.max_memory_allocated() - held, total_bytes)


def attend(x):
    heads = x.view(1, 2, -1, 16).requires_grad_()
    F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).sum().backward()


# Each takes a vector. With it stand its dtype, the most launches, and the most memory in vectors.
JOBS = {
    "cumsum": (lambda x: x.cumsum(0), torch.float32, 2, 1.1),
    "cumsum of float64": (lambda x: x.cumsum(0), torch.float64, 6, 3.1),
    "logcumsumexp": (lambda x: x.logcumsumexp(0), torch.float32, 2, 1.1),
    "sort": (torch.sort, torch.float32, 10, 8),
    "topk": (lambda x: x.topk(5), torch.float32, 5, 0.5),
    "median": (torch.median, torch.float32, 14, 8),
    "kthvalue": (lambda x: x.kthvalue(len(x) // 2), torch.float32, 12, 8),
    "isin": (lambda x: torch.isin(x, x), torch.int64, 16, 8),
    "randperm": (lambda x: torch.randperm(len(x), device=x.device), torch.int64, 11, 6),
    "attention": (attend, torch.float32, 10, 6),
}


@pytest.mark.parametrize("name", JOBS)
def test_ten_times_the_size(device, module, name):
    compute, dtype, most_launches, most_vectors = JOBS[name]
    size = 1 << 20 if name == "attention" else 1 << 16  # Shorter heads go to a library's matmul.
    vectors = [torch.empty(times * size, dtype=dtype, device=device) for times in (1, 10)]
    small, large = (cost_of(module, compute, vector) for vector in vectors)
    assert 0 < small.launches <= large.launches <= most_launches
    assert large.peak_bytes <= min(most_vectors * vectors[1].nbytes, 11 * small.peak_bytes)
    assert large.total_bytes <= 14 * small.total_bytes


@pytest.mark.parametrize(("image", "taps"), [((64, 64), 3), ((64, 64), 7), ((16, 32, 32), 3)])
def test_a_convolution_stores_no_columns(dev, module, image, taps):
    convolve = F.conv2d if len(image) == 2 else F.conv3d
    weight = torch.empty(8, 8, *[taps] * len(image), device=dev)
    images = [torch.empty(count, 8, *image, device=dev) for count in (2, 20)]
    small, large = (cost_of(module, convolve, x, weight, None, 1, taps // 2) for x in images)
    assert small.launches == large.launches <= 2
    assert large.peak_bytes <= min(2.5 * images[1].nbytes, 10 * small.peak_bytes)


def spread(index, new):
    return index[:, None].expand_as(new)


# Each is given the table, an index and the new rows.
UPDATES = {
    "index_copy_": lambda t, i, new: t.index_copy_(0, i, new),
    "index_fill_": lambda t, i, new: t.index_fill_(0, i, 1),
    "index_put_": lambda t, i, new: t.index_put_((i,), new),
    "index_put_ that adds": lambda t, i, new: t.index_put_((i,), new, accumulate=True),
    "index_put_ of elements": lambda t, i, new: t.index_put_((i, i), new[:, 0], accumulate=True),
    "put_": lambda t, i, new: t.put_(i, new[:, 0]),
    "put_ that adds": lambda t, i, new: t.put_(i, new[:, 0], accumulate=True),
    "scatter_": lambda t, i, new: t.scatter_(0, spread(i, new), new),
    "scatter_ a value": lambda t, i, new: t.scatter_(0, spread(i, new), 1),
    "scatter_ that adds": lambda t, i, new: t.scatter_(0, spread(i, new), new, reduce="add"),
    "scatter_ a factor": lambda t, i, new: t.scatter_(0, spread(i, new), 1, reduce="multiply"),
    "scatter_add_": lambda t, i, new: t.scatter_add_(0, spread(i, new), new),
    "scatter_reduce_": lambda t, i, new: t.scatter_reduce_(0, spread(i, new), new, "amax"),
}
OF_NUMBERS = {
    "index_add_": lambda t, i, new: t.index_add_(0, i, new),
    "index_reduce_": lambda t, i, new: t.index_reduce_(0, i, new, "mean", include_self=False),
}
NUMBERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
NUMBERS += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture(params=[False, True], ids=["any order", "deterministic"])
def any_mode(request):
    torch.use_deterministic_algorithms(request.param, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", UPDATES | OF_NUMBERS)
def test_an_update_costs_the_same_in_a_larger_table(device, module, any_mode, name):
    update = (UPDATES | OF_NUMBERS)[name]
    for dtype in NUMBERS + [torch.bool] * (name in UPDATES):
        tables = [torch.empty(rows, 32, dtype=dtype, device=device) for rows in (4096, 40960)]
        for count, view in ((5, torch.Tensor.detach), (300, lambda t: t.view(32, -1).t())):
            index = torch.empty(count, dtype=torch.int64, device=device)
            new = torch.empty(count, 32, dtype=dtype, device=device)
            small, large = (cost_of(module, update, view(each), index, new) for each in tables)
            assert small == large and 0 < small.launches <= 16, (dtype, count)


def test_a_mask_of_rows_takes_memory_for_rows(device, module):
    table = torch.empty(4096, 256, dtype=torch.bfloat16, device=device)
    mask = torch.empty(4096, 1, dtype=torch.bool, device=device)
    for update, value in (
        (table.masked_scatter_, table.new_empty(5, 256)),
        (table.masked_fill_, 1),
    ):
        assert cost_of(module, update, mask, value).total_bytes < table.nbytes / 32
