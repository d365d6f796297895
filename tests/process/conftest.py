import shutil

import pytest
import shim


@pytest.fixture(scope="session")
def real_pjrt():
    return shim.real_library()


@pytest.fixture(scope="session")
def skewed_pjrt(tmp_path_factory):
    """It needs REAL_PJRT to be set."""
    return shutil.copy(shim.build(), tmp_path_factory.mktemp("skewed") / "skewed, 100%.so")
