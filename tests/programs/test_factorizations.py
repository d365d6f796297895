"""Triangular solve, Cholesky, LU, QR and LDL, and what is built on them, against the CPU."""

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise
from torch import linalg
from torch.utils._pytree import tree_leaves, tree_map_only

F32, F64, C64, C128 = torch.float32, torch.float64, torch.complex64, torch.complex128


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def positive(*shape, dtype=F32):
    x = noise(*shape, dtype=dtype)
    return x @ x.mH / shape[-1] + torch.eye(shape[-1])


def dominant(*shape, dtype=F32):
    """Its pivots are far from ties, but not on the diagonal."""
    rows, columns = shape[-2:]
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(0))
    x = noise(*shape, dtype=dtype) / max(shape) ** 0.5 + 4 * torch.eye(rows, columns)
    return x[..., order, :]


def check(dev, op, *args, **options):
    """Values, dtypes and strides."""
    wanted = tree_leaves(op(*args, **options))
    found = tree_leaves(op(*tree_map_only(torch.Tensor, lambda x: x.to(dev), args), **options))
    for got, want in zip(found, wanted, strict=True):
        assert got.stride() == want.stride() or not want.numel()
        is_exact = not (want.is_floating_point() or want.is_complex())
        margin = 0 if is_exact else 300 * torch.finfo(want.dtype).eps
        largest = want.nan_to_num(0, 0, 0).abs().max().item() if want.numel() else 0
        assert_same(got, want, rtol=0, atol=margin * max(largest, 1))


# One kernel takes the small ones, and the others are blocked, with a last block of one column.
SIZES = [(F32, (3, 21)), sweep(F32, (1, 257)), sweep(F64, (2, 150))]
SIZES += [sweep(C64, (2, 21)), sweep(C128, (1, 131)), sweep(F32, (0, 3)), sweep(F32, (2, 0))]


@pytest.mark.parametrize(("dtype", "sizes"), SIZES, ids=str)
def test_factorizations(dev, dtype, sizes):
    batch, n = sizes
    check(dev, linalg.cholesky_ex, positive(batch, n, n, dtype=dtype))
    check(dev, linalg.lu_factor_ex, dominant(batch, n, n, dtype=dtype))
    check(dev, torch.geqrf, noise(batch, 2 * n, n, dtype=dtype))


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
@pytest.mark.parametrize("shape", [(2, 5, 9), (9, 5), (1, 1), (20, 140), (140, 300), (300, 140)])
def test_rectangles(dev, dtype, shape):
    a = dominant(*shape, dtype=dtype)
    if shape[-2] <= shape[-1]:  # A taller one has a column with no large element.
        check(dev, linalg.lu, a)
    p, lower, upper = (x.cpu() for x in linalg.lu(a.to(dev)))
    assert_same(p @ lower @ upper, a, rtol=0, atol=1e-4)
    a = a + 4 * torch.eye(*shape[-2:])  # Keeps the reflectors' signs far from a tie.
    for mode in ("reduced", "complete", "r"):
        check(dev, linalg.qr, a, mode)
    packed, tau = torch.geqrf(a)
    c = noise(*shape[:-1], 3, dtype=dtype)
    for transpose in (False, True):
        check(dev, torch.ormqr, packed, tau, c, True, transpose)
        check(dev, torch.ormqr, packed, tau, c.mT, False, transpose)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [F32, C128], ids=str)
@pytest.mark.parametrize(("n", "sides"), [(6, 1), (6, 37), (140, 5)])
def test_solvers(dev, dtype, n, sides):
    a, b = dominant(2, 1, n, n, dtype=dtype), noise(3, n, sides, dtype=dtype)
    spd = positive(n, n, dtype=dtype)
    junk = torch.full((n, n), torch.nan).triu(1)
    for upper in (False, True):
        stored = (spd.tril() + junk).mH.resolve_conj() if upper else spd.tril() + junk
        for unit in (False, True):
            check(dev, linalg.solve_triangular, stored, b, upper=upper, unitriangular=unit)
        check(dev, linalg.solve_triangular, stored, b.mT, upper=upper, left=False)
        check(dev, linalg.cholesky_ex, stored, upper=upper)
        check(dev, torch.cholesky_solve, b, stored, upper)
        check(dev, torch.cholesky_inverse, stored, upper)
    check(dev, linalg.solve_ex, a, b)
    check(dev, linalg.solve_ex, a, b.mT, left=False)
    check(dev, linalg.inv_ex, a)
    check(dev, linalg.slogdet, a)
    for adjoint in (False, True):
        check(dev, linalg.lu_solve, *linalg.lu_factor(a), b, adjoint=adjoint)
        check(dev, linalg.lu_solve, *linalg.lu_factor(a), b.mT, adjoint=adjoint, left=False)


