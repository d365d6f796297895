"""Matrix products with a sparse factor or a sparse result."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_graft._sparse import primitives
from torch_graft._sparse.arithmetic import add_to_dense
from torch_graft._sparse.entries import (
    Entries,
    assign,
    by_entry,
    coalesced,
    compressed_like,
    entries_of,
    from_members,
    is_sparse,
    joined,
    matches,
    members_of,
    number_like,
    scaled,
    sums_by,
    with_values,
)
from torch_graft._sparse.table import computes

UNBLOCKED = (torch.sparse_csr, torch.sparse_csc)


def _can_multiply(left: Tensor, right: Tensor, *others: Tensor, rank: int = 2) -> bool:
    return (
        left.dim() == right.dim() == rank
        and (*left.shape[:-2], left.size(-1)) == right.shape[:-1]
        and all(x.dtype == left.dtype != torch.bool for x in (right, *others))
        and not any(is_sparse(x) and x.dense_dim() for x in (left, right, *others))
    )


def _broadcasts(tensor: Tensor, shape: Sequence[int]) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    return tensor.dim() <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def _rows_and_columns(entries: Entries) -> list[Tensor]:
    """Those of a batch count on through its matrices."""
    *batch, rows, columns = entries.indices
    if not batch:
        return [rows, columns]
    *sizes, height, width = entries.shape
    return [
        primitives.flatten(torch.stack([*batch, index]), [*sizes, size])
        for index, size in ((rows, height), (columns, width))
    ]


def _sparse_product(left: Tensor, right: Tensor) -> Entries:
    """It forms every product of two entries, and then adds those of each element."""
    first, second = entries_of(left), entries_of(right)
    inner = [
        primitives.flatten(index.unsqueeze(0), [left.size(1)])
        for index in (second.indices[0], first.indices[1])
    ]
    of_second, of_first = matches(*inner)
    indices = torch.stack([first.indices[0][of_first], second.indices[1][of_second]])
    values = primitives.widened(first.values)[of_first] * second.values[of_second]
    product = coalesced(Entries(indices, values, [left.size(0), right.size(1)]))
    return product._replace(values=product.values.to(left.dtype))


@computes("_sparse_sparse_matmul")
def _multiply_sparse(left: Tensor, right: Tensor) -> Any:
    if not (left.is_sparse and right.is_sparse and _can_multiply(left, right)):
        return NotImplemented
    return _sparse_product(left, right).as_coo()


def _add_sparse_product(term: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any) -> Any:
    if left.layout not in UNBLOCKED or right.layout not in UNBLOCKED:
        return NotImplemented
    shape = (left.size(0), right.size(1))
    if is_sparse(term) and (term.layout not in UNBLOCKED or term.shape != shape):
        return NotImplemented
    product = _sparse_product(left, right)
    if not is_sparse(term):
        start = term.new_zeros(shape)
        return add_to_dense(start.add_(term, alpha=beta) if beta else start, product, alpha)
    product = product._replace(values=scaled(product.values, alpha))
    if beta:
        given = entries_of(term)
        product = coalesced(joined(given._replace(values=scaled(given.values, beta)), product))
    return compressed_like(left if left.layout == term.layout else term, product)


@computes("addmm")
def _addmm(term: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if not _can_multiply(left, right, term):
        return NotImplemented
    shape = (left.size(0), right.size(1))
    has_complex = isinstance(beta, complex) or isinstance(alpha, complex)
    if not _broadcasts(term, shape) or (has_complex and not term.is_complex()):
        return NotImplemented
    beta, alpha = number_like(term, beta), number_like(term, alpha)
    if is_sparse(left) and is_sparse(right):
        return _add_sparse_product(term, left, right, beta, alpha)
    if is_sparse(term) or not (is_sparse(left) or is_sparse(right)):
        return NotImplemented
    term = term.expand(shape)
    entries = entries_of(left if is_sparse(left) else right)
    at = _rows_and_columns(entries)
    if is_sparse(left):
        return primitives.addmm(term, at, entries.values, right, beta, alpha)
    return primitives.addmm(term.T, at[::-1], entries.values, left.T, beta, alpha).T.contiguous()


@computes("addmm.out")
def _addmm_into(term: Tensor, left: Tensor, right: Tensor, *, out: Tensor, **factors: Any) -> Any:
    if (out.layout, out.dtype) != (term.layout, term.dtype):
        return NotImplemented
    result = _addmm(term, left, right, **factors)
    return result if result is NotImplemented else assign(out, result)


@computes("addmm_")
def _addmm_in_place(term: Tensor, left: Tensor, right: Tensor, **factors: Any) -> Any:
    if term.shape != (*left.shape[:1], *right.shape[1:]):
        return NotImplemented
    return _addmm_into(term, left, right, out=term, **factors)


@computes("addmv.out")
def _addmv(term: Tensor, matrix: Tensor, vector: Tensor, *, out: Tensor, **factors: Any) -> Any:
    if any(map(is_sparse, (term, vector, out))) or vector.dim() != 1 or out.dtype != term.dtype:
        return NotImplemented
    column = _addmm(term.unsqueeze(-1), matrix, vector.unsqueeze(1), **factors)
    return column if column is NotImplemented else assign(out, column.squeeze(1))


@computes("bmm")
def _bmm(left: Tensor, right: Tensor) -> Any:
    if is_sparse(right) or not _can_multiply(left, right, rank=3):
        return NotImplemented
    shape = (*left.shape[:2], right.size(2))
    entries, term = entries_of(left), right.new_zeros(()).expand(shape[0] * shape[1], shape[2])
    at = _rows_and_columns(entries)
    return primitives.addmm(term, at, entries.values, right.flatten(0, 1), 0, 1).view(shape)


@computes("bmm.out")
def _bmm_into(left: Tensor, right: Tensor, *, out: Tensor) -> Any:
    result = NotImplemented if is_sparse(out) or out.dtype != left.dtype else _bmm(left, right)
    return result if result is NotImplemented else assign(out, result)


@computes("sparse_sampled_addmm")
def _sampled(pattern: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if pattern.layout != torch.sparse_csr or is_sparse(left) or is_sparse(right):
        return NotImplemented
    if not _can_multiply(left, right, pattern, rank=max(left.dim(), 2)):
        return NotImplemented
    shape = (*left.shape[:-1], right.size(-1))
    if pattern.shape not in (shape, shape[-2:]):
        return NotImplemented
    members = (x.expand(*shape[:-2], x.size(-1)) for x in members_of(pattern))
    pattern = from_members(pattern.layout, shape, *members)
    entries = entries_of(pattern)
    rows, columns = (x.reshape(math.prod(x.shape[:-1]), x.size(-1)) for x in (left, right.mT))
    products = primitives.sampled_products(rows, columns, _rows_and_columns(entries))
    values = scaled(products, alpha)
    return with_values(pattern, values + scaled(entries.values, beta) if beta else values)


@computes("sparse_sampled_addmm.out")
def _sampled_into(
    pattern: Tensor, left: Tensor, right: Tensor, *, out: Tensor, **factors: Any
) -> Any:
    if (out.layout, out.dtype) != (pattern.layout, pattern.dtype):
        return NotImplemented
    result = _sampled(pattern, left, right, **factors)
    return result if result is NotImplemented else assign(out, result)


# ---------------------------------------------------------------------------- sparse.mm(reduce=)

EXTREMES = {"amax": "amax", "amin": "amin", "max": "amax", "min": "amin"}


def _weights(matrix: Tensor, rows: Tensor, values: Tensor, reduce: str) -> Tensor:
    """For a mean, the values divided by the number of entries in their rows."""
    if reduce != "mean":
        return values
    return values / matrix.crow_indices().diff().index_select(0, rows)


@computes("_sparse_mm_reduce_impl")
def _reduce_products(matrix: Tensor, dense: Tensor, reduce: str) -> Any:
    """The second result has the entry of each extreme, if a gradient will need it."""
    if matrix.layout != torch.sparse_csr or is_sparse(dense) or not _can_multiply(matrix, dense):
        return NotImplemented
    if reduce not in ("sum", "mean", *EXTREMES) or not dense.is_floating_point():
        return NotImplemented
    (rows, columns), values, _, _ = entries_of(matrix)
    result, winners = dense.new_zeros(len(matrix), dense.size(1)), matrix.col_indices().new_empty(0)
    if reduce not in EXTREMES:
        weights = _weights(matrix, rows, values, reduce)
        return primitives.addmm(result, [rows, columns], weights, dense, 0, 1), winners
    products = primitives.widened(values).unsqueeze(1) * dense.index_select(0, columns)
    at, best = by_entry(rows, products), primitives.widened(result)
    best.scatter_reduce_(0, at, products, EXTREMES[reduce], include_self=False)
    if torch.is_grad_enabled() and (matrix.requires_grad or dense.requires_grad):
        wins = (products == best.index_select(0, rows)) | products.isnan()
        places = torch.arange(len(rows), dtype=winners.dtype, device=rows.device).unsqueeze(1)
        winners = winners.new_full(best.shape, len(rows))
        winners.scatter_reduce_(0, at, places.where(wins, len(rows)), "amin")
    return best.to(dense.dtype), winners


@computes("_sparse_mm_reduce_impl_backward")
def _reduced_products_gradients(
    matrix: Tensor, grad: Tensor, dense: Tensor, reduce: str, winners: Tensor, wanted: list[bool]
) -> Any:
    (rows, columns), values, _, _ = entries_of(matrix)
    of_values = of_dense = None
    if reduce in EXTREMES:
        places = torch.arange(len(rows), device=rows.device).unsqueeze(1)
        loses, shares = winners.index_select(0, rows) != places, grad.index_select(0, rows)
        if wanted[0]:
            of_values = (shares * dense.index_select(0, columns)).masked_fill_(loses, 0).sum(1)
        if wanted[1]:
            terms = (shares * values.unsqueeze(1)).masked_fill_(loses, 0)
            of_dense = sums_by(columns, len(dense), terms) + 0
    else:
        if wanted[0]:
            products = primitives.sampled_products(grad, dense, [rows, columns])
            of_values = _weights(matrix, rows, products, reduce)
        if wanted[1]:
            weights = _weights(matrix, rows, values, reduce)
            of_dense = primitives.addmm(dense, [columns, rows], weights, grad, 0, 1)
    return None if of_values is None else with_values(matrix, of_values), of_dense
