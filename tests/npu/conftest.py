"""A chip with no 64-bit types. `make test-npu.pjrt` translates; `test-npu.sim` has a dialect."""

import pytest


@pytest.fixture(autouse=True)
def chip_with_no_fallback(dev, module):
    import torch  # Not before the device is chosen.

    assert torch.float64 not in torch.accelerator.get_device_capability()["supported_dtypes"]
    with module.fallback_policy("error"):
        yield
