"""StableHLO's own convolution, pooling, sort and so on, against the CPU. Small whole numbers have
exact sums, in any order."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise

INF, NAN = float("inf"), float("nan")
EXACTLY = {"rtol": 0, "atol": 0}


@pytest.fixture(autouse=True)
def nothing_is_refused(capfd):
    """The expansion of an op that the library refuses would pass these tests too."""
    yield
    assert "refused" not in capfd.readouterr().err


def cases(usual, *others):
    return [usual, *(pytest.param(each, marks=pytest.mark.sweep) for each in others)]


def whole(*sizes, seed=0):
    return torch.randint(-3, 4, sizes, generator=torch.Generator().manual_seed(seed)).float()


def with_gradients(function, *inputs):
    leaves = [each.detach().requires_grad_() for each in inputs]
    y = function(*leaves)
    return y, torch.autograd.grad(y, leaves, whole(*y.shape, seed=1).to(y))


# The input's sizes, the weight's, and the settings.
CONVOLUTIONS = {
    "grouped": ((2, 6, 7, 8), (4, 3, 3, 2), {"groups": 2, "stride": (2, 3), "padding": (1, 2)}),
    "dilated": ((3, 2, 13), (5, 2, 3), {"stride": 2, "dilation": 3, "padding": 1}),
    "cropped": ((1, 3, 5, 4), (2, 3, 1, 1), {"stride": 2, "padding": 2}),
    "depthwise": ((2, 4, 6, 5), (8, 1, 3, 3), {"groups": 4, "padding": 1}),
    "volume": ((2, 4, 4, 5, 6), (6, 2, 2, 3, 1), {"groups": 2, "stride": (1, 2, 3), "padding": 1}),
    "pointwise": ((2, 3, 4, 5), (7, 3, 1, 1), {}),
    "many filters": ((2, 3, 5, 4), (19, 3, 3, 2), {"stride": (2, 3), "padding": (1, 2)}),
    "many cropped filters": ((1, 2, 3), (5, 2, 2), {"stride": 3, "dilation": 2, "padding": 4}),
    "many volumes": ((1, 2, 3, 4, 2), (7, 2, 2, 3, 1), {"stride": (1, 2, 1), "padding": (0, 1, 0)}),
    "whole image": ((1, 1, 3, 3), (1, 1, 3, 3), {}),
}


@pytest.mark.parametrize("dtype", cases(torch.float32, torch.bfloat16, torch.float16), ids=str)
@pytest.mark.parametrize("name", cases(*CONVOLUTIONS))
def test_convolutions(dev, name, dtype):
    sizes, filter_sizes, settings = CONVOLUTIONS[name]
    x, weight, bias = whole(*sizes), whole(*filter_sizes), whole(filter_sizes[0])
    if name in ("grouped", "pointwise"):
        x = x.contiguous(memory_format=torch.channels_last)
    convolve = lambda *given: getattr(F, f"conv{x.dim() - 2}d")(*given, **settings)  # noqa: E731
    y, gradients = with_gradients(convolve, *(t.to(dev, dtype) for t in (x, weight, bias)))
    want, wanted = with_gradients(convolve, x, weight, bias)
    for ours, theirs in zip((y, *gradients), (want, *wanted), strict=True):
        assert_same(ours, theirs.to(dtype), **EXACTLY)


@pytest.mark.sweep
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_what_follows_a_convolution_in_a_graph(dev, layout):
    """On XLA's CPU plugin, these ops are rewritten to have their channels last."""

    def network(x, first, second):
        y = F.conv2d(x, first, padding=1)
        y = F.pad(y - y.amax((0, 2), keepdim=True), (1, 0, -1, 2), value=1)
        y = torch.cat([F.max_pool2d(y, 3, 2, 1), y[:, 1:3, ::2, ::2], y.flip(1)[..., :4, 4:]], 1)
        y = F.conv2d(y * y.sum(1, keepdim=True).sign(), second) + x[..., :3, 1:4].mT[:, :1]
        return y.flatten(1).cumsum(1) + F.avg_pool2d(y, 2, divisor_override=1).sum()

    x = whole(2, 3, 7, 7).contiguous(memory_format=layout)
    given = x, whole(4, 3, 3, 3), whole(5, 10, 2, 2)
    runs = {"cpu": network, dev: torch.compile(network, fullgraph=True)}
    assert_like_cpu(dev, lambda d: with_gradients(runs[d], *(t.to(d) for t in given)))


