"""eigh, the SVD, eig and the matrix exponential, judged by residuals against the CPU's own.

`make test` takes a sample, since each dtype has kernels of its own. `make spectra` takes the rest.
"""

import functools

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise
from torch import linalg

sweep = functools.partial(pytest.param, marks=pytest.mark.sweep)
OTHER_DTYPES = [sweep(each) for each in (torch.float64, torch.complex64, torch.complex128)]
DTYPES = [torch.float32, *OTHER_DTYPES]


def exact(x):
    return x.cpu().to(torch.complex128 if x.is_complex() else torch.float64)


def hard_matrices(m, n, dtype):
    """Each with a name. The singular values are chosen, or the structure."""
    wide, k = exact(torch.empty(0, dtype=dtype)).dtype, min(m, n)
    u, v = (linalg.qr(noise(size, k, seed=size, dtype=wide)).Q for size in (m, n))
    dense, steps = noise(m, n, dtype=wide), torch.arange(k, dtype=torch.float64)
    eye, eps = torch.eye(m, n, dtype=wide), torch.finfo(dtype).eps
    extreme = 1e30 if eps > 1e-10 else 1e300
    found = {
        "dense": dense,
        "huge": dense * extreme,
        "tiny": dense / extreme,
        "zero": dense * 0,
        "ones": torch.ones_like(dense),
        "half rank": u * (steps < k / 2) @ v.mH,
        "repeated": u * (1 + steps % 2) @ v.mH,
        "clustered": u * (1 + 3 * eps * steps) @ v.mH,
        "ill-conditioned": u * eps ** (2 * steps / k) @ v.mH,
        "graded": dense * (eps ** (4 * torch.arange(m) / m))[:, None],
        "graded upwards": dense * eps ** (4 * torch.arange(n).flip(0) / n),
        "shift": eye.roll(1, 0),
        "nilpotent": eye.roll(1, 1).triu(),
        "triangle": dense.tril(),
        "zero diagonal": (dense * (1 - eye)).triu(-1).tril(1),
    }
    return list(found), torch.stack(list(found.values())).to(dtype)


def largest(x):
    return x.abs().flatten(1).amax(1)


def off_identity(gram):
    return largest(gram - torch.eye(gram.size(-1)))


def assert_errors_like_cpu(dev, names, a, op, find_errors, factor=4):
    """Each error may be some times the CPU's, or than the CPU's usual one where it was lucky."""
    got, want = op(a.to(dev)), op(a)
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape, ours.stride()) == (
            theirs.dtype,
            theirs.shape,
            theirs.stride(),
        )
    scale = largest(exact(a)).clamp_min(1e-305)
    ours, theirs = (find_errors(exact(a), scale, *map(exact, each)) for each in (got, want))
    for label in ours:
        usual = theirs[label].nanquantile(0.75).clamp_min(2 * torch.finfo(a.dtype).eps)
        ratios = ours[label] / torch.fmax(theirs[label], usual)
        assert ratios.max() <= factor, (label, dict(zip(names, ratios.tolist(), strict=True)))


def eigh_errors(a, scale, values, vectors):
    assert (values.diff() >= 0).all()
    unit, values = a / scale[:, None, None], values / scale[:, None]
    norm = largest(values).clamp_min(1)
    return {
        "values": largest(values - linalg.eigvalsh(unit)) / norm,
        "residual": largest(unit @ vectors - vectors * values[:, None]) / norm,
        "orthogonality": off_identity(vectors.mH @ vectors),
    }


def svd_errors(a, scale, u, values, vh):
    assert (values.diff() <= 0).all() and (values >= 0).all()
    unit, values, k = a / scale[:, None, None], values / scale[:, None], values.size(1)
    norm = largest(values).clamp_min(1)
    return {
        "values": largest(values - linalg.svdvals(unit)) / norm,
        "residual": largest(u[..., :k] * values[:, None] @ vh[:, :k] - unit) / norm,
        "U": off_identity(u.mH @ u),
        "V": off_identity(vh @ vh.mH),
    }


def eig_errors(a, scale, values, vectors):
    unit, values = a.to(values.dtype) / scale[:, None, None], values / scale[:, None]
    norm = linalg.matrix_norm(unit, 2).clamp_min(1)
    return {
        "trace": (values.sum(1) - unit.diagonal(0, 1, 2).sum(1)).abs() / norm / a.size(1),
        "residual": largest(unit @ vectors - vectors * values[:, None]) / norm,
        "norms": largest(linalg.vector_norm(vectors, dim=1) - 1),
    }


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("n", [17, *map(sweep, (1, 2, 3, 8, 70))])
def test_eigh(dev, n, dtype):
    names, a = hard_matrices(n, n, dtype)
    assert_errors_like_cpu(dev, names, a / 2 + a.mH / 2, linalg.eigh, eigh_errors)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("m", "n", "is_full"),
    [
        (19, 14, True),
        *(sweep(m, n, True) for m, n in ((1, 1), (1, 4), (2, 2), (3, 7), (70, 70), (90, 5))),
        *(sweep(m, n, False) for m, n in ((4, 1), (7, 3), (14, 19), (9, 300))),
    ],
)
def test_svd(dev, m, n, is_full, dtype):
    op = functools.partial(linalg.svd, full_matrices=is_full)
    assert_errors_like_cpu(dev, *hard_matrices(m, n, dtype), op, svd_errors)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("n", [1, 2, 3, 6, 17])
def test_eig(dev, n, dtype):
    assert_errors_like_cpu(dev, *hard_matrices(n, n, dtype), linalg.eig, eig_errors)


