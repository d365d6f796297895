"""Sends what a program asks of CUDA to another device.

Requests for CUDA are translated whoever makes them. Answers that pretend to be CUDA go only to
code outside PyTorch, which would otherwise call into a CUDA that is not there.
"""

import atexit
import contextlib
from collections.abc import Iterator

import torch

from torch_graft._distributed import groups
from torch_graft._errors import GraftError
from torch_graft._redirect import cuda_module, functions, kernels, mode, tensors, upstream_tests
from torch_graft._redirect.patcher import Patcher
from torch_graft._redirect.target import Target

active: Target | None = None


@contextlib.contextmanager
def redirected(name: str, collective_backend: str | None) -> Iterator[None]:
    """A context in which CUDA is redirected. It opens no device, so the process can fork."""
    global active
    if active and active.name != name:
        raise GraftError(f"CUDA is already redirected to {active.name}")
    if active or name == "cuda":
        yield
        return
    target = Target(name, collective_backend)
    with Patcher(target) as patcher:
        translation = mode.install(patcher, target)
        kernels.install(patcher, target, translation)
        for part in (tensors, cuda_module, functions, upstream_tests):
            part.install(patcher, target)
        active = target
        try:
            yield
        finally:
            active = None


def start(name: str) -> None:
    """Redirects CUDA to the active Graft device until the process ends."""
    backend = groups.BACKEND if torch.distributed.is_available() else None
    stack = contextlib.ExitStack()
    stack.enter_context(redirected(name, backend))
    atexit.register(stack.close)
