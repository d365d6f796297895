"""Orders the collectives of a future's callback at the point where it was attached.

PyTorch does not tell a backend when that happens, so the two methods that do it are patched.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any

from torch_graft import _runtime, _torch


@functools.cache
def watch_callbacks() -> None:
    for name in ("then", "add_done_callback"):
        setattr(_torch.Future, name, _keeping_place(getattr(_torch.Future, name)))


def _keeping_place(attach: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(attach)
    def attach_in_place(future: Any, callback: Any) -> Any:
        if callable(callback):  # Else PyTorch refuses it.
            callback = _runtime.keep_place(callback, _origin_of(callback))
        return attach(future, callback)

    return attach_in_place


def _origin_of(callback: Any) -> int:
    """A nonzero id of the callback's code, which is the same on all ranks."""
    while isinstance(callback, functools.partial):
        callback = callback.func
    name = getattr(callback, "__qualname__", type(callback).__qualname__)
    line = getattr(getattr(callback, "__code__", None), "co_firstlineno", 0)
    return zlib.crc32(f"{name}:{line}".encode()) or 1
