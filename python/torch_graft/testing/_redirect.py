"""The redirect of CUDA, as a context for tests. Its device need not be Graft's."""

import atexit
import contextlib
import multiprocessing.spawn
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from torch_graft import _redirect
from torch_graft._conformance.description import describe
from torch_graft.testing import _selection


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
    original = multiprocessing.spawn.get_preparation_data

    def preparation_data(process_name: str) -> dict[str, Any]:
        """A spawned process unpickles this before it imports the main module."""
        inheritance = _Inheritance(source, collective_backend)
        return {"graft_redirect": inheritance, **original(process_name)}

    with (
        _redirect.redirected(name, collective_backend),
        mock.patch.object(multiprocessing.spawn, "get_preparation_data", preparation_data),
    ):
        yield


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
