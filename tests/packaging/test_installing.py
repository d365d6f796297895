"""Each way to install Graft gives one that trains on a new vendor's device, far from the checkout.

It builds what is committed. The new environments borrow PyTorch, and nothing else of Graft's.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import ROOT

TRAIN = """
import sys, torch, torch_graft
assert torch_graft.__file__.startswith(sys.prefix)
model, x = torch.nn.Linear(3, 1).to("acme"), torch.eye(3, device="acme")
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for _ in range(50):
    optimizer.zero_grad()
    (model(x) - 2).square().mean().backward()
    optimizer.step()
torch.testing.assert_close(model(x).cpu(), torch.full((3, 1), 2.0), atol=1e-3, rtol=0)
"""

NUMPY_DEVICE = ROOT / "examples/python/numpy_device.py"
GIL = f"""
import sys, torch, torch_graft
assert not sys._is_gil_enabled()
x = torch.ones(3, device=torch_graft.use({str(NUMPY_DEVICE)!r}))
assert sys._is_gil_enabled() and (x + x).tolist() == [2, 2, 2]
"""
NO_GIL = f"""
import unittest, torch_graft
with unittest.TestCase().assertRaisesRegex(torch_graft.GraftError, "needs the GIL"):
    torch_graft.use({str(NUMPY_DEVICE)!r})
"""


def call(*command, cwd, **variables):
    env = {name: text for name, text in os.environ.items() if not name.startswith("GRAFT_")}
    env |= {"CUDA_VISIBLE_DEVICES": "", **{name: str(text) for name, text in variables.items()}}
    subprocess.run(command, cwd=cwd, env=env, check=True)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is made from the sdist, and holds a ready bridge."""
    folder = tmp_path_factory.mktemp("dist")
    call("git", "clone", "--quiet", ROOT, "source", cwd=folder)
    call(sys.executable, "-m", "torch_graft", "build", "--into", "bridges", cwd=folder)
    ready = f"-Ccmake.define.GRAFT_BRIDGES={folder / 'bridges'}"
    call(sys.executable, "-m", "build", ready, "--outdir", ".", "source", cwd=folder)
    return folder


def do_the_main_job(folder, **variables):
    """`variables` are for the training, which is the first use."""
    call("env/bin/graft", "new", "acme", cwd=folder)
    call("env/bin/pip", "install", "./acme", cwd=folder)
    call("env/bin/python", "-c", TRAIN, cwd=folder, **variables)
    some_tests = "--quick", "--only=contract", "--only=ops/add"
    call("env/bin/graft", "check", "acme", *some_tests, cwd=folder)


def test_the_wheel_has_every_device(dist):
    (wheel,) = dist.glob("*-abi3-*.whl")
    folders = {path.name for path in (dist / "source/devices").iterdir() if path.is_dir()}
    wanted = {f"torch_graft/devices/{name}.so" for name in folders - {"common"}}
    assert wanted and wanted <= {*zipfile.ZipFile(wheel).namelist()}


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_installing(way, dist, tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    for package in Path(sysconfig.get_path("platlib")).iterdir():
        if "torch_graft" not in package.name and not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    sources = {"wheel": next(dist.glob("*.whl")), "sdist": next(dist.glob("*.tar.gz"))}
    source = sources.get(way, f"git+{(dist / 'source').as_uri()}")
    call("env/bin/pip", "install", source, cwd=tmp_path)
    no_compiler = {"PATH": tmp_path, "GRAFT_CACHE_DIR": tmp_path / "cache"}
    do_the_main_job(tmp_path, **(no_compiler if way == "wheel" else {}))


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed")
def test_installing_on_free_threaded_python(dist, tmp_path):
    """PyTorch has another wheel there, so this environment borrows nothing."""
    options = "--yes", "--quiet", "--prefix", tmp_path / "env", "--channel", "conda-forge"
    call("micromamba", "create", *options, "python-freethreading=3.14", "pip", cwd=tmp_path)
    call("env/bin/pip", "install", dist / "source", cwd=tmp_path)
    call("env/bin/python", "-c", GIL, cwd=tmp_path)
    call("env/bin/python", "-Xgil=0", "-c", NO_GIL, cwd=tmp_path)
    do_the_main_job(tmp_path)
