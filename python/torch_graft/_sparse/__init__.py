"""Sparse tensors, whose indices and values are ordinary tensors of the device.

The bridge runs those of PyTorch's kernels that serve any device (runtime/router/sparse_ops.c), and
sends the other calls here. This file only registers. The rest is imported at the first call.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch_graft import _runtime, _torch

# Each has a formula in compiler/ops/sparse.formula, and is explained in primitives.py.
SCHEMAS = (
    "flatten(Tensor indices, int[] sizes) -> Tensor",
    "decompress(Tensor starts, int length) -> Tensor",
    "addmm(Tensor self, Tensor rows, Tensor columns, Tensor values, Tensor dense, Scalar beta,"
    " Scalar alpha) -> Tensor",
    "sampled_products(Tensor left, Tensor right, Tensor rows, Tensor columns) -> Tensor",
)


@functools.cache
def define_ops() -> Any:
    """The cache keeps the definitions, as that of `register` keeps its kernel."""
    library = _torch.dispatch_library("FRAGMENT", "graft_sparse", "", __file__, 0)
    for schema in SCHEMAS:
        library.define(schema, "")
    return library


@functools.cache
def register() -> Any:
    """One kernel for all ops, on a key that no tensor has."""
    library = _torch.dispatch_library("IMPL", "_", "", __file__, 0)
    library.fallback(_torch.DispatchKey.SparsePrivateUse2, _runtime.untraced(_run), False)
    return library


def _run(op: Any, /, *args: Any, **keywords: Any) -> Any:
    from torch_graft._sparse import routing

    return routing.run(op, args, keywords)


def _run_dense(name: str, /, *args: Any, **keywords: Any) -> Any:
    from torch_graft._sparse import routing

    return routing.run_dense(name, args, keywords)


def _bag_gradient(*args: Any) -> Any:
    is_sparse = args[9]
    return _run_dense("_embedding_bag_backward", *args) if is_sparse else NotImplemented


# Ops on dense tensors that make a sparse one, or work on its indices.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_embedding_bag_backward": _bag_gradient,
    **{
        name: functools.partial(_run_dense, name)
        for name in (
            *("_convert_indices_from_coo_to_csr", "_convert_indices_from_csr_to_coo"),
            *("_to_sparse", "_to_sparse.sparse_dim", "_to_sparse_bsc", "_to_sparse_bsr"),
            *("_to_sparse_csc", "_to_sparse_csr", "_validate_compressed_sparse_indices"),
        )
    },
}
