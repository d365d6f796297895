"""Samples in which many updates meet in few elements, so that their order shows in the result."""

from collections.abc import Callable
from typing import Any

import torch

UPDATES = 1 << 16  # Enough for a kernel to use several threads.
ROWS, WIDTH = 7, 4

Sample = tuple[tuple[Any, ...], dict[str, Any]]


def _floats(*shape: int) -> torch.Tensor:
    return torch.randn(shape, requires_grad=True)


def _rows(*shape: int) -> torch.Tensor:
    return torch.randint(ROWS, shape)


def _table() -> torch.Tensor:
    return _floats(ROWS, WIDTH)


def _scattered(*last: str) -> Sample:
    return (_table(), 0, _rows(UPDATES, WIDTH), _floats(UPDATES, WIDTH), *last), {}


def _by_rows() -> Sample:
    return (_table(), 0, _rows(UPDATES), _floats(UPDATES, WIDTH)), {}


# By the database's name for the op.
SAMPLES: dict[str, Callable[[], Sample]] = {
    "__getitem__": lambda: ((_table(), _rows(UPDATES)), {}),
    "gather": lambda: ((_table(), 0, _rows(UPDATES, WIDTH)), {}),
    "index_add": _by_rows,
    "index_copy": _by_rows,
    "index_put": lambda: (
        (_table(), (_rows(UPDATES),), _floats(UPDATES, WIDTH)),
        {"accumulate": True},
    ),
    "index_select": lambda: ((_table(), 0, _rows(UPDATES)), {}),
    "nn.functional.conv2d": lambda: ((_floats(8, 4, 48, 48), _floats(4, 4, 3, 3)), {}),
    "nn.functional.embedding": lambda: ((_table(), _rows(UPDATES)), {}),
    "scatter": _scattered,
    "scatter_add": _scattered,
    "scatter_reduce.sum": lambda: _scattered("sum"),
    "sum": lambda: ((_floats(UPDATES * WIDTH),), {}),
}
