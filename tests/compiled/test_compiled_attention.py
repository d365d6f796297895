"""Compiled attention under each backend of sdpa_kernel."""

import functools

import pytest
import torch
from attending import BACKENDS, CALLS, check_backend


@pytest.mark.parametrize("backend", BACKENDS[:-1], ids=lambda backend: backend.name)
def test_a_fused_backend_alone_compiles(dev, backend):
    check_backend(dev, backend, CALLS[2:3], functools.partial(torch.compile, fullgraph=True))
