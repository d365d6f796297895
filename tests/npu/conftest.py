"""A chip with no 64-bit types. `make test-npu.pjrt` translates; `test-npu.sim` has a dialect."""

import pytest


@pytest.fixture(autouse=True)
def chip_with_no_fallback(dev, module):
    import torch  # Not before the device is chosen.

    with pytest.raises(NotImplementedError, match="does not have the dtype float64"):
        torch.empty(1, dtype=torch.float64, device=dev)
    with module.fallback_policy("error"):
        yield