@pytest.mark.sweep
def test_a_transposed_convolution(dev):
    def spread(*given):
        return F.conv_transpose2d(*given, (3, 2), (2, 0), (2, 1), groups=2, dilation=(1, 2))

    given = whole(2, 4, 3, 5), whole(4, 3, 2, 3), whole(6)
    assert_like_cpu(dev, lambda d: with_gradients(spread, *(t.to(d) for t in given)), **EXACTLY)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("groups", [2, 4])
def test_a_nan_stays_in_its_group(dev, dtype, groups):
    x, weight = whole(2, 4, 5, 5), whole(4, 4 // groups, 3, 3)
    x[0, 0, 2, 2] = NAN
    convolve = lambda x, weight: F.conv2d(x, weight, groups=groups)  # noqa: E731
    assert_like_cpu(dev, lambda d: with_gradients(convolve, x.to(d, dtype), weight.to(d, dtype)))


@pytest.mark.sweep
def test_infinities_meet_in_the_inputs_gradient(dev):
    gradient = torch.tensor([[[INF, 0, -1, 2, 0, NAN, 1, 1, -3]]])
    spread = lambda g, w: F.conv_transpose1d(g, w, stride=2)  # noqa: E731
    for weight in ([INF, 1, 2], [-INF, 0, INF], [1, NAN, 2], [1, 2, 3]):
        w = torch.tensor([[weight]]).float()
        want = spread(gradient.double(), w.double()).float()
        assert_same(spread(gradient.to(dev), w.to(dev)), want, **EXACTLY)


@pytest.mark.parametrize("dtype", cases(torch.bfloat16, torch.float16), ids=str)
def test_16_bit_products_sum_in_float32(dev, dtype):
    a, b = torch.ones(3, 4099), torch.ones(4099, 5)
    bias = torch.full((5,), -4096.0)
    got = torch.addmm(*(t.to(dev, dtype) for t in (bias, a, b)))
    assert got.tolist() == [[3] * 5] * 3
    tiny = torch.full((2, 2), torch.finfo(dtype).tiny / 4, dtype=dtype)
    assert_like_cpu(dev, lambda d: tiny.to(d) @ torch.ones_like(tiny).to(d), **EXACTLY)


def test_sums_of_columns(dev):
    x = whole(3, 24, 1, 9)
    assert_like_cpu(dev, lambda d: [x.to(d).sum(dims) for dims in ((0, 1), 1)], **EXACTLY)


POOLS = {
    "max": lambda x: F.max_pool2d(x, (3, 2), (2, 1), 1, (1, 2), True, return_indices=True),
    "max of volumes": lambda x: F.max_pool3d(x, 3, 2, 1, return_indices=True),
    "max of long windows": lambda x: F.max_pool2d(x, (2, 13), 1, (0, 6), return_indices=True),
    "max of wide windows": lambda x: F.max_pool2d(x, 6, 2, 3, return_indices=True),
    "mean": lambda x: F.avg_pool2d(x, 3, (2, 3), 1, ceil_mode=True, count_include_pad=False),
    "mean of volumes": lambda x: F.avg_pool3d(x, (1, 2, 3)),
}


@pytest.mark.parametrize("name", cases(*POOLS))
def test_pooling(dev, name):
    x = whole(2, 3, 8, 7)
    x[0, 0, :3], x[0, 1, 2, 2:5], x[1, 2, 4, 4] = -INF, NAN, INF
    assert_like_cpu(dev, lambda device: POOLS[name](x.to(device)))


@pytest.mark.parametrize("channels", [2, 64])
def test_max_pooling_with_many_taps(dev, channels):
    """The small input is gathered, and the large one sliced."""
    x = whole(1, channels, 8, 8, 9)
    x[0, 0, :3], x[0, 1, 2, 2:5] = -INF, NAN
    assert_like_cpu(
        dev, lambda d: F.max_pool3d(x.to(d), (2, 2, 3), 2, 1, return_indices=True), **EXACTLY
    )


@pytest.mark.parametrize("dtype", cases(torch.float16, torch.bool, torch.int64), ids=str)
def test_padding_and_cropping(dev, dtype):
    x = whole(2, 5, 4).to(dtype)
    assert_like_cpu(dev, lambda d: [F.pad(x.to(d), p, value=1) for p in ((2, -1, -2, 3), (-4, 2))])


@pytest.mark.parametrize("length", cases(67, 5, 8, 1000))
def test_scans(dev, length):
    x = whole(2, length, 3)
    x[0, 3, 1], x[1, 2, 2] = NAN, INF

    def scans(device):
        y = x.to(device)
        return y.cumsum(1), (y > 0).cumsum(1), y.sign().cumprod(1), y[:, :20].double().cumsum(1)

    assert_like_cpu(dev, scans, **EXACTLY)


SORTED = torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int32, torch.uint8


@pytest.mark.parametrize("dtype", cases(*SORTED), ids=str)
@pytest.mark.parametrize("dim", cases(1, 0))
def test_sorts_are_stable_and_put_nan_last(dev, dtype, dim):
    x = whole(9, 37).to(dtype)
    if dtype.is_floating_point:
        x[1:5, :8] = torch.tensor([NAN, -0.0, INF, -NAN, 0.0, -INF, NAN, 1e-39])
    else:
        x[1:5, :2] = torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max])
    for descending in (False, True):
        want = x.sort(dim=dim, descending=descending, stable=True)
        got = x.to(dev).sort(dim=dim, descending=descending, stable=True)
        top = x.to(dev).topk(7, dim, descending)
        for ours, first, theirs in zip(got, top, want, strict=True):
            assert_same(ours, theirs, **EXACTLY)
            assert_same(first, theirs.narrow(dim, 0, 7), **EXACTLY)
        assert torch.equal(
            got.values.cpu().signbit() & (want[0] == 0), want[0].signbit() & (want[0] == 0)
        )


