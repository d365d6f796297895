"""Compiled functions stay right where a call differs from its trace, or runs in some mode."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise, ramp
from test_graphs import assert_all_same, assert_compiles, on, turn
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch_graft._compile.runner import GraphRunner

OF_OTHER_STRIDES = {
    "as_strided": lambda y: y.as_strided(y.shape, y.stride()).sin(),
    "as_strided_copy": lambda y: torch.as_strided_copy(y, y.shape, y.stride()),
    "bits": lambda y: y.contiguous().view(torch.int16) + 1,
    "with its view": lambda y: (y, y.t()[1:]),
    "two views": lambda y: (y[1], y.t()[1:]),
    "conjugate": lambda y: torch.complex(y, y).contiguous().conj().view(-1).imag + 1,
}


@pytest.mark.parametrize("name", OF_OTHER_STRIDES)
def test_a_kernel_gives_other_strides_than_were_traced(dev, name):
    assert_compiles(dev, lambda x: OF_OTHER_STRIDES[name](turn(x, 1)), noise(3, 4))


def test_what_was_traced_as_contiguous_is_so(dev):
    def function(x):
        y = turn(x, 1).contiguous()
        return y, y[1:]

    whole, part = assert_compiles(dev, function, noise(3, 4))
    part.zero_()
    assert whole.is_contiguous() and not whole[1:].any()


def test_a_size_is_not_read_from_a_stride(dev):
    def function(x, mask):
        y = torch.cond(x.sum() > 0, lambda x: turn(x, 1), lambda x: turn(x, 2), (x[:, mask],))
        return y.sin().flatten()

    assert_compiles(dev, function, noise(3, 6), ramp(6) > 2)


@pytest.mark.filterwarnings("ignore:graft.*share memory in a new way")
@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_share_memory_in_another_way(dev, dynamic):
    def function(a, b):
        a.mul_(2)
        return b + 1

    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic)
    for first, second in ((0, 2), (1, 0), (4, 5), (0, 5), (3, 3)):
        runs = []
        for run, whole in ((compiled, ramp(9).to(dev)), (function, ramp(9))):
            runs.append((run(whole[first : first + 3], whole[second : second + 3]), whole))
        assert_all_same(*runs)


@pytest.mark.filterwarnings("error:graft")
@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_lie_apart_in_one_storage_stay_compiled(dev, dynamic):
    def function(keys, values):
        return keys.mul_(2) + values.add_(1)

    runs = []
    for run, cache in (
        (torch.compile(function, fullgraph=True, dynamic=dynamic), ramp(3, 2, 4).to(dev)),
        (function, ramp(3, 2, 4)),
    ):
        runs.append(([run(*layer) for layer in cache], cache))
    assert_all_same(*runs)


def test_offsets_in_the_storage_of_an_input_that_was_written(dev):
    def function(x):
        x[0].add_(1)
        return x.as_strided((3,), (1,), 3).sin()

    ours, theirs = ramp(4, 4).to(dev), ramp(4, 4)
    with pytest.warns(UserWarning, match="op by op, because it restrides"):
        got = torch.compile(function, fullgraph=True)(ours[1:])
    assert_all_same((got, ours), (function(theirs[1:]), theirs))


@torch.library.custom_op("surroundings::raise_by_100", mutates_args=["x"])
def raise_by_100(x: torch.Tensor) -> None:
    x.add_(100)


AT_AN_OFFSET = {
    "a row": lambda x: (x[0].copy_(x[3] * 2), raise_by_100(x[1]), x + 0)[2],
    "all": lambda x: (x.copy_(x.flip(0)), raise_by_100(x[1:3]), x + 0)[2],
    "rows": lambda x: (x[0].copy_(x[3] * 2), raise_by_100(x[1:3]), x + 0)[2],
    "all, then a row": lambda x: (x.mul_(2), raise_by_100(x[1]), x + 0)[2],
    "a copy, then a row": lambda x: (x.copy_(x.flip(0)), raise_by_100(x[1]), x + 0)[2],
    "restrided": lambda x: x.slice_scatter(x[3:] * 2, 0, 0, 1).as_strided((2, 4), (4, 1), 4) * 1,
}


@pytest.mark.filterwarnings("ignore:graft. a compiled graph runs op by op")
@pytest.mark.parametrize("name", AT_AN_OFFSET)
def test_a_changed_part_of_a_storage_keeps_its_offset(dev, name):
    ours, theirs = ramp(6, 4).to(dev), ramp(6, 4)
    got = torch.compile(AT_AN_OFFSET[name], fullgraph=True)(ours[1:5])
    assert_all_same((got, ours), (AT_AN_OFFSET[name](theirs[1:5]), theirs))


def test_dropout_of_a_transposed_tensor_draws_as_in_eager_mode(dev):
    def function(x):
        return torch.nn.functional.dropout(x.t(), 0.5)

    results = []
    for run in (function, torch.compile(function, fullgraph=True)):
        torch.manual_seed(1)
        results.append(run(ramp(8, 9).to(dev)).tolist())
    assert results[0] == results[1]


MISFITS = {
    "a long slice": lambda x: x.slice_scatter(x[:2], 0, 0, 1),
    "a short slice": lambda x: x.slice_scatter(x[:1], 0, 0, 2),
    "a far row": lambda x: x.select_scatter(x[0], 0, 4),
    "a transposed row": lambda x: x.select_scatter(x[0].t(), 0, 1),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_part_that_does_not_fit_is_refused(dev, name):
    with pytest.raises((RuntimeError, IndexError), match=r"size equal to|out of range"):
        torch.compile(lambda x: MISFITS[name](x) * 2, fullgraph=True)(ramp(3, 2, 4).to(dev))


def test_a_mask_that_holds_more_often_than_the_trace_assumed(dev):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(lambda x, w: x[x > 0] + w, fullgraph=True)
        assert_same(compiled((ramp(5) - 2).to(dev), ramp(3).to(dev)), 2 * ramp(3))
        with pytest.raises(RuntimeError):
            compiled(ramp(5).to(dev), ramp(3).to(dev))


@pytest.mark.on("sim")
def test_a_device_with_no_index_is_the_current_one(dev, module):
    compiled = torch.compile(lambda x: x.to(dev) + torch.ones(3, device=dev), fullgraph=True)
    assert compiled(ramp(3)).device.index == 0
    with module.device(1), pytest.warns(UserWarning, match="current device has changed"):
        assert compiled(ramp(3)).device.index == 1


@pytest.mark.on("sim")
def test_work_goes_to_the_stream_that_it_enters(dev, module):
    def function(x):
        with side:
            y = x.sin()
        return y, torch.ones(3, device=x.device)

    with (side := torch.Stream(dev)):
        x = noise(5).to(dev) * 2
    with pytest.warns(UserWarning, match="op by op, because it enters a stream"):
        y, ones = torch.compile(function, fullgraph=True)(x)
    assert_same(ones, torch.ones(3))
    with side:  # The stream checker objects if either ran on the other stream.
        assert_same(y, (noise(5) * 2).sin())


def test_a_check_of_data_is_kept(dev):
    def function(x, count):
        n = count.item()
        torch._check(n == 3)
        return x * n

    compiled, x = torch.compile(function, fullgraph=True), noise(4)
    assert_same(compiled(x.to(dev), torch.tensor(3).to(dev)), x * 3)
    with pytest.raises(RuntimeError):
        compiled(x.to(dev), torch.tensor(4).to(dev))


def test_numbers_made_from_sizes(dev):
    def function(x):
        n = x.shape[0]
        floats = n / 2, float(n), n**-0.5, math.sqrt(n), n * 1.0, n / n, max(n / 4, 1)
        whole = -n // 4, (3 - n) % 4, round(n / 4), math.ceil(n / 4), int(-n / 4), n > 5, n**2
        return [x * number for number in (*floats, *whole)]

    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    for n in (4, 6, 10):
        assert_all_same(compiled(torch.arange(n).to(dev)), function(torch.arange(n)))


def test_outputs_that_are_inputs_or_constants(dev):
    def function(x):
        return x, x.view_as(x), torch.tensor([1.0, 2], device=x.device), x.new_ones(()), None, 3

    compiled, x = torch.compile(function, fullgraph=True), noise(3).to(dev)
    for _ in range(2):
        results = compiled(x)
        assert_all_same(results, function(x.cpu()))
        assert results[0] is x and results[1] is not x and results[1].is_set_to(x)
        results[2].zero_(), results[3].zero_()


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_detached_output_is_another_tensor(dev, requires_grad):
    def function(x):
        y = x.sin()
        return y, y.detach(), x.detach()

    x = noise(3, 2).to(dev).requires_grad_(requires_grad)
    results = torch.compile(function, fullgraph=True)(x)
    assert [each.requires_grad for each in (x, *results)] == [requires_grad] * 2 + [False] * 2
    assert len({*map(id, (x, *results))}) == 4


def assert_same_gradients(dev, function, *args, then=lambda y: y.sum(), **settings):
    runs = []
    for device, run in (
        (dev, torch.compile(function, fullgraph=True, **settings)),
        ("cpu", function),
    ):
        inputs = [x.requires_grad_() for x in on(device, args)]
        y = run(*inputs)
        runs.append((y, torch.autograd.grad(then(y), inputs)))
    assert_all_same(*runs)


def test_backward_needs_the_old_value_of_an_input(dev):
    def function(weight, state):
        y = weight * state.clone() * state.exp()
        state.add_(1)
        return y

    weight = noise(4).to(dev).requires_grad_()
    torch.compile(function, fullgraph=True)(weight, ramp(4).to(dev)).sum().backward()
    assert_same(weight.grad, ramp(4) * ramp(4).exp())


@pytest.mark.parametrize(
    "loss",
    [
        lambda wrap, a, b: wrap(lambda: (a + b.view(3, 4)).sin())(),
        lambda wrap, a, b: (a + wrap(lambda: b.view(3, 4) + 1)()).sin(),
    ],
    ids=["both inside", "one outside"],
)
def test_gradients_do_not_share_memory(dev, loss):
    runs = []
    for device, wrap in ((dev, torch.compile), ("cpu", lambda function: function)):
        a, b = (x.requires_grad_() for x in on(device, [noise(3, 4), noise(12, seed=1)]))
        for _ in range(2):
            loss(wrap, a, b).sum().backward()
        runs.append((a.grad, b.grad))
    assert_all_same(*runs)


def test_backward_runs_twice(dev):
    x = noise(3, 3).to(dev).requires_grad_()
    y = torch.compile(lambda x: ((x @ x).tanh() @ x).sin().sum(), fullgraph=True)(x)
    (first,), (second,) = (torch.autograd.grad(y, x, retain_graph=True) for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1)])
def test_tensors_of_one_element_or_none(dev, shape):
    assert_same_gradients(dev, lambda x: (x.sin() * x.sum()).softmax(-1) + x, noise(*shape))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "then",
    [lambda y: y.sum(), lambda y: y.sum(0).sin().sum(), lambda y: y.t().reshape(-1).cumsum(0)[7]],
    ids=["expanded", "expanded rows", "transposed"],
)
def test_strides_of_gradients(dev, then, dynamic):
    assert_same_gradients(
        dev, lambda x: x.sin().view(4, -1)[1:].exp(), noise(2, 10), then=then, dynamic=dynamic
    )


def test_a_result_that_is_picked_out_after_a_node_that_runs_in_python(dev):
    def function(x):
        values, indices = x.max(0)
        return torch._neg_view(values).clone(), indices + 1

    traced = make_fx(function, tracing_mode="fake")(noise(3, 4).to(dev))
    (late,) = traced.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor)
    late.prepend(late.args[0])  # As the partitioner does in backward.
    got = GraphRunner(traced, frees_inputs=False)([noise(3, 4).to(dev)])
    assert_all_same(got, function(noise(3, 4)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_channels_last_and_buffers(dev, dynamic):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten()).to(memory_format=torch.channels_last)
    moved, runs = copy.deepcopy(model).to(dev), []
    for device, run in ((dev, torch.compile(moved, dynamic=dynamic)), ("cpu", model)):
        for seed in range(2):
            x = noise(2, 3, 6, 8, seed=seed).to(device, memory_format=torch.channels_last)
            (y := run(x)).sin().mean().backward()
        runs.append((y, [*run.buffers()], [p.grad for p in run.parameters()]))
    assert_all_same(*runs)


def test_writes_to_inputs(dev):
    def swap(a, b):
        old = a.clone()
        a.copy_(b.t())
        b.copy_(old.t())
        a.t()[1:].diagonal().add_(1)
        return old

    assert_compiles(dev, swap, noise(3, 4), noise(4, 3))
    weight, x = noise(3).to(dev).requires_grad_(), noise(3).to(dev)
    y = weight * x
    torch.compile(lambda x: x.add_(1), fullgraph=True)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_inference_mode(dev):
    def function(x):
        x[0].add_(1)
        y = x.t().reshape(-1), x.t().contiguous().view(-1), x.t().flatten(), x.t().to(copy=True)
        return [each[1:].sin() for each in y], x.cos()[1:], x.to("cpu")

    with torch.inference_mode():
        assert_compiles(dev, function, noise(3, 4))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.vmap(torch.func.grad(f), 1),
        torch.func.jacrev,
        lambda f: lambda x: torch.func.jvp(f, (x,), (x.cos(),)),
    ],
    ids=["vmap of grad", "jacrev", "jvp"],
)
def test_function_transforms(dev, transform):
    assert_compiles(dev, transform(lambda x: (x.sin() * x[0]).sum()), noise(3, 4))


@pytest.mark.parametrize("backend", ["graft", "aot_eager"])
def test_checkpointing_draws_the_same_again(dev, module, backend):
    def part(x):
        return (F.dropout(x.exp(), 0.5) * torch.rand(50, device=x.device)).square()

    def function(x):
        return checkpoint(part, x, use_reentrant=False)

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    x = noise(50).to(f"{dev}:{module.device_count() - 1}").requires_grad_()
    results = compiled(x), compiled(x)
    assert not torch.equal(*results)
    for y in results:
        assert_same(torch.autograd.grad(y.sum(), x)[0], 2 * y.cpu())


@pytest.mark.on("sim")
def test_several_devices(dev, module):
    def function(x):
        return x.sin() + torch.ones(3, device=x.device), x.cos().to("sim:0").exp()

    compiled = torch.compile(function, fullgraph=True)
    for index in (0, 1):
        got = compiled(noise(3).to(f"sim:{index}"))
        assert [each.device.index for each in got] == [index, 0]
        assert_all_same(got, (noise(3).sin() + 1, noise(3).cos().exp()))


def test_a_subclass(dev):
    parts = noise(3, 4), noise(3, 4, seed=1)
    got = torch.compile(lambda x: x.sin().t()[1:] * 2, fullgraph=True)(TwoTensor(*on(dev, parts)))
    assert_all_same((got.a, got.b), [x.sin().t()[1:] * 2 for x in parts])


def test_threads(dev, module):
    compiled = torch.compile(lambda x: (x.sin() @ x.t()).tanh().sum(), dynamic=True)

    def work(rows):
        x = noise(rows, 2).to(dev).requires_grad_()
        return torch.autograd.grad(compiled(x), x)[0].cpu()

    sizes = [3, 4, 5, 6] * 6
    first = work(7)
    with ThreadPoolExecutor(4) as pool:
        got = [first, *pool.map(work, sizes)]
    for gradient, rows in zip(got, [7, *sizes], strict=True):
        x = noise(rows, 2).requires_grad_()
        assert_same(gradient, torch.autograd.grad((x.sin() @ x.t()).tanh().sum(), x)[0])


@pytest.mark.on("sim", "host", "plain")
def test_another_default_dtype(dev):
    def function(x):
        return x / 3, x.sin() * 0.1 + torch.ones(3, device=x.device), x * 0.1 > 0.30000001

    compiled, x = torch.compile(function, fullgraph=True), torch.arange(1, 4)
    try:
        for dtype in (torch.float32, torch.float64):
            torch.set_default_dtype(dtype)
            assert_all_same(compiled(x.to(dev)), function(x))
    finally:
        torch.set_default_dtype(torch.float32)
