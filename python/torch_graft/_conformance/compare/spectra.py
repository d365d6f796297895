"""What PyTorch promises of eigendecompositions and SVDs.

The signs and phases of vectors, the bases of repeated values and of null spaces, and the order of
eig's values are open. So a result is replaced by its values, the matrix that it reconstructs and
its vectors' inner products. These are computed in double precision, and then compared like any
other result: they may be as far from the exact ones as the CPU's are.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_graft._conformance.compare import trees
from torch_graft._conformance.compare.placement import WIDEST

Facts = dict[str, Tensor]


def _exact(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().to(WIDEST.get(tensor.dtype, tensor.dtype))


def _eigh(_matrix: Tensor, values: Tensor, vectors: Tensor) -> Facts:
    return {
        "eigenvalues": values,
        "V diag(L) V^H": vectors * values.unsqueeze(-2) @ vectors.mH,
        "V^H V": vectors.mH @ vectors,
    }


def _svd(_matrix: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Facts:
    count = s.size(-1)
    return {
        "singular values": s,
        "U diag(S) V^H": u[..., :count] * s.unsqueeze(-2) @ vh[..., :count, :],
        "U^H U": u.mH @ u,
        "V^H V": vh @ vh.mH,
    }


def _svd_with_v(matrix: Tensor, u: Tensor, s: Tensor, v: Tensor) -> Facts:
    return _svd(matrix, u, s, v.mH)


def _random_svd(matrix: Tensor, u: Tensor, s: Tensor, v: Tensor) -> Facts:
    """It is compared by distribution, which around 0 would only be that of the rounding."""
    facts = _svd(matrix, u, s, v.mH)
    for label in ("U^H U", "V^H V"):
        facts[f"1 + |{label}|"] = 1 + facts.pop(label).abs()
    return facts


def _order_of(matrix: Tensor, values: Tensor) -> Tensor:
    """For each exact eigenvalue, the index of one of `values`. The nearest pairs are made first."""
    exact = torch.linalg.eigvals(matrix)
    distances = (exact.unsqueeze(-1) - values.unsqueeze(-2)).abs().nan_to_num(1e300, 1e300)
    order = torch.zeros(values.shape, dtype=torch.int64)
    count = values.size(-1)
    if order.numel():
        for left, row in zip(
            distances.reshape(-1, count, count), order.view(-1, count), strict=True
        ):
            for _ in range(count):
                wanted, taken = divmod(int(left.argmin()), count)
                row[wanted] = taken
                left[wanted] = left[:, taken] = torch.inf
    return order


def _eig(matrix: Tensor, values: Tensor, vectors: Tensor | None = None) -> Facts:
    facts = {"eigenvalues": values.gather(-1, _order_of(matrix, values))}
    if vectors is not None:
        residuals = matrix.to(vectors.dtype) @ vectors - vectors * values.unsqueeze(-2)
        facts["A V - V diag(L)"] = residuals
        facts["the vectors' norms"] = torch.linalg.vector_norm(vectors, dim=-2)
    return facts


# By the names of the op database. The dispatcher's have underscores in place of the dot.
_FACTS: dict[str, Callable[..., Facts]] = {
    "linalg.eigh": _eigh,
    "linalg.svd": _svd,
    "svd": _svd_with_v,
    **dict.fromkeys(["svd_lowrank", "pca_lowrank"], _random_svd),
    **dict.fromkeys(["linalg.eig", "linalg.eigvals"], _eig),
}


def _facts_of(name: str) -> Callable[..., Facts] | None:
    return _FACTS.get(name.lstrip("_").replace("linalg_", "linalg."))


def covers(name: str) -> bool:
    return bool(_facts_of(name))


def settle(name: str, result: Any, matrix: Tensor) -> Any:
    parts, find_facts = trees.tensors(result), _facts_of(name)
    # Vectors that were not asked for are empty or zeros, and then there is no choice.
    if not find_facts or not all(part.numel() for part in parts):
        return result
    if find_facts is _svd_with_v and not parts[0].detach().cpu().any():
        return result
    if any(part.dim() < matrix.dim() - 1 for part in parts):
        return result  # The comparison of shapes has the better message.
    dtype, device = parts[0].dtype, parts[0].device
    facts = find_facts(_exact(matrix), *map(_exact, parts))
    rounded = {
        label: fact.to(dtype.to_complex() if fact.is_complex() else dtype.to_real()).to(device)
        for label, fact in facts.items()
    }
    forms = [torch.zeros(part.shape, dtype=part.dtype).to(part.device) for part in parts]
    return {**rounded, "forms": forms}


def in_one_order(name: str, result: Any, matrix: Tensor) -> Any:
    """Puts eig's results in the same order on every side, in a way that has a gradient."""
    if _facts_of(name) is not _eig:
        return result
    values, *vectors = trees.tensors(result)
    order = _order_of(_exact(matrix), _exact(values))
    columns = [each.cpu().gather(-1, order.unsqueeze(-2).expand(each.shape)) for each in vectors]
    ordered = [each.to(values.device) for each in (values.cpu().gather(-1, order), *columns)]
    return tuple(ordered) if vectors else ordered[0]
