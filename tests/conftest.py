"""PyTorch holds one device a process, so `--device` chooses it and `make test` runs each in turn.

tests/device runs on that device, tests/kernels on `lab`, tests/products on `watched`, tests/claims
on `claiming`, and tests/programs on `plain`, `ocl` and `pjrt`. tests/process and tests/distributed
start processes of their own. tests/nv runs on `standin`, which is `nv` on the stand-in for NVIDIA's
driver, and tests/gpu on `nv` itself. tests/pins runs on `dry`. `interpreting` runs programs by the
interpreter of the C tests, as does `listing`, on which tests/listing runs.
"""

import gc
import os
import runpy
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
import shim
import standin
from support import ROOT, bundled_plugin, compile_plugin
from torch_graft._paths import IS_EDITABLE

SOURCES = {
    "minimal": "examples/minimal/minimal.c",
    "claiming": "tests/plugins/claiming.c",
    "dry": "tests/plugins/dry.c",
    "interpreting": "tests/plugins/interpreting.c",
    "lab": "tests/plugins/lab.c",
    "listing": "tests/plugins/listing.c",
    "plain": "tests/plugins/plain.c",
    "watched": "tests/plugins/watched.c",
}
INTERPRETER = [
    *(ROOT / "tests/compiler/interpreter").glob("*.c"),
    *(ROOT / "compiler/ir" / name for name in ("dtype.c", "primitive.c", "shape.c")),
    ROOT / "runtime/base/dtype.c",
    ROOT / "tests/compiler/random/guarded.c",
]
FLAGS = {"interpreting": ["-O1", "-D_GNU_SOURCE", "-I", ROOT, "-fvisibility=hidden", *INTERPRETER]}
FLAGS["listing"] = [*FLAGS["interpreting"], "-O0"]
PYTHON_FILES = {"npy": "examples/python/numpy_device.py"}


def pytest_addoption(parser):
    devices = ["sim", "host", "ocl", "pjrt", "nv", "standin", *SOURCES, *PYTHON_FILES]
    parser.addoption("--device", default="sim", choices=devices)
    parser.addoption("--options", default="", help="for the plugin, as in GRAFT_OPTIONS")
    parser.addoption("--flaws", help="put pjrt behind tests/shim.py, as in neuron or int64,rounds")
    parser.addoption("--repin", action="store_true", help="rewrite the pins of the tests that run")
    parser.addoption("--seeds", type=int, help="how many random programs to try")
    parser.addoption("--exits", type=int, default=3, help="how many exits in a row to try")


def refuse_a_stale_wheel():
    """An editable install rebuilds itself, but a wheel made from this checkout does not."""
    graft = metadata.distribution("torch-graft")
    if IS_EDITABLE or f'"{ROOT.as_uri()}"' not in (graft.read_text("direct_url.json") or ""):
        return
    installed = next(file for file in graft.files if file.name == "RECORD").locate().stat().st_mtime
    for folder in ("bridge", "compiler", "contract", "devices", "include", "python", "runtime"):
        for path in (ROOT / folder).rglob("[!.]*.*"):
            if path.suffix != ".pyc" and path.stat().st_mtime > installed:
                raise pytest.UsageError(
                    f"{path} is newer than the installed Graft; run `make dev` or `make setup`"
                )


def collect_garbage_less_often():
    """Here, and in each process that a test starts with no PYTHONPATH of its own."""
    site = ROOT / "tests/site"
    runpy.run_path(site / "sitecustomize.py")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(site)]))


def pytest_configure(config):
    """Runs before any test imports torch, which then finds the device by itself."""
    refuse_a_stale_wheel()
    collect_garbage_less_often()
    for variable in (
        "GRAFT_OPTIONS",
        "GRAFT_FALLBACK",
        "GRAFT_CHECK_STREAMS",
        "GRAFT_REDIRECT_CUDA",
        "STANDIN_DRY",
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
        flags = FLAGS.get(selection, [])
        selection = str(compile_plugin(ROOT / SOURCES[selection], folder / "plugin.so", *flags))
    elif selection in PYTHON_FILES:
        selection = str(ROOT / PYTHON_FILES[selection])
    elif selection == "standin":
        standin.build()
        selection, os.environ["GRAFT_OPTIONS"] = "nv", standin.OPTIONS
    elif selection == "pjrt" and config.getoption("flaws"):
        os.environ |= shim.variables(config.getoption("flaws"))
    os.environ["GRAFT_DEVICE"] = selection
    if options := config.getoption("options"):
        os.environ["GRAFT_OPTIONS"] = options


def device_name(config):
    selection = config.getoption("device")
    return "nv" if selection == "standin" else selection


def pytest_collection_modifyitems(config, items):
    """A test that is about one device is not collected for the others."""
    name = device_name(config)
    items[:] = [i for i in items if all(name in mark.args for mark in i.iter_markers("on"))]
    for item in items:
        if any(name not in mark.args for mark in item.iter_markers("sweep_unless_on")):
            item.add_marker("sweep")


def pytest_collection_finish(session):
    session.config.add_cleanup(gc.unfreeze)  # Or at exit, Triton would report leaks.
    gc.freeze()  # No later collection goes through the modules, nor does one in a fork copy them.


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("CI installs all that the tests need, so it allows no skip", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def dev(request):
    import torch

    name = device_name(request.config)
    assert torch.accelerator.current_accelerator().type == name
    return name


@pytest.fixture(scope="session")
def module(dev):
    """torch.<name>"""
    import torch

    return torch.get_device_module(dev)
