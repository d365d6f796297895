"""Each way to install Graft gives one that trains on a new vendor's device, far from the checkout.

It builds what is committed. The new environments borrow PyTorch, and nothing else of Graft's.
"""

import os
import subprocess
import sys
import sysconfig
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


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_installing(way, dist, tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    for package in Path(sysconfig.get_path("platlib")).iterdir():
        if "torch_graft" not in package.name and not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    sources = {"wheel": next(dist.glob("*.whl")), "sdist": next(dist.glob("*.tar.gz"))}
    call(
        "env/bin/pip",
        "install",
        sources.get(way, f"git+{(dist / 'source').as_uri()}"),
        cwd=tmp_path,
    )
    call("env/bin/graft", "new", "acme", cwd=tmp_path)
    call("env/bin/pip", "install", "./acme", cwd=tmp_path)
    no_compiler = (
        {"PATH": tmp_path, "GRAFT_CACHE_DIR": tmp_path / "cache"} if way == "wheel" else {}
    )
    call("env/bin/python", "-c", TRAIN, cwd=tmp_path, **no_compiler)
    call(
        "env/bin/graft",
        "check",
        "acme",
        "--quick",
        "--only=contract",
        "--only=ops/add",
        cwd=tmp_path,
    )
