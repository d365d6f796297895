"""torch.accelerator.Graph."""

import copy
import ctypes

import pytest
import torch
from compare import assert_same, noise
from torch import nn
from torch.utils.checkpoint import checkpoint

if not hasattr(torch.accelerator, "Graph"):
    pytest.skip("this PyTorch has no torch.accelerator.Graph", allow_module_level=True)


def capture(work):
    graph = torch.accelerator.Graph()
    with graph:
        result = work()
    return graph, result


@pytest.mark.parametrize(
    "prepare", [lambda function: function, torch.compile], ids=["eager", "compiled"]
)
def test_a_replay_reads_and_writes_the_same_tensors(dev, module, fuses, prepare):
    def function(x):
        y = x.sin().t().exp()
        return y[1:], (y.view(torch.int32) >> 23).abs(), y.clone().mul_(2).softmax(0)

    x, run = noise(3, 4).to(dev), prepare(function)
    run(x)
    graph, results = capture(lambda: run(x))
    for seed in (1, 2):
        x.copy_(noise(3, 4, seed=seed))
        graph.replay()
        for got, want in zip(results, function(noise(3, 4, seed=seed)), strict=True):
            assert_same(got, want)


def test_a_replay_is_fused(dev, module, fuses):
    x = noise(8).to(dev)
    graph, _ = capture(lambda: x.sin().cos().exp().tanh())
    module.reset_route_counts()
    before = module.program_stats()["launched"]
    graph.replay()
    assert module.program_stats()["launched"] - before <= 2  # One may copy the result out.
    counts = module.route_counts()["program"]
    assert counts.total() - counts["aten::copy_"] == 4 * fuses


def test_capturing_leaves_no_trace_and_replaying_trains(dev):
    def trainer(model, x):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def step():
            optimizer.zero_grad()
            loss = (model(x) - 1).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        return step

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 2))
    moved, x = copy.deepcopy(model).to(dev), noise(5, 4)
    graph, loss = capture(trainer(moved, x.to(dev)))
    step = trainer(model, x)
    for _ in range(3):
        for got, want in zip(moved.state_dict().values(), model.state_dict().values(), strict=True):
            assert_same(got, want)
        graph.replay()
        assert_same(loss, step())


def test_each_replay_draws_anew(dev):
    torch.manual_seed(3)
    wanted = [torch.rand(9, device=dev) * 2 for _ in range(2)]
    torch.manual_seed(3)
    graph, drawn = capture(lambda: torch.rand(9, device=dev) * 2)
    for want in wanted:
        graph.replay()
        assert torch.equal(drawn, want)


def test_a_stream_that_waits_joins_and_another_does_not(dev, module):
    x, apart, joined, other = (
        torch.zeros(2).to(dev),
        torch.zeros(2).to(dev),
        module.Stream(),
        module.Stream(),
    )
    main = module.current_stream()

    def work():
        joined.wait_stream(main)
        with module.stream(joined):
            assert module.is_current_stream_capturing()
            x.add_(1)
        with module.stream(other):
            assert not module.is_current_stream_capturing()
            apart.add_(1)
        main.wait_stream(joined)

    graph, _ = capture(work)
    graph.replay(), graph.replay()
    module.synchronize()
    assert (x.tolist(), apart.tolist()) == ([2, 2], [1, 1])


@pytest.mark.parametrize(
    "read", [torch.Tensor.item, torch.Tensor.cpu, torch.nonzero, lambda x: x.equal(x)]
)
def test_what_the_program_would_read_is_refused(dev, module, read):
    x = torch.ones(1).to(dev)
    with pytest.raises(RuntimeError, match="cannot be captured"):
        capture(lambda: read(x.add_(1)))
    assert not module.is_current_stream_capturing() and x.item() == 1


def test_misuse_is_refused(dev):
    with pytest.raises(RuntimeError, match="nothing has been captured"):
        torch.accelerator.Graph().replay()
    with pytest.raises(RuntimeError, match="there can be only one"):
        capture(lambda: capture(list))


def test_capturing_leaves_a_generator_of_ones_own_as_it_was(dev):
    generator = torch.Generator(dev).manual_seed(3)
    want = torch.rand(9, device=dev, generator=generator)
    generator.manual_seed(3)
    graph, drawn = capture(lambda: torch.rand(9, device=dev, generator=generator))
    graph.replay()
    assert torch.equal(drawn, want)


