"""A compiled function gives what it gives eagerly."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_graft
from compare import assert_same, noise, ramp
from torch import nn
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves, tree_map_only


def on(device, values):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), values)


def assert_all_same(got, want, **tolerance):
    assert tree_leaves(want)
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if isinstance(b, torch.Tensor):
            assert_same(a, b.cpu(), **tolerance)
        else:
            assert a == b


def assert_compiles(dev, function, *args, **settings):
    """Results and arguments end as on the CPU."""
    ours, theirs = on(dev, args), on("cpu", args)
    got = torch.compile(function, **{"fullgraph": True} | settings)(*ours)
    assert_all_same((got, ours), (function(*theirs), theirs))
    return got


@pytest.mark.parametrize("backend", ["inductor", "graft", "eager", "aot_eager"])
def test_each_backend_works(dev, backend):
    assert_compiles(dev, lambda x: (x.sin() * 2).sum(0), noise(3, 4), backend=backend)


def test_cpu_tensors_keep_their_compiler(dev, monkeypatch):
    seen = []

    def inductor(module, inputs, **settings):
        seen.append(inputs[0].device.type)
        return module

    @torch.compile
    def on_a_stream(x, stream):
        with stream:
            return x.cos()

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", inductor)
    function = torch.compile(lambda x: x.cos() + 1)
    function(torch.ones(2, device=dev)), function(torch.ones(2))
    on_a_stream(torch.ones(2), torch.Stream("cpu"))
    assert seen == ["cpu", "cpu"]


def test_a_chain_and_its_reduction_are_one_kernel(dev, module, fuses):
    def function(x, weight):
        y = F.gelu(x, approximate="tanh")
        y = torch.where(y > 0, y, y.exp())
        return F.layer_norm(y, [70], weight).softmax(-1)

    before = module.program_stats()["launched"]
    assert_compiles(dev, function, noise(5, 70), noise(70))
    assert module.program_stats()["launched"] - before == fuses


@pytest.mark.on("ocl")
def test_a_products_activation_and_residual_share_its_kernel(dev, module):
    def function(x, weight, bias):
        before = F.linear(x, weight, bias)
        return before, x + F.relu(before)

    before = module.program_stats()["launched"]
    assert_compiles(dev, function, noise(3, 9, 24), noise(24, 24), noise(24))
    assert module.program_stats()["launched"] - before == 1


VIEWS = {
    "split": lambda x: [part.sin() for part in x.exp().split([1, 5], 1)],
    "heads": lambda x: x.cos().view(4, 2, 3, 5).permute(1, 0, 3, 2).reshape(8, -1).softmax(1),
    "stepped": lambda x: (x.tanh() - x[0, 0])[1::2, ::3].flatten()[2:9].abs(),
    "diagonal": lambda x: x.sin()[:, :5].diagonal(0, 1, 2).exp(),
    "unfold": lambda x: x.sin().flatten().unfold(0, 7, 3).amax(1),
    "expand": lambda x: x.exp().sum(1, keepdim=True).expand(-1, 3, -1).transpose(0, 2).cos(),
    "permuted result": lambda x: x.permute(2, 0, 1).sin().permute(1, 2, 0).reshape(-1).cos(),
    "bits": lambda x: x.abs().view(torch.int32) >> 23,
    "complex": lambda x: torch.view_as_complex(x[..., :2].contiguous()).conj().imag.sin(),
    "empty": lambda x: (x[:0].sin().sum(0), x.cos()[:, :0], torch.cat([x[:0], x]).sin()),
    "assignment": lambda x: (
        x.sin().index_fill(1, x.new_ones(1).long(), 2).select_scatter(x[0], 0, -1)
    ),
    "slice assignment": lambda x: x.sin().slice_scatter(x[:, :2].cos(), 1, -5, None, 3),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(dev, name):
    assert_compiles(dev, VIEWS[name], noise(4, 6, 5))


@pytest.mark.parametrize("dynamic", [False, True])
def test_offsets_and_strides_of_inputs(dev, dynamic):
    def function(x):
        return x[1:].t().sin(), x.as_strided((2, 2), (1, 2)).cos(), x[1]

    compiled, whole = torch.compile(function, dynamic=dynamic, fullgraph=True), noise(12, 10)
    for cut in (lambda x: x[1::3], lambda x: x[2::3], lambda x: x[::3], lambda x: x.t()[3:7, 2:]):
        assert_all_same(compiled(cut(whole.to(dev))), function(cut(whole)))


def test_outputs_alias_as_they_do_eagerly(dev):
    def function(x):
        y = x.sin()
        return x[1:], y, y.t()[2:], y.clone()

    x = noise(3, 4).to(dev)
    part, whole, view, apart = torch.compile(function, fullgraph=True)(x)
    part.fill_(7), view.fill_(8)
    assert x[1:].eq(7).all() and whole[:, 2:].eq(8).all() and not apart.eq(8).any()


def test_mutated_and_aliased_inputs(dev):
    def function(a, b):
        before = b.sin()
        a.mul_(2)[0].add_(1)
        return before, b.cos()

    assert_compiles(dev, function, noise(3, 4), noise(3, 4))
    ours, theirs = noise(5, 4).to(dev), noise(5, 4)
    got = torch.compile(function, fullgraph=True)(ours[:3], ours[2:])
    assert_all_same((got, ours), (function(theirs[:3], theirs[2:]), theirs))


def swap(a, b):
    old = a.sin()
    a.copy_(b.cos()), b.copy_(old)


OVERWRITES = {
    "own elements": lambda a, b: a.mul_(b.sub_(a)).sum(),
    "swap": swap,
    "transposed": lambda a, b: a.add_(a.t().sin()),
    "unannounced view": lambda a, b: a.sub_(a.unsafe_chunk(2)[0][0] * 1),
    "shifted": lambda a, b: a[1:].copy_(a[:-1].cos()),
    "gathered": lambda a, b: a.copy_(a.flip(0).gather(1, b.argsort(1)) * a),
    "reduced": lambda a, b: a.sub_(a.mean(0)).div_(a.abs().sum(1, keepdim=True)),
    "read later": lambda a, b: (a.sin() @ b, a.tanh_()),
    "broadcast": lambda a, b: (b * a[0], a.cos_()),
    "a row from another": lambda a, b: (a[3].copy_(a[4]), a.sin(), b[1:3].copy_(b[:2].cos())),
    "old and new": lambda a, b: (old := a.clone(), a[3].copy_(b[0]), old + a, old, a.clone()),
    "old view": lambda a, b: (
        row := a.t()[3] + 0,
        a.index_copy_(0, b[0, :1].long() * 0, b[:1]),
        row,
    ),
}


@pytest.mark.parametrize("name", OVERWRITES)
def test_writes_to_inputs(dev, name):
    ours, theirs = (
        on(device, [noise(130, 130), noise(130, 130, seed=1)]) for device in (dev, "cpu")
    )
    got = torch.compile(OVERWRITES[name], fullgraph=True)(*ours)
    assert_all_same((got, ours), (OVERWRITES[name](*theirs), theirs), rtol=1e-4, atol=1e-4)


@pytest.mark.on("ocl", "pjrt", "plain")
def test_equal_ops_are_made_once_whichever_results_are_used(dev, module):
    def launches(function):
        before = module.program_stats()["launched"]
        assert_compiles(dev, function, noise(5, 9))
        return module.program_stats()["launched"] - before

    twice = launches(lambda x: (x.topk(3).values * 2, x.topk(3).indices + 1))
    assert twice == launches(lambda x: ((top := x.topk(3)).values * 2, top.indices + 1))


@pytest.mark.on("host", "ocl", "pjrt", "plain")
def test_an_update_in_place_is_one_kernel(dev, module):
    def update(weight, mean, grad):
        weight.sub_(mean.lerp_(grad, 0.1).tanh())

    before = module.program_stats()["launched"]
    assert_compiles(dev, update, *(noise(3, 5, seed=i) for i in range(3)))
    assert module.program_stats()["launched"] - before == 1


def test_new_sizes_neither_trace_nor_compile(dev, module):
    def function(x, scale):
        n = x.shape[0]
        y = x.view(n * 2, -1)[n - 1 :].sin() / n
        return (y + torch.arange(y.shape[0], device=x.device)[:, None] * scale).softmax(0), n * 3

    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    for n in (3, 5, 9, 17, 5):
        if n == 9:
            before = module.program_stats()["compiled"], counters["stats"]["unique_graphs"]
        assert_all_same(compiled(noise(n, 8).to(dev), n + 1), function(noise(n, 8), n + 1))
    assert counters["stats"]["unique_graphs"] == before[1]
    assert module.program_stats()["compiled"] == before[0] or dev == "pjrt"  # That fixes all sizes.


def test_a_float_that_changes(dev):
    compiled, x = torch.compile(lambda x, rate: x.sin() * rate + rate, fullgraph=True), noise(5)
    for rate in (0.5, 0.25, 0.125, -3.0):
        assert_same(compiled(x.to(dev), rate), x.sin() * rate + rate)


def test_dynamic_sizes_in_backward(dev):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
    moved = copy.deepcopy(model).to(dev)
    compiled = torch.compile(moved, dynamic=True)
    for n in (3, 7):
        compiled(noise(2, n, 6).to(dev))[:, 1:].square().mean().backward()
        model(noise(2, n, 6))[:, 1:].square().mean().backward()
    assert_all_same(*([p.grad for p in each.parameters()] for each in (moved, model)))


def test_batch_norm_for_inference_is_fused(dev, module, fuses):
    def function(x, mean, variance):
        return F.batch_norm(x, mean, variance, variance, mean).relu()

    before = module.program_stats()["launched"]
    assert_compiles(dev, function, noise(2, 3, 5), noise(3), noise(3).exp())
    assert module.program_stats()["launched"] - before == fuses


def test_sizes_that_depend_on_data(dev):
    def function(x):
        chosen = x.sin()[x > 0]
        return chosen.exp().sum(), chosen * (x > 1).sum().item()

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        compiled = torch.compile(function, fullgraph=True)
        for x in (noise(20), noise(20, seed=1), -ramp(20)):
            assert_all_same(compiled(x.to(dev)), function(x))


def test_graph_breaks_and_control_flow(dev):
    def function(x):
        y = x.sin()
        if y.sum() > 0:
            y = y * 2
        return torch.cond(y.amax() > 1, torch.cos, torch.exp, (y,)) + 1

    for x in (ramp(3), -ramp(3)):
        assert_compiles(dev, function, x, fullgraph=False)


def test_tensors_of_the_cpu_in_the_graph(dev):
    def function(x, scale, table):
        return (x * scale).sin() + table.exp().to(x.device) + torch.tensor(
            [1.0, 2, 3], device=x.device
        ), x.cpu()

    args = torch.tensor(3.0), noise(3)
    got = torch.compile(function, fullgraph=True)(noise(3).to(dev), *args)
    assert_all_same(got, function(noise(3), *args))
    assert [tensor.device.type for tensor in got] == [dev, "cpu"]


def test_random_ops_draw_what_they_do_eagerly(dev):
    def function(x):
        y = F.dropout(x.sin(), 0.5) + torch.rand_like(x)
        return (
            y,
            torch.randn(4, device=x.device),
            torch.randint(9, (5,), device=x.device),
            x.new_empty(6).exponential_(),
        )

    compiled, x = torch.compile(function, fullgraph=True), noise(40).to(dev).requires_grad_()
    runs = []
    for run in (function, compiled):
        torch.manual_seed(5)
        first, second = run(x), run(x)
        runs.append((first, second, torch.autograd.grad(first[0].sum() + second[0].sum(), x)))
    assert_all_same(*runs)
    assert not torch.equal(first[1], second[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_rounds_as_it_does_eagerly(dev, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.SiLU(), nn.LayerNorm(8), nn.Linear(8, 4)).to(dev)
    runs = []
    for run in (model, torch.compile(model)):
        with torch.autocast(dev, dtype):
            y = run(noise(5, 8).to(dev))
        runs.append((y, [g.to(dtype) for g in torch.autograd.grad(y.sum(), model[0].parameters())]))
    assert y.dtype == dtype
    assert_all_same(*runs, rtol=4 * torch.finfo(dtype).eps, atol=torch.finfo(dtype).eps)


@torch.library.custom_op("graphs::turn", mutates_args=())
def turn(x: torch.Tensor, shift: int, scale: float = 2) -> torch.Tensor:
    return (x.roll(shift) * scale).t().contiguous().t()


@turn.register_fake
def _(x, shift, scale=2):
    return x.new_empty(x.shape)  # Its strides are not the kernel's.


@torch.library.custom_op("graphs::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


def test_custom_ops_are_called_in_place(dev):
    def function(x):
        y = turn(x.sin(), 1)
        bump(x)
        return y.cos()[1:] + x[1:]

    assert_compiles(dev, function, noise(3, 4))


def test_a_rule_applies_even_if_it_comes_later(dev):
    compiled, x = torch.compile(lambda x: x.sin().erf().cos(), fullgraph=True), noise(5)
    assert_same(compiled(x.to(dev)), x.sin().erf().cos())
    with torch_graft.register_rule("aten::erf", dev, lambda x: -x):
        assert_same(compiled(x.to(dev)), x.sin().cos())
    assert_same(compiled(x.to(dev)), x.sin().erf().cos())


@pytest.mark.on("sim")
def test_the_plugins_own_kernels_run(dev, module):
    assert_compiles(dev, lambda x: (x.sin() @ x).cos(), noise(4, 4))
    assert module.route_counts()["kernel"]["aten::mm"] == 1


def test_an_index_out_of_range_raises(dev, module):
    compiled = torch.compile(lambda x, i: x.sin().gather(0, i).cos(), fullgraph=True)
    with pytest.raises((RuntimeError, IndexError), match=r"gather.* out of range|out of bounds"):
        compiled(noise(4).to(dev), torch.tensor([4]).to(dev))
        module.synchronize()


# In each, the last of `i` is the bad one, and the result does not depend on it.
PARTLY_USED = {
    "one row": lambda x, i: F.embedding(i, x)[0] * 2,
    "a row of a sum": lambda x, i: (x.index_select(0, i) + 1).t()[:, :2].sin(),
    "a diagonal": lambda x, i: x[i][:, :2].diagonal() + 1,
    "a repeated row": lambda x, i: x[i][:1].expand(3, 3) + 1,
    "no row": lambda x, i: torch.cat([x[i][:0], x]),
    "only the shape": lambda x, i: torch.ones_like(x[i]),
    "a label": lambda x, i: F.cross_entropy(x, i, reduction="none")[:2] * 2,
    "a target": lambda x, i: F.binary_cross_entropy(x[0].sigmoid(), i / 2, reduction="none")[0] * 2,
    "a divisor": lambda x, i: (7 // (i - 3))[:2] + 1,
}


@pytest.mark.parametrize("name", PARTLY_USED)
def test_a_check_covers_what_is_not_used(dev, module, name):
    function, x = PARTLY_USED[name], noise(3, 3)
    compiled = torch.compile(function, fullgraph=True)
    good, bad = torch.tensor([0, 1, 2]), torch.tensor([0, 1, 3])
    assert_same(compiled(*on(dev, (x, good))), function(x, good))
    with pytest.raises((RuntimeError, IndexError), match=r"out of|between 0 and 1|ZeroDivision"):
        compiled(*on(dev, (x, bad)))
        module.synchronize()


def test_a_check_that_is_wholly_used_costs_no_kernel(dev, module, fuses):
    before = module.program_stats()["launched"]
    assert_compiles(dev, lambda i: (7 // i).t()[None] + 1, ramp(2, 3, dtype=int))
    assert module.program_stats()["launched"] - before == fuses


def test_any_byte_but_zero_is_true(dev):
    def function(a, b):
        return (a ^ b).sum(), a * 1.5, a[b.long()].sum()

    raw = torch.tensor([[0, 255, 2, 1], [2, 1, 128, 0]], dtype=torch.uint8)
    got = torch.compile(function, fullgraph=True)(*raw.view(torch.bool).to(dev))
    assert_all_same(got, function(*raw != 0))


def test_a_compiled_optimizer(dev, module):
    launches = []

    def train(device):
        weights = [noise(3 + i, 4, seed=i).to(device).requires_grad_() for i in range(8)]
        optimizer = torch.optim.AdamW(weights, lr=0.1, foreach=True)
        step = optimizer.step if device == "cpu" else torch.compile(optimizer.step)
        for _ in range(3):
            for weight in weights:
                weight.grad = weight.detach().sin()
            before = module.program_stats()["launched"]
            step()
            launches.append(module.program_stats()["launched"] - before)
        return weights

    assert_all_same(train(dev), train("cpu"))
    assert dev != "ocl" or launches[2] <= 4  # Equal kernels share launches.


def test_values_are_freed_after_their_last_use(dev, module):
    def function(x):
        for _ in range(12):
            x = (x @ x).tanh()
        return x

    compiled, x = torch.compile(function, fullgraph=True), torch.eye(128).to(dev)
    compiled(x)
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    compiled(x)
    assert module.max_memory_allocated() - before <= 3 * x.nbytes


def test_a_write_to_what_backward_needs_is_noticed(dev):
    weight, x = noise(4, 4).to(dev).requires_grad_(), noise(2, 4).to(dev).requires_grad_()
    y = torch.compile(F.linear, fullgraph=True)(x, weight)
    weight.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_more_inputs_than_a_kernel_takes(dev):
    def function(parts):
        return sum(part.sin() for part in parts), torch.cat([parts[0].cos()] * 40)

    assert_compiles(dev, function, [noise(2, 3, seed=i) for i in range(70)])


def test_a_mean_does_not_round_its_terms(dev):
    mean = torch.compile(lambda x: x.mean(dtype=torch.bfloat16))
    assert mean(torch.tensor([1001.0, -1000]).to(dev)).item() == 0.5


def test_streams_in_a_compiled_function(dev, module):
    side = module.Stream()

    def function(x):
        side.wait_stream(module.current_stream())
        with module.stream(side):
            y = x.sin()
        module.current_stream().wait_stream(side)
        return y.cos()

    x = noise(5)
    assert_same(torch.compile(function)(x.to(dev)), x.sin().cos())


@torch.library.custom_op("graft_tests::stream_id", mutates_args=[])
def stream_id(x: torch.Tensor) -> torch.Tensor:
    return torch.full_like(x, torch.accelerator.current_stream().stream_id)


stream_id.register_fake(torch.empty_like)


@pytest.mark.filterwarnings("ignore:graft. a compiled graph runs op by op")
@pytest.mark.parametrize("way", ["context", "module", "accelerator"])
def test_each_way_to_choose_a_stream_holds_in_each_call(dev, module, way):
    side, outer = module.Stream(), module.current_stream()
    set_stream = (module if way == "module" else torch.accelerator).set_stream

    def function(x):
        if way == "context":
            with module.stream(side):
                return stream_id(x)
        set_stream(side)
        seen = stream_id(x)
        set_stream(outer)
        return seen

    compiled, x = torch.compile(function), torch.zeros(1).to(dev)
    for _ in range(3):
        seen = compiled(x)
        module.synchronize()
        assert seen.item() == side.stream_id and module.current_stream() == outer


@pytest.mark.parametrize(
    "view",
    [lambda x: x.as_strided((2,), (2,)), lambda x: x.view(torch.int32)[0]],
    ids=["as_strided", "dtype"],
)
def test_a_write_to_the_base_of_a_saved_view_is_noticed(dev, view):
    def function(x, weight, count):
        count.add_(1)
        return view(x) * weight

    x, weight = noise(2, 2).to(dev), noise(2).to(dev).requires_grad_()
    y = torch.compile(function, fullgraph=True)(x, weight, torch.zeros(1).to(dev))
    x.add_(100)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    "write",
    [lambda x: x.fill_diagonal_(-1), lambda x: x.unfold(0, 1, 2).zero_()],
    ids=["diagonal", "unfold"],
)
def test_a_write_lands_at_the_offset_of_each_call(dev, write):
    def function(x):
        write(x)
        return x * 1

    compiled, ours, theirs = torch.compile(function), noise(3, 3, 3).to(dev), noise(3, 3, 3)
    with pytest.warns(UserWarning, match="op by op"):
        for i in (1, 2):
            assert_all_same((compiled(ours[i]), ours), (function(theirs[i]), theirs))


def test_a_gradient_lands_at_the_offset_of_each_call(dev):
    def function(x):
        return x.as_strided((2,), (1,), 2) * 3

    compiled, whole = torch.compile(function), noise(6).to(dev).requires_grad_()
    with pytest.warns(UserWarning, match="op by op"):
        for start in (0, 1):
            (slope,) = torch.autograd.grad(compiled(whole[start : start + 4]).sum(), whole)
            assert slope.tolist() == [0, 0, 3, 3, 0, 0]


CACHE_UPDATES = {
    "index_copy_": lambda cache, at, new: cache.index_copy_(1, at, new),
    "indexed": lambda cache, at, new: cache.__setitem__((slice(None), at), new),
    "slice": lambda cache, at, new: cache[:, 5:6].copy_(new),
    "row": lambda cache, at, new: cache[:, 5].copy_(new[:, 0]),
    "index_add_": lambda cache, at, new: cache.index_add_(1, at, new),
    "scatter_add_": lambda cache, at, new: cache.scatter_add_(1, at.expand(2, 1, 8), new),
    "each of the others in turn": lambda cache, at, new: (
        cache.index_fill_(1, at - 1, 3),
        cache[:, 2:3].copy_(cache[:, 4:5] + new),
        cache.index_reduce_(1, at, new, "amax"),
        cache.scatter_(1, at.expand(2, 1, 8), 2, reduce="multiply"),
        cache.put_(at + 1, new[0, 0, :1], accumulate=True),
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.parametrize("name", CACHE_UPDATES)
def test_a_write_to_part_of_an_input_does_not_copy_it(dev, module, name):
    def function(cache, at, new):
        CACHE_UPDATES[name](cache, at, new.sin())
        return cache[:, :8].sum(1)

    args = noise(2, 4096, 8), torch.tensor([5]), noise(2, 1, 8)
    assert_compiles(dev, function, *args)
    moved = on(dev, args)
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    torch.compile(function, fullgraph=True)(*moved)
    assert module.max_memory_allocated() - before < args[0].nbytes


def test_a_value_between_two_writes_to_an_input(dev):
    def function(cache, other, at, new):
        cache.index_add_(0, at, new)
        between = cache.clone()
        cache[1:].copy_(cache[:-1].clone())
        other.index_add_(0, at, cache[2:3])
        other.index_copy_(0, at - 1, new)
        return between

    assert_compiles(dev, function, noise(5, 3), noise(5, 3, seed=1), torch.tensor([2]), ramp(1, 3))