@pytest.mark.parametrize(
    ("dtype", "hermitian", "n"),
    [sweep(F32, False, 9), sweep(F64, True, 70), sweep(C128, False, 12), sweep(C128, True, 12)],
    ids=str,
)
def test_ldl(dev, dtype, hermitian, n):
    a = noise(3, n, n, dtype=dtype)
    factors, pivots = linalg.ldl_factor(a, hermitian=hermitian)
    assert (pivots < 0).any() and (pivots > torch.arange(1, n + 1)).any()
    check(dev, linalg.ldl_factor_ex, a, hermitian=hermitian)
    check(dev, linalg.ldl_solve, factors, pivots, a[..., :2], hermitian=hermitian)
    check(dev, linalg.ldl_factor_ex, torch.zeros(3, 3, dtype=dtype), hermitian=hermitian)


@pytest.mark.sweep
def test_a_result_may_replace_its_operand(dev):
    def in_place(device):
        a = positive(140, 140).to(device).mT
        b = noise(5, 140).to(device).mT
        linalg.cholesky_ex(a, out=(a, torch.empty((), dtype=torch.int32, device=device)))
        return linalg.solve_triangular(a, b, upper=False, out=b), a

    assert_like_cpu(dev, in_place, rtol=1e-4, atol=1e-5)


# ---------------------------------------------------------------------------- Hard inputs


def hard_matrices(n):
    """Of a condition up to 1e12, of low rank, graded, and near either end of the range."""
    left, _, right = linalg.svd(noise(n, n, dtype=F64))
    spectra = [torch.logspace(0, -digits, n, dtype=F64) for digits in (3, 6, 12)]
    spectra.append((torch.arange(n) < 3).double())
    matrices = [left * spectrum @ right for spectrum in spectra]
    matrices += [torch.ones(n, n), noise(n, n) * torch.logspace(10, -10, n)[:, None]]
    matrices += [noise(n, n) * 1e-30, noise(n, n) * 1e30]
    return torch.stack([each.float() for each in matrices])


def assert_as_accurate(dev, residuals):
    """No residual is more than 4 times the CPU's, unless it is under 4 roundings."""
    for got, want in zip(residuals(dev), residuals("cpu"), strict=True):
        assert (got <= 4 * want.clamp(min=torch.finfo(F32).eps)).all(), (got, want)


def exactly(*tensors):
    return [each.cpu().double() for each in tensors]


def distance(x, y):
    return linalg.matrix_norm(x - y) / linalg.matrix_norm(y.double())


@pytest.mark.parametrize("n", [21, sweep(200)])
def test_hard_matrices_leave_residuals_like_the_cpus(dev, n):
    a = hard_matrices(n)

    def residuals(device):
        factors, pivots, _ = linalg.lu_factor_ex(a.to(device))
        p, lower, upper = torch.lu_unpack(*exactly(factors), pivots.cpu())
        packed, tau = exactly(*torch.geqrf(a.to(device)))
        q = linalg.householder_product(packed, tau)
        return [
            distance(p @ lower @ upper, a),
            distance(q @ packed.triu(), a),
            distance(q.mT @ q, torch.eye(n)),
        ]

    assert_as_accurate(dev, residuals)


@pytest.mark.sweep
@pytest.mark.parametrize("n", [21, 200])
def test_ill_conditioned_systems_leave_residuals_like_the_cpus(dev, n):
    a, b = hard_matrices(n)[:3], noise(3, n, 8)
    spd = a @ a.mT + 1e-6 * torch.eye(n)

    def backward_error(matrix, x):
        norm = linalg.matrix_norm
        return norm(matrix.double() @ x - b) / (norm(matrix) * norm(x))

    def residuals(device):
        lower = linalg.cholesky(spd.to(device))
        indefinite = linalg.ldl_factor((a + a.mT).to(device))
        x, y, z, lower, q, r = exactly(
            linalg.solve(a.to(device), b.to(device)),
            torch.cholesky_solve(b.to(device), lower),
            linalg.ldl_solve(*indefinite, b.to(device)),
            lower,
            *linalg.qr(hard_matrices(n).to(device)),
        )
        errors = [backward_error(a, x), backward_error(spd, y), backward_error(a + a.mT, z)]
        errors += [distance(lower @ lower.mT, spd), distance(q @ r, hard_matrices(n))]
        return [*errors, distance(q.mT @ q, torch.eye(n))]

    assert_as_accurate(dev, residuals)


