"""An op's results have one layout by every route and in a trace, and finding it takes no memory."""

import functools

import pytest
import torch
import torch.nn.functional as F
from compare import Mover, assert_same, noise, ramp
from support import ROOT, compile_plugin
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_graft import explain, load_addon, register_rule
from torch_graft._compat import tracing
from torch_graft._rules import devices
from torch_graft._rules.stages import Stage

aten = torch.ops.aten


def in_order(tensor, order, gap=1):
    strides = torch.empty_permuted(tensor.shape, order).stride()
    laid_out = torch.empty_strided(tensor.shape, [gap * s for s in strides], dtype=tensor.dtype)
    return laid_out.copy_(tensor)


def channels_last(tensor, gap=1):
    return in_order(tensor, [0, *range(2, tensor.dim()), 1], gap)


def reversed_order(tensor):
    return in_order(tensor, [*range(tensor.dim())][::-1])


def batch_norm(x, _):
    return F.batch_norm(x, None, None, x.new_ones(x.size(1)), training=True)


def padded(mode, dims, x, _):
    return F.pad(x[:, :, None].expand(-1, -1, 2, -1, -1) if dims == 3 else x, (1, 0) * dims, mode)


# Each takes two images of the same sizes.
ELEMENTWISE = {
    "add": torch.add,
    "relu": lambda x, y: x.relu(),
    "abs": lambda x, y: x.abs(),
    "rsub": lambda x, y: (1 - x, torch.rsub(x, y)),
    "where": lambda x, y: torch.where(x > 0, y, x),
    "logical": lambda x, y: (x.logical_and(y), x.logical_not(), x.isnan()),
    "floor_divide": lambda x, y: x.detach() // y.detach(),
    "copysign": torch.copysign,
    "power of a number": lambda x, y: 2**x,
    "promotion": lambda x, y: x[:1].detach().long().expand_as(x) / y,
    "activations": lambda x, y: (F.hardswish(x), F.hardtanh(x), F.softplus(x), F.logsigmoid(x)),
    "masked_fill": lambda x, y: x.masked_fill(y > 0, 1),
    "dropout": lambda x, y: torch.native_dropout(x, 0.5, True),
    "losses": lambda x, y: [
        loss(x.sigmoid(), y.detach().sigmoid(), reduction="none")
        for loss in (F.mse_loss, F.huber_loss, F.smooth_l1_loss, F.binary_cross_entropy)
    ],
}
SPATIAL = {
    "conv2d": lambda x, y: F.conv2d(x, y, padding=1),
    "transposed": lambda x, y: F.conv_transpose2d(x[:, :2], y),
    "batch_norm": batch_norm,
    "group_norm": lambda x, y: F.group_norm(x, 2),
    "layer_norm": lambda x, y: F.layer_norm(x, x.shape[2:]),
    "log_softmax": lambda x, y: x.log_softmax(1),
    "glu": lambda x, y: F.glu(x, 1),
    "shuffles": lambda x, y: (F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2)),
    "pooling": lambda x, y: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "moving": lambda x, y: (x.flip(1), x.sort(2), torch.cat([x, y], 1)),
    "roll": lambda x, y: x.roll(1, 2),
    "nonzero": lambda x, y: x.nonzero(),
    "grid_sample": lambda x, y: F.grid_sample(x, y[..., :2].detach(), align_corners=False),
    "fourier": lambda x, y: torch.fft.irfftn(torch.fft.rfftn(x, dim=(2, 1)), dim=(1, 3)),
    "eig": lambda x, y: torch.linalg.eig(x[..., :4].detach()),
    **{
        f"{mode} {dims}d": functools.partial(padded, mode, dims)
        for mode in ("reflect", "replicate")
        for dims in (2, 3)
    },
}
# The last has the strides by which a later convolution tells that it is channels-last.
SIZES = {**dict.fromkeys(SPATIAL, ((2, 4, 4, 6),))}
SIZES |= dict.fromkeys(ELEMENTWISE, ((2, 4, 4, 6), (2, 4, 1, 1)))
LAYOUT_PAIRS = [
    (channels_last, channels_last),
    (reversed_order, torch.clone),
    (torch.clone, functools.partial(channels_last, gap=2)),
]


def strides_of(results):
    return [t.stride() for t in tree_leaves(results) if isinstance(t, torch.Tensor)]


def traced(function, args, keywords=None, dynamic=False):
    """The geometry of each result, as torch.compile's first pass sees it."""
    mode = FakeTensorMode(shape_env=ShapeEnv())
    fake = functools.partial(mode.from_tensor, static_shapes=not dynamic)
    args, keywords = tree_map_only(torch.Tensor, fake, (args, keywords or {}))
    with mode, enable_python_dispatcher():
        return [*map(tracing.geometry_of, tree_leaves(function(*args, **keywords)))]


