"""Runs anyone's tests on any device. Load it with `pytest -p torch_graft.testing`.

A suite may import this before it names it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "dtypes",
    "only_on",
    "redirect_cuda",
    "requires",
    "requires_devices",
    "run_ranks",
    "skip_if",
]

pytest_plugins = ["torch_graft.testing._plugin"]

if TYPE_CHECKING:
    from torch_graft.testing._marks import dtypes, only_on, requires, requires_devices, skip_if
    from torch_graft.testing._ranks import run_ranks
    from torch_graft.testing._redirect import redirect_cuda
else:
    # The device is chosen before torch is imported, and scripts run without pytest.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = {"redirect_cuda": "_redirect", "run_ranks": "_ranks"}.get(name, "_marks")
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
