"""No backend of sdpa_kernel sends attention to the host."""

import pytest
from attending import BACKENDS, CALLS, check_backend


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)
def test_each_backend_alone_runs_as_programs(dev, backend):
    check_backend(dev, backend, CALLS[:3])
