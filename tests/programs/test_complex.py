"""Complex tensors compute on the device, and give the CPU's values."""

import math

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise

# The expansions are the same everywhere, so the interpreter, which compiles nothing, has them all.
interpreted = pytest.mark.on("interpreting")
WIDTHS = [torch.complex64, torch.complex128]


def numbers(*shape, seed=0, dtype=torch.complex64):
    return noise(*shape, seed=seed, dtype=dtype)


def special_values(dtype):
    limits = torch.finfo(dtype)
    sizes = [0.0, 1e-3, 0.5, 1.0, 2.0, 30.0, 89.0, 710.0, 4 * limits.max**0.5, limits.max, math.inf]
    parts = [*sizes, *(-size for size in sizes), math.nan]
    return torch.tensor([complex(x, y) for x in parts for y in parts], dtype=dtype)


def one_by_one(tensor):
    """With gaps, for which the CPU runs its scalar kernels. Its vector ones are less careful."""
    return torch.stack([tensor, tensor], 1)[:, 0]


def assert_same_parts(got, want):
    """Each part to a few units in the last place of the larger, and each zero with its sign."""
    got, want = (torch.view_as_real(x) if x.is_complex() else x[:, None] for x in (got.cpu(), want))
    limits = torch.finfo(want.dtype)
    allowed = 16 * limits.eps * want.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True) + limits.tiny
    is_same = (got == want) | ((got - want).abs() <= allowed) | (got.isnan() & want.isnan())
    has_sign = (got == 0) & (want == 0) & ~want.isnan().any(1, keepdim=True)
    is_right = (is_same & ~(has_sign & (got.signbit() != want.signbit()))).all(1)
    assert is_right.all(), (got[~is_right], want[~is_right])


FUNCTIONS = (
    "abs angle sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 sin cos tan sinh cosh tanh "
    "asin atan asinh acosh atanh sigmoid"
)


@interpreted
@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_special_values_and_branch_cuts(dev, name, dtype):
    z, function = special_values(dtype), getattr(torch, name)
    assert_same_parts(function(z.to(dev)), function(one_by_one(z)))


@interpreted
@pytest.mark.parametrize("function", [torch.sigmoid, torch.nn.functional.silu])
def test_the_logistic_function_keeps_its_digits_near_a_pole(dev, function):
    z = numbers(200) * 0.01 + 1j * math.pi
    want = function(z.to(torch.complex128)).to(z.dtype)
    assert_same(function(z.to(dev)), want, atol=0, rtol=1e-6)


def test_a_root_takes_the_side_of_its_cut_and_nothing_overflows(dev):
    z = torch.tensor([complex(-4, 0.0), complex(-4, -0.0), 3e37 + 4e37j, complex(-math.inf, 1)])
    assert_same_parts(z.to(dev).sqrt(), one_by_one(z).sqrt())
    large = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j])
    assert_same(large.to(dev).abs(), torch.tensor([5e30, 5e-30]), atol=0, rtol=1e-6)
    assert_same(large.to(dev) / (large * 2j).to(dev), torch.full([2], -0.5j))


@interpreted
@pytest.mark.parametrize("function", [torch.add, torch.sub, torch.rsub])
def test_sums_of_special_values(dev, function):
    z = special_values(torch.complex64)
    assert_same_parts(function(z.to(dev), z.flip(0).to(dev)), function(z, z.flip(0)))


def test_a_product_in_place_reads_both_parts_first(dev):
    def run(device):
        z = numbers(5000).to(device)
        return z.mul_(numbers(5000, seed=1).to(device)).mul_(z)

    assert_like_cpu(dev, run)


def test_conj_and_neg_bits_are_read_and_written(dev):
    def run(device):
        z = numbers(7).to(device)
        written = torch.empty_like(z)
        written.conj().copy_(z)
        return z.conj().resolve_conj(), z.conj().imag.resolve_neg(), written, z.conj().vdot(z)

    assert_like_cpu(dev, run)


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_products(dev, rows):
    def run(device):
        left, right = numbers(rows, 17).to(device), numbers(30, 17, seed=1).to(device)
        return torch.addmm(right[:, 0], left, right.mH, alpha=1 - 2j)

    assert_like_cpu(dev, run, atol=1e-4, rtol=1e-5)


