"""The host fallback gives the CPU's results, side effects and errors."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise, ramp
from torch import nn


@pytest.fixture
def library(dev):
    with torch.library._scoped_library("elsewhere", "FRAGMENT") as scoped:
        yield scoped


def test_composites_that_size_a_temporary(dev):
    ops = (torch.abs, torch.isfinite, torch.isinf, torch.logical_not, torch.nan_to_num, torch.frexp)
    assert_like_cpu(dev, lambda d: [op((ramp(3, 5) - 8).to(d).t()) for op in ops])


OUT_OPS = {
    "cumsum": lambda x, out: torch.cumsum(x, 1, out=out),
    "add": lambda x, out: torch.add(x, x, out=out),
    "mm": lambda x, out: torch.mm(x.t(), x, out=out),
    "cat": lambda x, out: torch.cat([x, x], out=out),
    "masked_select": lambda x, out: torch.masked_select(x, x > 9, out=out),
    "arange": lambda x, out: torch.arange(9.0, out=out),
    "inverse": lambda x, out: torch.linalg.inv(x[:2, :2], out=out),
}


@pytest.mark.filterwarnings("ignore:.*(was resized|number of elements in the out)")
@pytest.mark.parametrize("size", [0, 2, 5000])
@pytest.mark.parametrize("op", OUT_OPS.values(), ids=OUT_OPS)
def test_out_is_resized_filled_and_returned(dev, op, size):
    def compute(device):
        out = torch.empty(size, device=device)
        assert op(ramp(4, 6).to(device), out) is out
        return out

    assert_like_cpu(dev, compute)
    assert compute(dev).stride() == compute("cpu").stride()


@pytest.mark.parametrize("op", [OUT_OPS["cumsum"], OUT_OPS["add"]])
def test_resized_out_stays_in_its_storage(dev, op):
    def compute(device):
        base = -ramp(40).to(device)
        op(ramp(4, 6).to(device), base[3:3])
        return base

    assert_like_cpu(dev, compute)
    with pytest.warns(UserWarning, match="was resized"):
        op(ramp(4, 6).to(dev), torch.empty(2, device=dev))


def test_several_outs_of_several_dtypes(dev):
    def compute(device):
        values, indices = torch.zeros(3, 2, device=device), torch.empty(0, device=device).long()
        torch.max(noise(3, 4).to(device), 1, out=(values[:, 1], indices))
        return values, indices, torch.add(values, 1, out=values.double())

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW, torch.optim.Adagrad])
@pytest.mark.parametrize("mode", ["foreach", "fused"])
def test_tensor_lists_are_written_back(dev, optimizer, mode):
    def compute(device):
        flat = ramp(10).to(device)
        params = [piece.requires_grad_() for piece in flat.split([2, 3, 5])]
        stepper = optimizer(params, lr=0.25, **{mode: True})
        for step in range(2):
            for p in params:
                p.grad = noise(len(p), seed=step).to(device)
            stepper.step()
        return flat

    assert_like_cpu(dev, compute)


def test_tensors_only_in_lists(dev):
    def compute(device):
        parts = [ramp(2, 3).to(device), torch.empty(0, 3, device=device), noise(1, 3).to(device)]
        x = torch.cat(parts)
        x[:, torch.tensor([0, 2])] = x[x[:, 0] > 0][0, :2]
        return x, torch.stack(parts[:1] * 40, 2), torch.histogramdd(x[:, :2], bins=[2, 3])

    assert_like_cpu(dev, compute)


def test_factories_with_no_tensor_argument(dev):
    assert_like_cpu(dev, lambda d: [torch.tril_indices(3, 3, device=d), torch.eye(3, device=d)])


@pytest.mark.parametrize(
    "layer",
    [nn.BatchNorm1d(3, momentum=0.5), nn.InstanceNorm1d(3, track_running_stats=True)],
)
def test_running_statistics_are_kept(dev, layer):
    def compute(device):
        moved = copy.deepcopy(layer).to(device)
        moved(ramp(2, 3, 4).to(device))
        return list(moved.buffers())

    assert_like_cpu(dev, compute)


def test_every_undeclared_write_of_pytorchs_own(dev):
    def compute(device):
        x, stats = ramp(6, 3).to(device), torch.ones(3, 6, device=device)
        torch.batch_norm_update_stats(x, stats[:, 0], stats[:, 1], 0.5)
        torch.native_batch_norm(x, None, None, stats[:, 2], stats[:, 3], True, 0.5, 1e-5)
        outs = [torch.empty(shape, device=device) for shape in ((6, 3), 3, 3)]
        torch.native_batch_norm(x, None, None, stats[:, 4], stats[:, 5], True, 0.5, 1e-5, out=outs)
        weight = ramp(4, 3).to(device)
        F.embedding(torch.tensor([1], device=device), weight, max_norm=1.0)
        return stats, weight

    assert_like_cpu(dev, compute)


def test_undeclared_write_of_another_library(dev, library):
    library.define("sly(Tensor counter) -> Tensor")

    def sly(counter):
        counter.numpy()[...] += 1
        return counter * 2

    library.impl("sly", sly, "CPU")

    def compute(device):
        x = ramp(3, 2).to(device)
        return torch.ops.elsewhere.sly(x[:, 1]), x

    assert_like_cpu(dev, compute)


def test_operands_alias_on_the_host_as_on_the_device(dev, library):
    library.define("write_then_read(Tensor(a!) a, Tensor b) -> Tensor")
    library.impl("write_then_read", lambda a, b: (a.mul_(-1), b.clone())[1], "CPU")

    def compute(device):
        x = ramp(12).to(device)
        return torch.ops.elsewhere.write_then_read(x[3:8], x.view(torch.int16)[5:11]), x

    assert_like_cpu(dev, compute)


def test_results_keep_their_aliasing(dev, library):
    library.define("tail(Tensor(a) x) -> Tensor(a)")
    library.impl("tail", lambda x: x[1:], "CPU")
    library.define("halves(Tensor x) -> (Tensor, Tensor)")
    library.impl("halves", lambda x: (x * 2).chunk(2), "CPU")
    x = ramp(6).to(dev)
    torch.ops.elsewhere.tail(x[2:]).zero_()
    assert x.tolist() == [1, 2, 3, 0, 0, 0]
    first, second = torch.ops.elsewhere.halves(x)
    assert first.data_ptr() + 12 == second.data_ptr() and first.tolist() == [2, 4, 6]


def test_tensors_in_tuples_and_dicts(dev, library):
    library.define("deep(Tensor x, (Tensor, int) pair, Dict(str, Tensor) named) -> Tensor")
    library.impl("deep", lambda x, pair, named: x + pair[0] * pair[1] + named["a"], "CPU")
    x = ramp(2).to(dev)
    assert torch.ops.elsewhere.deep(x, (x, 10), {"a": -x}).tolist() == [10, 20]


def test_result_that_the_library_keeps_is_not_shared(dev, library):
    kept = torch.ones(100_000)
    library.define("cached(Tensor x) -> Tensor")
    library.impl("cached", lambda x: kept, "CPU")
    torch.ops.elsewhere.cached(torch.ones(1, device=dev)).zero_()
    assert kept.all()


@pytest.mark.parametrize("cls", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("bias", [True, False])
def test_recurrent_layers(dev, cls, bias):
    layer = cls(3, 4, num_layers=2, bias=bias, bidirectional=True)

    def compute(device):
        moved, x = copy.deepcopy(layer).to(device), noise(5, 2, 3).to(device).requires_grad_()
        packed = nn.utils.rnn.pack_padded_sequence(x, [5, 3])
        y = moved(packed)[0].data
        y.backward(noise(*y.shape, seed=1).to(device))
        return y, x.grad, [p.grad for p in moved.parameters()]

    assert_like_cpu(dev, compute, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cls", [nn.LSTMCell, nn.GRUCell])
def test_recurrent_cells_have_second_derivatives(dev, cls):
    cell = cls(2, 3).double().to(dev)
    x = noise(2, 2).double().to(dev).requires_grad_()
    assert torch.autograd.gradcheck(cell, x) and torch.autograd.gradgradcheck(cell, x)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(4, 2, 3, padding="same"),
        nn.Conv2d(4, 4, 3, stride=2, padding=1, groups=2),
        nn.Conv3d(4, 2, 2, dilation=2, bias=False),
        nn.ConvTranspose2d(4, 2, 3, stride=2, output_padding=1),
    ],
)
def test_convolutions_to_the_second_derivative(dev, layer):
    def compute(device):
        moved = copy.deepcopy(layer).to(device)
        x = noise(2, 4, *[5] * len(layer.stride)).to(device).requires_grad_()
        y = moved(x)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        slope.square().sum().backward()
        return y, slope, [p.grad for p in moved.parameters()]

    assert_like_cpu(dev, compute)


def test_channels_last_is_kept(dev):
    x = noise(2, 3, 4, 4).to(dev, memory_format=torch.channels_last)
    y = F.max_pool2d(F.conv2d(x, noise(5, 3, 1, 1).to(dev)).relu() + 1, 2)
    assert y.is_contiguous(memory_format=torch.channels_last)


def test_attention_is_fused_on_permuted_views(dev, module):
    def compute(device):
        packed = noise(3, 7, 3, 2, 16).to(device).requires_grad_()
        out = F.scaled_dot_product_attention(*packed.permute(2, 0, 3, 1, 4), is_causal=True)
        out.square().sum().backward()
        return out, packed.grad

    module.reset_route_counts()
    assert_like_cpu(dev, compute)
    counts = module.route_counts()["borrowed" if dev == "host" else "fallback"]
    assert counts["aten::_scaled_dot_product_flash_attention_for_cpu"] == 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_precision_is_kept(dev, dtype):
    assert_like_cpu(
        dev, lambda d: (ramp(5, dtype=dtype) / 7).to(d).expm1() * 0.1, rtol=1e-15, atol=0
    )


@pytest.mark.parametrize("number", [True, 3, -300, 0.1, 1e-6, 2**40 + 1, 1 + 2j])
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.int64, torch.half, torch.float, torch.double]
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_python_numbers_are_weak(dev, dtype, number):
    def compute(device):
        x = ramp(4, dtype=dtype).to(device)
        return x * number, x + number, x[0] * number, x[0] * torch.tensor(number), x.mul(number)[1:]

    assert_like_cpu(dev, compute, rtol=0, atol=0)


def test_default_dtype_decides_a_result(dev):
    x = torch.arange(1, 4, device=dev)
    assert (x / x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert (x / x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_cpu_autocast_does_not_reach_a_fallback(dev):
    x = noise(8, 8).to(dev)
    want = torch.linalg.matrix_exp(x)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert torch.equal(torch.linalg.matrix_exp(x), want)


def test_errors_keep_their_type(dev):
    x = ramp(3).to(dev)
    with pytest.raises(IndexError, match="out of bounds"):
        x[torch.tensor([5], device=dev)]
    with pytest.raises(torch.linalg.LinAlgError):
        torch.linalg.cholesky(-torch.eye(2, device=dev))


def test_forward_mode_and_vmap(dev):
    def compute(device):
        x, w = noise(4, 3).to(device), noise(3, seed=1).to(device)
        return torch.func.vmap(torch.func.jacfwd(lambda row: (row * w).sin()))(x)

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.quantize_per_tensor(x, 1.0, 0, torch.qint8),
        lambda x: torch.nested.nested_tensor([x, x[:1]]).sin(),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_other_layouts_are_refused(dev, make):
    with pytest.raises(NotImplementedError, match="has no quantized or strided nested tensors"):
        make(ramp(2, 2).to(dev))


def test_policy(dev, module):
    """No program takes these ops in these dtypes."""
    x, halves = ramp(4).to(dev), ramp(4, dtype=torch.float16).to(dev)
    with module.fallback_policy("error"):
        with pytest.raises(RuntimeError, match=r"aten::histc falls back.*GRAFT_FALLBACK=error"):
            halves.histc()
        assert x[1:].cpu().to(dev, torch.int32)[0].item() == 2
    with module.fallback_policy("warn"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        halves.histc(), halves.histc(), halves // halves
    assert [str(w.message).split()[0] for w in caught] == ["aten::histc", "aten::floor_divide"]
    with (
        pytest.raises(RuntimeError, match="use allow, warn or error"),
        module.fallback_policy("no"),
    ):
        pass


def test_routes_are_counted_truthfully(dev, module):
    x = ramp(4).to(dev)
    module.reset_route_counts()
    x.sinh(), x + x, x.double(), x.cpu(), x[1:].view(3, 1)
    by_plugin = {} if dev == "minimal" else {"aten::add.Tensor": 1}
    by_host = {"aten::sinh": 1, "aten::copy_": 1, **({} if by_plugin else {"aten::add.Tensor": 1})}
    assert module.route_counts() == {
        "kernel": by_plugin,
        "transfer": {"aten::copy_": 1},
        "fallback": by_host,
    }


@pytest.mark.on("host")
def test_visible_memory_is_not_copied(dev, module, library):
    library.define("address(Tensor x) -> int")
    library.impl("address", torch.Tensor.data_ptr, "CPU")
    x = torch.ones(100_000, device=dev)[5:]
    assert torch.ops.elsewhere.address(x) == x.data_ptr()
    # A copy would go into the cache, whose segments are whole mebibytes.
    reserved = module.memory_reserved()
    results = x.sin(), x.abs()
    assert module.memory_reserved() - reserved == sum(result.nbytes for result in results)


def test_another_librarys_kernel_may_reach_past_its_operand(dev, library):
    library.define("head(Tensor x) -> Tensor")
    library.impl("head", lambda x: x.as_strided((2,), (1,), 0).clone(), "CPU")
    assert torch.ops.elsewhere.head(ramp(6).to(dev)[3:]).tolist() == [1, 2]


@pytest.mark.parametrize("size", [0, (2, 3)])
def test_out_that_a_kernel_leaves_conjugated(dev, size):
    def compute(device):
        a, b = (noise(n, 3, dtype=torch.cfloat, seed=n).to(device) for n in (3, 2))
        out = torch.empty(size, dtype=torch.cfloat, device=device)
        return torch.linalg.solve(a, b, left=False, out=out)

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize("low", [torch.half, torch.bfloat16])
def test_dtypes_that_only_cudas_kernels_have(dev, low):
    x, labels = noise(2, 4, 4, 4).to(low), torch.tensor([0, 3])

    def compute(x):
        x = x.requires_grad_()
        pooled = F.avg_pool3d(x, 2)
        pooled.sum().backward()
        out = torch.ops.aten.avg_pool3d.out(x.detach(), [2], out=x.new_empty(0))
        return pooled, x.grad, out, F.multi_margin_loss(x[:, 0, 0], labels.to(x.device))

    for got, want in zip(compute(x.to(dev)), compute(x.float()), strict=True):
        assert_same(got, want.to(low), rtol=0, atol=0)
    a = x[0, 0].to(dev)
    assert_same(torch.mm(a, a, out_dtype=torch.float), a.cpu().float() @ a.cpu().float())
    got = torch.baddbmm(a, a[None], a[None], beta=2, alpha=3, out_dtype=torch.float)
    assert_same(got[0], torch.addmm(*[a.cpu().float()] * 3, beta=2, alpha=3))
    assert_same(torch.histc(labels.int().to(dev), 4, 0, 3), torch.tensor([1, 0, 0, 1]).int())
    with pytest.raises(NotImplementedError, match=r"Half|BFloat16"):
        a.bitwise_not()


HOST_ONLY = {
    "grid sampler": lambda x: torch._grid_sampler_2d_cpu_fallback(
        x[None, None], x.view(1, 2, 4, 2), 0, 0, False
    ),
    "mode": lambda x: x.mode(-1),
    "conj_physical_": lambda x: torch.complex(x, x).conj_physical_(),
    "kaiser": lambda x: torch.kaiser_window(5, True, 3.0, device=x.device),
    "range": lambda x: torch.ops.aten.range.out_(0, 3, out=x[0]),
    "qparams": lambda x: torch.choose_qparams_optimized(x.flatten(), 16, 10, 0.16, 4),
    "saturate": lambda x: (torch._saturate_weight_to_fp16(x.mul_(1e5)), x),
    "prune": lambda x: torch._rowwise_prune(x, x[0] > 0, torch.int32),
    "sobol": lambda x: torch._sobol_engine_initialize_state_(x.new_zeros(2, 30).long(), 2),
    "reshape": lambda x: torch._reshape_from_tensor(x, x.new_tensor([2, 8]).long()),
}


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("op", HOST_ONLY.values(), ids=HOST_ONLY)
def test_host_only_composites_do_not_read_device_memory(dev, op):
    assert_like_cpu(dev, lambda device: op(noise(4, 4).to(device)))


def test_ldexp_does_not_overflow_on_its_way(dev):
    def compute(device):
        x, exponents = torch.tensor([0, 1e-30]).to(device), torch.tensor([200, 150]).to(device)
        return x.ldexp(exponents), torch.ldexp(x, exponents, out=x.clone()), x.ldexp_(exponents)

    assert_like_cpu(dev, compute, rtol=0, atol=0)


# The CPU's own kernels give wrong values, or corrupt the heap, if such an `out` reaches them.
@pytest.mark.parametrize(
    "compute",
    [
        torch.tril,
        lambda x, **out: torch.narrow_copy(x, 2, 1, 3, **out),
        lambda x, **out: torch._C._nn.avg_pool3d(x, (1, 2, 2), **out),
    ],
    ids=["tril", "narrow_copy", "avg_pool3d"],
)
def test_out_may_have_any_strides(dev, compute):
    x = ramp(2, 3, 4, 6)
    want = compute(x)
    whole = torch.zeros(*reversed(want.shape), 2, device=dev)
    out = whole[..., 0].permute(3, 2, 1, 0)
    assert compute(x.to(dev), out=out) is out
    assert_same(out, want)
    assert not whole[..., 1].any()


def test_out_is_refused_if_it_repeats_or_grows_into_an_input(dev):
    x, index = ramp(3, 6).to(dev), torch.tensor([2, 1, 0], device=dev)
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.index_select(x, 1, index[1:], out=torch.zeros(6, device=dev).expand(2, 6))
    with pytest.raises(RuntimeError, match="single memory location"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.gather(index.clone(), 0, index[1:], out=index[:1])
    assert index.tolist() == [2, 1, 0]


def test_linear_algebra_in_half_precision_is_refused_as_everywhere(dev):
    with pytest.raises(NotImplementedError, match="Half"):
        torch.linalg.eig(torch.eye(3, device=dev).half())


def test_an_op_that_adds_to_its_out_gets_its_contents(dev):
    def compute(device):
        x, factors, out = (noise(*shape).to(device) for shape in [(3, 4), (2, 3), (2, 4)])
        return torch._compute_linear_combination(x, factors, out=out)

    assert_like_cpu(dev, compute)