def planned(op, args, keywords):
    """The geometry in which a kernel of the plugin would get each result."""
    to_meta = functools.partial(tree_map_only, torch.Tensor, tracing._concrete)
    found = devices.resume(op, Stage.LAYOUTS, to_meta(args), to_meta(keywords))
    return [each and tracing.Geometry(*each) for each in found]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), keywords=None):
        results = op(*args, **(keywords or {}))
        if not op.is_view and not op._schema.is_mutable and strides_of(args):
            self.calls[op, str(strides_of(args))] = op, args, keywords or {}, tree_leaves(results)
        return results


def results_and_gradients(function, inputs):
    results = tree_leaves(function(*(each.requires_grad_() for each in inputs)))
    for result in results:
        if result.requires_grad:
            result.backward(torch.ones(result.shape, device=result.device), retain_graph=True)
    return results


@pytest.mark.on("sim")
@pytest.mark.parametrize("name", SIZES)
def test_the_cpu_the_fallback_a_kernel_and_the_trace_agree(dev, name):
    function, recorder = (ELEMENTWISE | SPATIAL)[name], Recorder()
    for sizes in SIZES[name]:
        for layouts in LAYOUT_PAIRS:
            inputs = [lay(noise(*sizes, seed=i)) for i, lay in enumerate(layouts)]
            with recorder:
                results = results_and_gradients(function, [*map(Mover(dev), inputs)])
            if name not in (
                "dropout",
                "promotion",
                "roll",
            ):  # The CPU has its own way of doing these.
                assert strides_of(results) == strides_of(function(*inputs))

    assert recorder.calls
    for op, args, keywords, results in recorder.calls.values():
        args = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        answers = [traced(op, args, keywords)] if op is not aten.nonzero.default else []
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU"):
            answers.append(planned(op, args, keywords))
        for answer in answers:
            for got, want in zip(answer, map(tracing.geometry_of, results), strict=False):
                if got and want and got.sizes == want.sizes:  # Else it is saved for backward.
                    assert got.strides == want.strides, (op, strides_of(args))


