import pytest


@pytest.fixture(autouse=True)
def no_fallback(module):
    with module.fallback_policy("error"):
        yield
