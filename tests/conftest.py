"""PyTorch holds one device a process, so `--device` chooses it and `make test` runs each in turn.

tests/device runs on that device, tests/kernels on `lab`, tests/products on `watched`, and
tests/programs on `plain`, `ocl` and `pjrt`. tests/process and tests/distributed start processes
of their own.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import ROOT, bundled_plugin, compile_plugin

SOURCES = {
    "minimal": "examples/minimal/minimal.c",
    "lab": "tests/plugins/lab.c",
    "plain": "tests/plugins/plain.c",
    "watched": "tests/plugins/watched.c",
}
PYTHON_FILES = {"npy": "examples/python/numpy_device.py"}


def pytest_addoption(parser):
    parser.addoption(
        "--device", default="sim", choices=["sim", "host", "ocl", "pjrt", *SOURCES, *PYTHON_FILES]
    )
    parser.addoption("--options", default="", help="for the plugin, as in GRAFT_OPTIONS")
    parser.addoption("--exits", type=int, default=3, help="how many exits in a row to try")


def pytest_configure(config):
    """Runs before any test imports torch, which then finds the device by itself."""
    for variable in (
        "GRAFT_OPTIONS",
        "GRAFT_FALLBACK",
        "GRAFT_CHECK_STREAMS",
        "GRAFT_REDIRECT_CUDA",
        "TORCH_DEVICE_BACKEND_AUTOLOAD",
    ):
        os.environ.pop(variable, None)
    # Many processes here select a device only to see that it loads. test_unused.py has the line.
    os.environ["GRAFT_WARN_UNUSED"] = "0"
    os.environ["WATCHED_PLUGIN"] = str(bundled_plugin("sim"))
    selection = config.getoption("device")
    if selection in SOURCES:
        folder = Path(tempfile.mkdtemp())
        config.add_cleanup(lambda: shutil.rmtree(folder))
        selection = str(compile_plugin(ROOT / SOURCES[selection], folder / "plugin.so"))
    elif selection in PYTHON_FILES:
        selection = str(ROOT / PYTHON_FILES[selection])
    os.environ["GRAFT_DEVICE"] = selection
    if options := config.getoption("options"):
        os.environ["GRAFT_OPTIONS"] = options


def pytest_collection_modifyitems(config, items):
    """A test that is about one device is not collected for the others."""
    name = config.getoption("device")
    items[:] = [i for i in items if all(name in mark.args for mark in i.iter_markers("on"))]


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("CI installs all that the tests need, so it allows no skip", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def dev(request):
    import torch

    name = request.config.getoption("device")
    assert torch.accelerator.current_accelerator().type == name
    return name


@pytest.fixture(scope="session")
def module(dev):
    """torch.<name>"""
    import torch

    return torch.get_device_module(dev)