@pytest.mark.on("sim")
@pytest.mark.parametrize(
    "function",
    [
        SPATIAL["conv2d"],
        SPATIAL["reflect 3d"],
        ELEMENTWISE["copysign"],
        lambda x, y: F.interpolate(y[:, :, 0], scale_factor=2),
        lambda x, y: F.interpolate(x[:, :1], scale_factor=2, mode="bilinear"),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_trace_of_a_layer_agrees(dev, function, dynamic):
    x, y = map(Mover(dev), (channels_last(noise(2, 3, 4, 5)), reversed_order(noise(2, 3, 4, 5))))
    assert traced(function, (x, y), dynamic=dynamic) == [tracing.geometry_of(function(x, y))]


ODD_LAYOUTS = {
    "add": lambda x, y: torch._foreach_add([x, y], [y, x], alpha=2),
    "mul": lambda x, y: torch._foreach_mul([x, y], [2, 3]),
    "sin": lambda x, y: torch._foreach_sin([x, y]),
    "maximum": lambda x, y: torch._foreach_maximum([x, y], 0.5),
    "pow": lambda x, y: torch._foreach_pow(2.0, [x, y]),
    "addcmul": lambda x, y: torch._foreach_addcmul([x], [y], [y], [2]),
    "max": lambda x, y: torch._foreach_max([x, y]),
    "hardtanh": lambda x, y: F.hardtanh(x),
    "numbers": lambda x, y: (x.copysign(1), torch.xlogy(2, x), torch.special.zeta(x, 2)),
    "shifts": lambda x, y: (x.long() << 1, x.long() >> y.long().abs()),
    "like the input": lambda x, y: (x.deg2rad(), x.nan_to_num(), x.frexp()),
}


@pytest.mark.on("sim")
@pytest.mark.parametrize("name", ODD_LAYOUTS)
def test_the_trace_agrees_on_lists_and_on_dimensions_of_size_1(dev, name):
    for sizes in (2, 4, 4, 6), (2, 1, 4, 6), (1, 4, 1, 6):
        for layouts in LAYOUT_PAIRS:
            inputs = [Mover(dev)(lay(noise(*sizes))) for lay in layouts]
            want = [*map(tracing.geometry_of, tree_leaves(ODD_LAYOUTS[name](*inputs)))]
            assert traced(ODD_LAYOUTS[name], inputs) == want


def test_a_random_slope_is_traced_as_it_runs(dev):
    function = functools.partial(F.rrelu, training=True)
    x = Mover(dev)(channels_last(noise(2, 3, 4, 5)))
    assert function(x).is_contiguous()
    assert traced(function, (x,), dynamic=False) == [tracing.geometry_of(function(x))]


@pytest.mark.parametrize("name", ["shuffles", "moving", "nonzero", "reflect 2d", "batch_norm"])
def test_each_device_has_the_cpus_layout(dev, name):
    inputs = [channels_last(noise(2, 4, 4, 6, seed=seed)) for seed in (0, 1)]
    got, want = SPATIAL[name](*map(Mover(dev), inputs)), SPATIAL[name](*inputs)
    assert strides_of(got) == strides_of(want)
    for result, expected in zip(tree_leaves(got), tree_leaves(want), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("convolve", "rank"), [(F.conv2d, 4), (F.conv_transpose2d, 4), (F.conv3d, 5)]
)
def test_a_convolution_stays_channels_last(dev, convolve, rank):
    def compute(device):
        x = Mover(device)(channels_last(noise(2, 3, *[4] * (rank - 2)))).requires_grad_()
        weight = noise(3, 3, *[2] * (rank - 2), seed=1).to(device).requires_grad_()
        y = convolve(x, weight)
        return y, *torch.autograd.grad(y, (x, weight), noise(*y.shape).to(device))

    for got, want in zip(compute(dev), compute("cpu"), strict=True):
        assert got.stride() == channels_last(want).stride()
        assert_same(got, want, rtol=1e-4, atol=1e-4)


def build_addon(folder, op, *flags):
    source, schema = ROOT / "tests/plugins/addon.c", f'-DSCHEMA="{op._schema}"'
    return load_addon(compile_plugin(source, folder / "addon.so", schema, *flags))


@pytest.mark.on("sim")
def test_a_plugins_convolution_stays_channels_last(dev, tmp_path):
    x = Mover(dev)(channels_last(noise(2, 3, 4, 4)))
    with build_addon(tmp_path, aten.convolution.default):
        y = F.conv2d(x, x[:, :, :2, :2])
    assert y.permute(0, 2, 3, 1).view(-1).tolist() == [7] * 36


@pytest.mark.on("sim")
@pytest.mark.parametrize("op", [aten.tanh.default, aten.hardswish.default], ids=str)
def test_a_result_that_a_kernel_sizes_or_a_rule_returns(dev, tmp_path, op):
    x = Mover(dev)(channels_last(noise(2, 3, 4, 5)))
    flags = "-DIS_SIZED", "-DFLAGS=(GRAFT_KERNEL_SIZES_RESULTS|GRAFT_KERNEL_TAKES_STRIDES)"
    with build_addon(tmp_path, op, *flags):
        sized = op(x)
    with register_rule(op, dev, lambda x: ramp(*x.shape).to(dev)):
        ruled = op(x)
    for result in (sized, ruled):
        assert result.stride() == x.stride()
        assert_same(result, ramp(*x.shape))


def allocations_during(module, call):
    before = module.memory_stats()["allocation.all.allocated"]
    call()
    return module.memory_stats()["allocation.all.allocated"] - before


def test_an_op_in_place_takes_no_memory_at_its_first_call(dev, module):
    x = torch.ones(7, 331, device=dev)
    module.reset_peak_memory_stats()
    x.add_(1).mul_(x).sin_()
    assert module.max_memory_allocated() - module.memory_allocated() < x.nbytes


def test_explaining_takes_no_memory(dev, module):
    x, index = torch.ones(5, 13, device=dev), torch.tensor([1, 0], dtype=torch.int32)
    mask = x > 0
    for call in (
        ("add.Tensor", x.t(), x.t()),
        ("mm", x.t(), x),
        ("relu", x),
        ("index.Tensor", x, [index]),
        ("index.Tensor", x, [mask]),
        ("pixel_shuffle", x[:4, :, None], 2),
    ):
        assert not allocations_during(module, functools.partial(explain, *call)), call[0]


@pytest.mark.on("sim")
@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_shape_rule_calls_no_kernel(dev):
    x, calls = torch.ones(3, 17, device=dev), []
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("add.out", lambda *args, out, **_: calls.append(out) or out, "PrivateUse1")
        assert (x + x).tolist() == [[2] * 17] * 3 and not calls


def test_an_empty_nonzero_gives_indices_that_a_compressed_tensor_accepts(dev):
    assert torch.zeros(2, 3, device=dev).nonzero().stride() == torch.zeros(2, 3).nonzero().stride()
    with torch.sparse.check_sparse_tensor_invariants():
        assert torch.zeros(2, 3, device=dev).to_sparse_csr().crow_indices().tolist() == [0, 0, 0]