@interpreted
@pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:Casting complex values")
@pytest.mark.parametrize("source", [torch.complex32, *WIDTHS, torch.bfloat16, torch.int64])
def test_casts(dev, source):
    z = torch.tensor([0, 2j, -3.5 + 0.1j, 1000.3], dtype=torch.complex128).to(source)
    for target in (torch.complex32, *WIDTHS, torch.float16, torch.int32, torch.bool):
        assert_same(z.to(dev).to(target), z.to(target), atol=0, rtol=0)


@interpreted
def test_dropping_imaginary_parts_warns(dev):
    torch.set_warn_always(True)
    try:
        with pytest.warns(UserWarning, match="discards the imaginary part"):
            numbers(3).to(dev).float()
    finally:
        torch.set_warn_always(False)


@interpreted
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex32_is_computed_in_complex64_and_rounded_once(dev):
    z = numbers(6, 40).chalf()
    for function in (torch.exp, torch.square, lambda x: x.sum(1), lambda x: x @ x.mH):
        assert_same(function(z.to(dev)), function(z.cfloat()).chalf())


CALLS = {
    "prod": lambda z: z.prod(1),
    "cumsum": lambda z: z.cumsum(1),
    "cumprod": lambda z: z.cumprod(1),
    "var_mean": lambda z: torch.stack(torch.var_mean(z, 1)),
    "norm": lambda z: torch.linalg.vector_norm(z, 3, 1),
    "index_add": lambda z: z.index_add(0, torch.tensor([1, 1, 0]).to(z.device), z, alpha=2j),
    "pow": lambda z: z**z + z**-2 + 2**z,
    "polar": lambda z: torch.polar(z.abs(), z.angle() * 2),
    "conv1d": lambda z: torch.conv1d(z[None], z[None, :, :4]),
    "sigmoid": lambda z: z.sigmoid() * z.tanh() * z.sgn(),
    "log1p": lambda z: (z * 1e-9).log1p() * 1e9 + z.acos(),
}


@interpreted
@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(dev, name, dtype):
    def run(device):
        z = numbers(3, 11, dtype=dtype).to(device).requires_grad_()
        result = CALLS[name](z)
        return result, torch.autograd.grad(result, z, result.detach().sgn())

    tolerance = 400 * torch.finfo(dtype).eps
    assert_like_cpu(dev, run, atol=tolerance, rtol=tolerance)


@interpreted
def test_running_logarithms_stay_on_the_branches_of_a_loop(dev):
    z = torch.complex(noise(4, 300).double(), 20 * noise(4, 300, seed=1).double())
    assert_same(z.to(dev).logcumsumexp(1), z.logcumsumexp(1))


@interpreted
def test_running_logarithms_keep_their_digits_where_terms_cancel(dev):
    z = torch.tensor([0.1j, 0.1j + 3.14j, -9, -9 + 1j])
    assert_same(z.to(dev).logcumsumexp(0), z.cdouble().logcumsumexp(0).cfloat())


@interpreted
def test_any_power_of_the_number_one_is_one(dev):
    assert_like_cpu(dev, lambda device: 1 ** special_values(torch.complex64).to(device))


def test_an_update_wins_with_both_its_parts(dev):
    """Which is certain only if they are applied in order, so that the last wins."""
    count = 1 << 19
    index, values = torch.arange(count) % 1000, torch.arange(count).double() * (1 + 1j)
    table = torch.zeros(1001, dtype=values.dtype)
    got = table.to(dev).index_copy_(0, index.to(dev), values.to(dev))
    table[index[-1000:]] = values[-1000:]
    assert_same(got, table, rtol=0, atol=0)


