import importlib.util
from pathlib import Path

import pytest
from support import ROOT, compile_plugin


@pytest.fixture(scope="session")
def real_pjrt():
    (folder,) = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").submodule_search_locations
    return Path(folder, "xla_cpu_pjrt.so")


@pytest.fixture(scope="session")
def skewed_pjrt(real_pjrt, tmp_path_factory):
    """It needs REAL_PJRT to be set."""
    library = tmp_path_factory.mktemp("skewed") / "skewed, 100%.so"
    source = ROOT / "tests/plugins/skewed_pjrt.c"
    return compile_plugin(source, library, "-I", real_pjrt.parent / "include")
