"""eigh, eig, the SVD and what is built on them, for a device with programs.

PyTorch's kernels for these compute an `info` and raise what it says. A formula cannot raise, so
each is an op of Graft's own that returns its info, and a decomposition that checks it. That waits
for the stream, as on CUDA. A call with arguments that PyTorch refuses returns NotImplemented, and
gets PyTorch's own error further on.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_graft import _ops, _torch
from torch_graft._decompositions import _computes_in, _decomposes, _repeats_elements, _resized

DTYPES = torch.float32, torch.float64, torch.complex64, torch.complex128
LSTSQ_DRIVERS = "gels", "gelsy", "gelsd", "gelss"

# Of the formulas in spectral.formula and eig.formula. The second result is the info.
SCHEMAS = [
    "_eigh(Tensor matrix, bool has_vectors) -> (Tensor, Tensor, Tensor)",
    "_eig(Tensor matrix, bool has_vectors) -> (Tensor, Tensor, Tensor)",
    "_svd(Tensor matrix, bool has_vectors, bool full_matrices) -> (Tensor, Tensor, Tensor, Tensor)",
]


def _are_matrices(a: Tensor, is_square: bool = False) -> bool:
    has_shape = a.dim() >= 2 and not (is_square and a.size(-2) != a.size(-1))
    return has_shape and a.dtype in DTYPES and _computes_in(a.device, a.dtype, a.dtype.to_real())


def _stacked(a: Tensor) -> Tensor:
    return a.reshape(-1, *a.shape[-2:])


def _unstacked(result: Tensor, a: Tensor) -> Tensor:
    return result.view(a.shape[:-2] + result.shape[1:])


def _vectors(transposed: Tensor, a: Tensor) -> Tensor:
    """Those that were not asked for have one dimension, and stay so."""
    return _unstacked(transposed, a).mT if transposed.dim() > 1 else transposed


def _identities(a: Tensor, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    """The vectors of an empty matrix."""
    identities = a.new_zeros((*a.shape[:-2], columns, rows), dtype=dtype).mT
    identities.diagonal(0, -2, -1).fill_(1)
    return identities


def _raise_if_failed(info: Tensor, name: str, a: Tensor) -> None:
    torch.ops.aten._linalg_check_errors.default(_unstacked(info, a), name, is_matrix=a.dim() == 2)


# ---------------------------------------------------------------------------- Factorisations


def _eigh(a: Tensor, triangle: str = "L", has_vectors: bool = True) -> Any:
    if not _are_matrices(a, is_square=True) or triangle.upper() not in ("L", "U"):
        return NotImplemented
    if not a.numel():
        vectors = a.new_empty(a.shape).mT if has_vectors else a.new_empty(0)
        return a.new_empty(a.shape[:-1], dtype=a.dtype.to_real()), vectors
    lower = a if triangle.upper() == "L" else a.mH.resolve_conj()
    values, info, vectors = torch.ops.graft._eigh.default(_stacked(lower), has_vectors)
    _raise_if_failed(info, "linalg.eigh", a)
    return _unstacked(values, a), _vectors(vectors, a)


def _eig(a: Tensor, has_vectors: bool = True) -> Any:
    if not _are_matrices(a, is_square=True) or not _computes_in(a.device, a.dtype.to_complex()):
        return NotImplemented
    if not a.numel():
        dtype = a.dtype.to_complex()
        values, vectors = a.new_empty(a.shape[:-1], dtype=dtype), a.new_empty(a.shape, dtype=dtype)
        return (values, vectors.mT) if has_vectors else values
    values, info, vectors = torch.ops.graft._eig.default(_stacked(a), has_vectors)
    if (info := info.cpu()).min() < 0:
        raise RuntimeError("torch.linalg.eig: input tensor should not contain infs or NaNs.")
    _raise_if_failed(info, "torch.linalg.eig" if has_vectors else "torch.linalg.eigvals", a)
    return (_unstacked(values, a), _vectors(vectors, a)) if has_vectors else _unstacked(values, a)


def _svd(a: Tensor, is_full: bool = False, has_vectors: bool = True, driver: Any = None) -> Any:
    if not _are_matrices(a) or driver is not None:
        return NotImplemented
    if not a.numel():
        (m, n), k = a.shape[-2:], min(a.shape[-2:])
        sizes = ((m, m), (n, n)) if is_full else ((m, k), (k, n))
        u, vh = (
            _identities(a, *each, a.dtype) if has_vectors else a.new_empty(0) for each in sizes
        )
        return u, a.new_empty((*a.shape[:-2], k), dtype=a.dtype.to_real()), vh
    values, info, u, vh = torch.ops.graft._svd.default(_stacked(a), has_vectors, is_full)
    _raise_if_failed(info, "linalg.svd", a)
    return _vectors(u, a), _unstacked(values, a), _vectors(vh, a)


def _hermitian(vectors: Tensor, values: Tensor) -> Tensor:
    half = vectors * (values / 2).unsqueeze(-2) @ vectors.mH
    return (half + half.mH).contiguous()


def _square_root(a: Tensor) -> Any:
    if not _are_matrices(a, is_square=True):
        return NotImplemented
    values, vectors = torch.linalg.eigh(a)
    return _hermitian(vectors, values.clamp_min(0).sqrt())


def _polar(a: Tensor) -> Any:
    if not _are_matrices(a) or a.size(-2) < a.size(-1):
        return NotImplemented
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    return u @ vh, _hermitian(vh.mH, values)


# ---------------------------------------------------------------------------- Least squares


def _solve_by_svd(a: Tensor, b: Tensor, rcond: float) -> tuple[Tensor, Tensor, Tensor]:
    """The solution of least norm, the rank and the singular values."""
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    counts = values > rcond * values[..., :1]
    weights = (u.mH @ b) / values.unsqueeze(-1)
    return vh.mH @ weights.where(counts.unsqueeze(-1), 0), counts.sum(-1), values


def _solve_by_qr(a: Tensor, b: Tensor) -> Tensor:
    """As LAPACK's gels, this refuses a 0 on the diagonal of R, unless the whole matrix is 0."""
    is_tall = a.size(-2) >= a.size(-1)
    q, r = torch.linalg.qr(a if is_tall else a.mH)
    is_used = a.flatten(-2).ne(0).any(-1)
    if b.numel() and r.numel():
        has_zero, first = r.diagonal(0, -2, -1).eq(0).max(-1)
        info = (first + 1).where(has_zero & is_used, 0).int()
        _raise_if_failed(info.reshape(-1), "torch.linalg.lstsq", a)
    solution: Tensor
    if is_tall:
        solution = torch.linalg.solve_triangular(r, q.mH @ b, upper=True)
    else:
        solution = q @ torch.linalg.solve_triangular(r.mH, b, upper=False)
    return solution.where(is_used[..., None, None], 0)