def test_setting_a_generator_is_refused(dev, module):
    x = noise(9).to(dev).requires_grad_()
    with pytest.raises(RuntimeError, match="generator's state cannot be captured"):
        capture(lambda: checkpoint(nn.Dropout(), x, use_reentrant=False).sum().backward())
    with pytest.raises(RuntimeError, match="generator's state cannot be captured"):
        capture(lambda: module.manual_seed(1))


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y[:2].copy_(y.view(torch.int32)[2:]),
        lambda y: y[:2].copy_(y[2:]._neg_view()),
        lambda y: y.add_(y._lazy_clone()),
    ],
    ids=["another dtype", "negated", "lazy clone"],
)
def test_a_result_may_be_written_from_another_view_of_itself(dev, change):
    def function(x):
        change(y := x * 2)
        return y + 1

    x = noise(4).to(dev)
    graph, result = capture(lambda: function(x))
    x.copy_(noise(4, seed=1))
    graph.replay()
    assert_same(result, function(noise(4, seed=1)))


@pytest.mark.on("host")
@pytest.mark.parametrize("key", ["PrivateUse1", "CompositeExplicitAutograd"])
def test_a_replay_repeats_what_a_kernel_writes_through_a_pointer(dev, key):
    def duplicate(x):
        result = torch.empty_like(x)
        ctypes.memmove(result.data_ptr(), x.data_ptr(), x.nbytes)
        return result

    with torch.library._scoped_library(f"raw_{key}", "FRAGMENT") as library:
        library.define("duplicate(Tensor x) -> Tensor")
        library.impl("duplicate", duplicate, key)
        x = noise(4).to(dev)
        graph, result = capture(lambda: getattr(torch.ops, library.ns).duplicate(x) + 1)
        x.copy_(noise(4, seed=1))
        graph.replay()
    assert_same(result, noise(4, seed=1) + 1)


def test_a_replay_under_autocast_casts_the_weights_of_a_custom_op_anew(dev):
    layer, x = nn.Linear(2, 1, bias=False).to(dev), torch.ones(1, 2, device=dev)

    @torch.library.custom_op("capturing::project", mutates_args=(), device_types=dev)
    def project(x: torch.Tensor) -> torch.Tensor:
        return layer(x)

    with torch.no_grad():
        with torch.autocast(dev, torch.bfloat16, cache_enabled=False):
            graph, y = capture(lambda: project(x))
        for weight in (2, 3):
            layer.weight.fill_(weight)
            graph.replay()
            assert y.item() == 2 * weight


def test_a_custom_op_may_run_a_backward_pass(dev):
    def slope(x):
        autograd = torch.DispatchKey.AutogradFunctionality
        with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.enable_grad():
            leaf = x.detach().requires_grad_()
            return torch.autograd.grad((leaf * leaf).sum(), leaf)[0]

    library = torch.library.Library("capturing", "FRAGMENT")
    library.define("slope(Tensor x) -> Tensor")
    library.impl("slope", slope, "PrivateUse1")
    x = torch.ones(2, device=dev)
    graph, y = capture(lambda: torch.ops.capturing.slope(x))
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [6, 6]


@pytest.mark.parametrize("name", ["bincount.out", "repeat_interleave.Tensor_out"])
def test_an_out_form_whose_sizes_depend_on_data_is_refused(dev, name):
    packet, overload = name.split(".")
    op = getattr(getattr(torch.ops.aten, packet), overload)
    for values in (torch.tensor([0, 1, 1]), torch.tensor([0, 3, 3])):
        x, out = values.to(dev), values.new_empty(0, device=dev)
        assert_same(op(x, out=out), op(values, out=values.new_empty(0)))
    with pytest.raises(RuntimeError, match="captur"):
        capture(lambda: op(x, out=out))


def test_a_size_that_is_given_ahead_of_time_can_be_captured(dev):
    repeats = torch.tensor([1, 1, 2], device=dev)
    graph, y = capture(lambda: torch.repeat_interleave(repeats, output_size=4))
    repeats.copy_(torch.tensor([3, 0, 1]))
    graph.replay()
    assert y.tolist() == [0, 0, 0, 2]