@pytest.mark.parametrize("dtype", cases(torch.float32, torch.float64), ids=str)
@pytest.mark.parametrize("length", cases(14, 37, 2, 1))
def test_fourier_transforms(dev, dtype, length):
    x, z = noise(3, length, 2, dtype=dtype), noise(3, length, 2, dtype=dtype.to_complex())

    def transforms(device):
        fft, y, w = torch.fft, x.to(device), z.to(device)
        return fft.rfft(y, dim=1), fft.irfft(w, length, 1, "ortho"), fft.ifft(w, dim=1), fft.fft2(w)

    assert_like_cpu(dev, transforms)


@pytest.mark.parametrize("dtype", cases(torch.float32, torch.complex64, torch.float64), ids=str)
@pytest.mark.parametrize("form", cases((False, False), (True, True), (True, False)), ids=str)
def test_only_the_named_triangle_counts(dev, dtype, form):
    is_upper, is_unit = form
    a, b = noise(2, 11, 11, dtype=dtype) / 4 + torch.eye(11), noise(2, 11, 3, dtype=dtype)
    ignored = torch.ones(11, 11).triu(1 - is_unit).bool()
    a = a.masked_fill(ignored.T if is_upper else ignored, NAN)

    def solve(b):
        return lambda device: torch.linalg.solve_triangular(
            a.to(device), b.to(device), upper=is_upper, unitriangular=is_unit
        )

    assert_like_cpu(dev, solve(b))
    b[0, 5, 1] = NAN  # It reaches only the rows that depend on it.
    assert_like_cpu(dev, solve(b))


@pytest.mark.sweep
def test_an_ill_conditioned_triangle_leaves_a_small_residual(dev):
    a = noise(40, 40).tril()
    b = a @ noise(40, 2, seed=1)
    x = torch.linalg.solve_triangular(a.to(dev), b.to(dev), upper=False).cpu()
    assert ((a @ x - b).abs() <= 1e-6 * (a.abs() @ x.abs())).all()