def _lstsq(a: Tensor, b: Tensor, rcond: float | None = None, driver: str | None = None) -> Any:
    """The default driver is the CPU's. All but gels find the rank from the singular values."""
    driver = "gelsy" if driver is None else driver.lower()
    if not _are_matrices(a) or b.dtype != a.dtype or a.dim() - b.dim() not in (0, 1):
        return NotImplemented
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    b, (m, n) = b.unsqueeze(-1) if is_vector else b, a.shape[-2:]
    if driver not in LSTSQ_DRIVERS or b.size(-2) != m:
        return NotImplemented

    epsilon, real = torch.finfo(a.dtype).eps, a.dtype.to_real()
    rank, values = a.new_empty(0, dtype=torch.int64), a.new_empty(0, dtype=real)
    if driver == "gels":
        found = _solve_by_qr(a, b)
    else:
        rcond = epsilon * max(m, n) if rcond is None else rcond
        is_refused = not 0 < rcond < 1 if driver == "gelsd" else rcond < 0
        found, rank, all_values = _solve_by_svd(a, b, epsilon / 2 if is_refused else rcond)
        values = values if driver == "gelsy" else all_values

    residuals = a.new_empty(0, dtype=real)
    if m > n and driver != "gelsy" and (driver == "gels" or rank.eq(n).all()):
        residuals = (b - a @ found).abs().square().sum(-2)
    # LAPACK leaves the solution in the top rows of a column-major copy of b.
    solution = a.new_empty((*found.shape[:-2], found.size(-1), max(m, n))).mT[..., :n, :]
    solution.copy_(found)
    return solution.squeeze(-1) if is_vector else solution, residuals, rank, values


# ---------------------------------------------------------------------------- Registering

# Each function, its op, and the out= form of that.
_FORMS: list[tuple[Callable[..., Any], str, str | None]] = [
    (_eigh, "_linalg_eigh", "_linalg_eigh.eigenvalues"),
    (_eig, "linalg_eig", "linalg_eig.out"),
    (functools.partial(_eig, has_vectors=False), "_linalg_eigvals", "linalg_eigvals.out"),
    (_svd, "_linalg_svd", "_linalg_svd.U"),
    (_square_root, "linalg_matrix_sqrth", None),
    (_polar, "linalg_polar", "linalg_polar.out"),
    (_lstsq, "linalg_lstsq", "linalg_lstsq.out"),
]


def _into_outs(function: Callable[..., Any], names: list[str], *args: Any, **keywords: Any) -> Any:
    """An out= form. The CPU's kernel knows which other dtypes it may write."""
    outs = [keywords.pop(name) for name in names]
    if any(map(_repeats_elements, outs)):
        return NotImplemented
    if (results := function(*args, **keywords)) is NotImplemented:
        return results
    pairs = list(zip(outs, [results] if isinstance(results, Tensor) else results, strict=True))
    if any(out.dtype != result.dtype for out, result in pairs):
        return NotImplemented
    for out, result in pairs:
        _resized(out, result).copy_(result)
    return tuple(outs) if len(outs) > 1 else outs[0]


@functools.cache
def define() -> Any:
    """Comes before the bridge, which looks up the op of each formula. The cache keeps the ops."""
    library = _torch.dispatch_library("FRAGMENT", "graft", "", __file__, 0)
    for schema in SCHEMAS:
        library.define(schema, "")
    for function, name, out_name in _FORMS:
        if not _torch.schemas_for(f"aten::{name}"):  # An older PyTorch.
            continue
        _decomposes(name, needs_programs=True)(function)
        if out_name:
            arguments = _torch.schema_of(_ops.find(f"aten::{out_name}")).arguments
            outs = [argument.name for argument in arguments if argument.is_out]
            _decomposes(out_name, needs_programs=True)(
                functools.partial(_into_outs, function, outs)
            )
    return library
