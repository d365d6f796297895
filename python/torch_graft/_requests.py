"""Calls the functions that the bridge offers as ops of the namespace graft_rules."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_graft import _torch


@functools.cache
def find(request: str) -> Callable[..., Any]:
    """The bridge's function of this name. It is called by dispatch key, so no mode sees it."""
    op = getattr(torch.ops.graft_rules, request).default
    return functools.partial(_torch.caller_by_key(op), _torch.DispatchKey.CPU)


def send(request: str, *args: Any) -> Any:
    with _torch.DisableTorchFunction():
        return find(request)(*args)
