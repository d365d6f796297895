"""Whole models under a plain torch.compile."""

import pytest
from models import BUILDERS, OPTIMIZERS, assert_trains_like_cpu


@pytest.mark.parametrize("build", BUILDERS)
def test_three_compiled_steps_match_the_cpu(dev, module, fuses, build):
    with module.fallback_policy("error" if dev in ("ocl", "pjrt", "plain") else "allow"):
        assert_trains_like_cpu(dev, build, OPTIMIZERS["AdamW"], compiles=True)
    assert bool(module.route_counts()["program"]) == fuses
