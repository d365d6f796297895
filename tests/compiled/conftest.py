import pytest


@pytest.fixture(autouse=True)
def fresh_compiler(module):
    import torch

    torch.compiler.reset()
    module.reset_route_counts()
    with module.check_streams():
        yield


@pytest.fixture
def fuses(dev):
    from torch_graft._startup import activation

    return activation.active.backend.has_programs()