@pytest.mark.on("plain")
def test_eig_keeps_what_the_structure_makes_exact(dev):
    dense, steps, order = noise(8, 8), 2.0 ** torch.arange(0, 32, 4), noise(8).argsort()
    shuffled, unbalanced = dense.tril()[order][:, order], dense * steps[:, None] / steps
    a = torch.stack([dense, shuffled, unbalanced, torch.eye(8).roll(1, 0)])
    assert_errors_like_cpu(dev, range(4), a, linalg.eig, eig_errors)
    values, vectors = (each.cpu() for each in linalg.eig(a.to(dev)))
    is_real, is_first = values[0].imag == 0, values[0].imag > 0
    assert is_real.any() and not vectors[0][:, is_real].imag.any()
    for each in (values[0], vectors[0]):
        assert torch.equal(each[..., is_first].conj(), each[..., is_first.roll(1)])
    assert torch.equal(values[1].real.sort().values, dense.diag().sort().values)
    assert_same(values[2].abs().sort().values, linalg.eigvals(dense).abs().sort().values)
    with pytest.raises(RuntimeError, match="should not contain infs or NaNs"):
        linalg.eig((a / 0).to(dev))


@pytest.mark.on("plain")
def test_what_is_not_finite_raises_as_on_the_cpu(dev):
    a = noise(15, 17, 17)
    a[2, 0, 5] = torch.nan
    assert_same(linalg.eigh(a.to(dev))[0], linalg.eigh(a)[0], atol=2e-5, rtol=0)  # It is not read.
    with pytest.raises(linalg.LinAlgError, match=r"eigh: \(Batch element 2\).*failed to converge"):
        linalg.eigh(a.mT.contiguous().to(dev))
    with pytest.raises(linalg.LinAlgError, match=r"svd: \(Batch element 2\).*non-finite values"):
        linalg.svd(a.to(dev))
    a[2, 0, 5] = torch.inf
    for result in linalg.svd(a.to(dev)):
        assert result.cpu().isnan().flatten(1).all(1).tolist() == [i == 2 for i in range(15)]


@pytest.mark.on("plain")
@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (3, 0), (2, 0, 3)])
def test_empty_matrices(dev, shape):
    ops = [linalg.svd, linalg.svdvals, functools.partial(linalg.svd, full_matrices=False)]
    ops += [linalg.eigh, linalg.eig, linalg.matrix_exp] * (shape[-1] == shape[-2])
    assert_like_cpu(dev, lambda device: [op(torch.empty(shape, device=device)) for op in ops])


@pytest.mark.sweep
def test_a_diagonal_is_exact_and_either_triangle_may_be_given(dev):
    diagonal = torch.tensor([3e20, -1e-8, 0, 7, 7])
    assert torch.equal(linalg.eigvalsh(diagonal.diag().to(dev)).cpu(), diagonal.sort().values)
    assert_same(
        linalg.svdvals(diagonal.diag().to(dev)), linalg.svdvals(diagonal.diag()), atol=0, rtol=2e-7
    )
    a = noise(2, 3, 5, 5, dtype=torch.complex64)
    assert_like_cpu(dev, lambda device: [linalg.eigvalsh(a.to(device), each) for each in "UL"])


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_gradients(dev, dtype):
    def compute(device):
        a = noise(2, 4, 4, dtype=dtype).to(device).requires_grad_()
        results = *linalg.eigh(a + a.mH), *linalg.svd(a), linalg.matrix_exp(a), linalg.pinv(a)
        values, vectors = linalg.eig(a)
        results += (vectors.abs() * values.abs()[:, None],)
        return [torch.autograd.grad(x.abs().pow(3).sum(), a, retain_graph=True) for x in results]

    assert_like_cpu(dev, compute)


@pytest.mark.sweep
@pytest.mark.parametrize("driver", [None, "gels", "gelsy", "gelsd", "gelss"])
@pytest.mark.parametrize(("m", "n"), [(7, 4), (4, 7)])
def test_least_squares(dev, driver, m, n):
    a, b = noise(2, m, n, dtype=torch.float64), noise(2, m, 3, seed=1, dtype=torch.float64)
    deficient = a * (torch.arange(n) < 3)
    for x, y in [(a, b), (a, b[..., 0]), (a[:1], b)] + [(deficient, b)] * (driver != "gels"):
        got, want = (linalg.lstsq(x.to(each), y.to(each), driver=driver) for each in (dev, "cpu"))
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs, check_stride=True)
    if driver == "gels" and m > n:
        with pytest.raises(linalg.LinAlgError, match=r"does not have full rank \(error code: 4\)"):
            linalg.lstsq(deficient.to(dev), b.to(dev), driver=driver)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_matrix_exp(dev, dtype):
    a = noise(9, 9, dtype=dtype)
    scales = [0, 1e-9, 0.05, 0.2, 1, 8]
    a = torch.stack([*(a * each for each in scales), 50 * (a - a.mH), -a @ a.mH, a.triu(1) * 30])
    want = linalg.matrix_exp(exact(a) / 2).matrix_power(2)

    def errors(_a, _scale, found):
        return {"error": largest(found - want) / largest(want)}

    assert_errors_like_cpu(dev, range(len(a)), a, lambda x: [linalg.matrix_exp(x)], errors)
    a[1, 2, 3] = torch.inf
    assert linalg.matrix_exp(a.to(dev)).cpu().isnan().flatten(1).any(1).nonzero().tolist() == [[1]]


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_matrix_exp_in_16_bits_is_rounded_once(dev, dtype):
    """The CPU's results in these dtypes are junk, so `graft check` can say little about them."""
    a = noise(2, 5, 5).to(dtype)
    assert_same(linalg.matrix_exp(a.to(dev)), linalg.matrix_exp(a.double()).to(dtype))
