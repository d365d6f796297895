"""Sends what a program asks of CUDA to another device.

Requests for CUDA are translated whoever makes them. Answers that pretend to be CUDA go only to
code outside PyTorch, which would otherwise call into a CUDA that is not there.
"""

import atexit
import contextlib
import multiprocessing.spawn
import os
from collections.abc import Iterator
from typing import Any

import torch

from torch_graft._description import describe
from torch_graft._errors import GraftError
from torch_graft.testing import _selection
from torch_graft.testing._redirect import cuda_module, functions, tensors, upstream_tests
from torch_graft.testing._redirect.patcher import Patcher
from torch_graft.testing._redirect.target import Target

_active: Target | None = None


@contextlib.contextmanager
def redirect_cuda(
    device: str | None = None, description: str | os.PathLike[str] | None = None
) -> Iterator[None]:
    """A context in which a device stands in for CUDA: by default, the one under test or else the
    accelerator. It covers this thread, and the threads and processes that start within it.
    """
    if device is None and _selection.is_selected():
        selection = _selection.current()
        device, description = selection.source, description or selection.description.path
    chosen, source = _selection.load(device)
    if device is None:
        _selection.require_accelerator()
    backend = describe(chosen, description).collective_backend
    with contextlib.ExitStack() as stack:
        if _selection.is_accelerator(chosen.type):
            stack.enter_context(torch.accelerator.device_index(chosen.index))
        stack.enter_context(redirect_to(chosen.type, source, backend))
        yield


@contextlib.contextmanager
def redirect_to(name: str, source: str, collective_backend: str | None) -> Iterator[None]:
    global _active
    if _active and _active.name != name:
        raise GraftError(f"CUDA is already redirected to {_active.name}")
    if _active or name == "cuda":
        yield
        return
    target = Target(name, collective_backend)
    with Patcher(target) as patcher:
        for part in (tensors, cuda_module, functions, upstream_tests):
            part.install(patcher, target)
        _follow_into_children(patcher, _Inheritance(source, collective_backend))
        _active = target
        try:
            yield
        finally:
            _active = None


class _Inheritance:
    """Unpickling this starts the redirect."""

    def __init__(self, source: str, collective_backend: str | None) -> None:
        self.arguments = source, collective_backend

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, self.arguments


def _inherit(source: str, collective_backend: str | None) -> None:
    name = _selection.load_type(source)
    stack = contextlib.ExitStack()
    stack.enter_context(redirect_to(name, source, collective_backend))
    atexit.register(stack.close)


def _follow_into_children(patcher: Patcher, inheritance: _Inheritance) -> None:
    """A spawned process unpickles this data before it imports the main module."""
    original = multiprocessing.spawn.get_preparation_data
    patcher.replace(
        multiprocessing.spawn,
        "get_preparation_data",
        lambda name: {**original(name), "graft_redirect": inheritance},
    )
