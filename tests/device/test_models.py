"""Small models with random weights train as they do on the CPU."""

import pytest
from models import BUILDERS, OPTIMIZERS, assert_trains_like_cpu


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_three_steps_match_the_cpu(dev, module, build, optimizer):
    with module.check_streams():
        assert_trains_like_cpu(dev, build, OPTIMIZERS[optimizer])