@pytest.mark.parametrize("rows", [50_000, sweep(500)])
def test_rounding_errors_do_not_add_up_in_a_constant_column(dev, rows):
    """As a regression has for its intercept."""
    a = torch.ones(2, rows, 5)
    q, r = exactly(*linalg.qr(a.to(dev)))
    assert (distance(q @ r, a) < 20 * torch.finfo(F32).eps).all()
    assert (distance(q.mT @ q, torch.eye(5)) < 20 * torch.finfo(F32).eps).all()


@pytest.mark.parametrize("n", [21, sweep(200)])
def test_info_names_the_first_step_that_fails(dev, n):
    a = positive(3, n, n)
    a[0, n - 2, n - 2] = a[0, n - 1, n - 1] = -1
    a[2, 4, 3] = torch.nan
    assert linalg.cholesky_ex(a.to(dev)).info.tolist() == [n - 1, 0, 5]
    a = dominant(3, n, n)
    a[0, :, n - 3 :] = a[2, :, 1] = 0
    assert linalg.lu_factor_ex(a.to(dev)).info.tolist() == [n - 2, 0, 2]


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
@pytest.mark.parametrize(
    "call",
    [
        linalg.cholesky,
        linalg.inv,
        linalg.lu_factor,
        lambda a: linalg.solve(a, a),
        lambda a: linalg.cholesky_ex(a, check_errors=True),
        lambda a: linalg.inv_ex(a, check_errors=True),
        lambda a: linalg.lu_factor_ex(a, check_errors=True),
        lambda a: linalg.ldl_factor_ex(a, check_errors=True),
        lambda a: linalg.solve_ex(a, a, check_errors=True),
        lambda a: linalg.inv_ex(a, check_errors=True, out=(a.clone(), a[..., 0, 0].int())),
        lambda a: linalg.cholesky(a[..., :2]),
        lambda a: linalg.det(a.int()),
    ],
)
def test_errors_are_the_cpus(dev, call, shape):
    messages = []
    for device in (dev, "cpu"):
        with pytest.raises(RuntimeError) as caught:
            call(torch.ones(shape, device=device))
        messages.append((caught.type, str(caught.value)))
    assert messages[0] == messages[1]


@pytest.mark.sweep
def test_a_pivot_out_of_range_raises(dev):
    factors, pivots = linalg.lu_factor(dominant(4, 4).to(dev))
    with pytest.raises(RuntimeError, match="a pivot is out of range"):
        linalg.lu_solve(factors, pivots + 4, factors).cpu()


# ---------------------------------------------------------------------------- Whole uses


def test_small_matrices_take_one_launch_and_new_sizes_compile_nothing(dev, module, request):
    def factor(batch, n):
        a = positive(batch, n, n).to(dev)
        before = module.program_stats()
        linalg.cholesky_ex(a), linalg.lu_factor_ex(a), torch.geqrf(a)
        return {name: count - before[name] for name, count in module.program_stats().items()}

    factor(3, 21)
    if request.config.getoption("device") not in ("pjrt", "interpreting"):
        assert factor(500, 7) == {"compiled": 0, "loaded": 0, "launched": 3}
    else:  # A loop is compiled once, and not unrolled.
        counts = factor(2, 30)
        assert counts["compiled"] + counts["loaded"] <= 9


def test_a_gaussian_process_fit(dev):
    """140 points take the blocked Cholesky and solves, forward and backward."""
    x = torch.linspace(0, 6, 140)[:, None]
    y = x.sin() + 0.1 * noise(140, 1)
    squares, identity = (x - x.T) ** 2, torch.eye(140)

    def fit(device):
        data = [each.to(device) for each in (squares, identity, y)]
        logs = torch.tensor([0.0, 0.0, -1.0], device=device, requires_grad=True)
        losses = []
        for _ in range(3):
            scale, rate, variance = logs.exp()
            covariance = scale * (data[0] * -rate).exp()
            factor = linalg.cholesky(covariance + variance * data[1])
            weights = torch.cholesky_solve(data[2], factor)
            losses.append((data[2] * weights).sum() / 2 + factor.diagonal().log().sum())
            logs = logs - 0.01 * torch.autograd.grad(losses[-1], logs)[0]
        return losses, logs, covariance @ weights

    assert fit("cpu")[0][-1] < fit("cpu")[0][0] - 10
    assert_like_cpu(dev, fit, rtol=1e-4, atol=1e-4)