@pytest.mark.parametrize("accumulate", [False, True])
def test_a_few_rows_are_updated_in_place(dev, module, accumulate):
    table, rows = numbers(4096, 6, dtype=torch.complex128), numbers(2, 6, dtype=torch.complex128)
    index = torch.tensor([7, 2])
    got, arguments = table.to(dev), ((index.to(dev),), rows.to(dev), accumulate)
    module.reset_peak_memory_stats()
    held = module.memory_allocated()
    got.index_put_(*arguments)
    assert module.max_memory_allocated() - held < got.nbytes / 8
    assert_same(got, table.index_put((index,), rows, accumulate))


REFUSED = {
    "sub.Scalar of bools": lambda x: torch.ops.aten.sub.Scalar(x > 0, 1),
    "sub.Scalar of a bool": lambda x: torch.ops.aten.sub.Scalar(x, True),
    "_foreach_sub of a bool": lambda x: torch._foreach_sub([x], True),
    "addmm's alpha": lambda x: torch.addmm(x, x, x, alpha=1e40),
    "addmm's complex beta": lambda x: torch.addmm(x, x, x, beta=1j),
    "histc's range": lambda x: torch.histc(x, 3, 0, 1e40),
    "an integer among floats": lambda x: x.index_put_((x.argmax(0),), torch.tensor(2)),
    "a float among complex": lambda x: x.cfloat().index_put_((x.argmax(0),), torch.tensor(2.5)),
}


@interpreted
@pytest.mark.parametrize("name", REFUSED)
def test_scalars_that_the_cpu_refuses_are_refused(dev, module, name):
    with module.fallback_policy("allow"):
        for device in ("cpu", dev):
            with pytest.raises(RuntimeError, match=r"Subtraction|overflow|dtypes match"):
                REFUSED[name](noise(3, 3).to(device))


@interpreted
def test_running_products_overflow_only_where_a_prefix_does(dev):
    z = torch.tensor([1e-200j, 1e200, 1e200j, 0, 1e200, 1e200, 1e200], dtype=torch.complex128)
    assert_same(z.to(dev).cumprod(0), z.cumprod(0))


@interpreted
def test_the_parts_of_a_draw_are_independent_and_share_its_variance(dev):
    torch.manual_seed(0)
    for draw, mean, variance in ((torch.randn, 0, 1 / 2), (torch.rand, 1 / 2, 1 / 12)):
        parts = torch.view_as_real(draw(20_000, dtype=torch.complex64, device=dev).cpu()).T
        assert_same(parts.mean(1), torch.full([2], float(mean)), atol=0.02, rtol=0)
        assert_same(parts.cov() / variance, torch.eye(2), atol=0.04, rtol=0)


@interpreted
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
def test_foreach_optimizers(dev, optimizer):
    def run(device):
        weights = [numbers(n, 3, seed=n).to(device).requires_grad_() for n in (2, 5)]
        stepper = optimizer(weights, lr=0.1, weight_decay=0.1, foreach=True)
        for _ in range(3):
            stepper.zero_grad()
            sum((each @ each.mH).abs().sum() for each in weights).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            stepper.step()
        return weights

    assert_like_cpu(dev, run)


@pytest.mark.on("ocl", "plain")
def test_a_list_is_one_launch(dev, module):
    items = [numbers(n, seed=n).to(dev) for n in (3, 50, 7)]
    before = module.program_stats()["launched"]
    torch._foreach_mul_(items, 2j)
    assert module.program_stats()["launched"] == before + 1
    assert_same(items[1], numbers(50, seed=50) * 2j)
    assert torch._foreach_abs(items)[0].dtype == torch.float32


def test_a_compiled_graph_fuses_across_complex_views(dev, module):
    def rotate(x, turns):
        z = torch.view_as_complex((x * 2).view(4, 3, 2)) * turns.conj()
        return torch.view_as_real(z).flatten(1) + 1

    compiled = torch.compile(rotate, backend="graft", fullgraph=True, dynamic=False)
    x, turns = noise(4, 6), numbers(4, 3)
    moved = x.to(dev), turns.to(dev)
    compiled(*moved)
    before = module.program_stats()["launched"]
    got = compiled(*moved)
    assert module.program_stats()["launched"] - before <= 2
    assert_same(got, rotate(x, turns))
