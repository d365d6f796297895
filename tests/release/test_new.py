"""A vendor's path: `graft new`, pip, and the guide's five steps."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import guide
import pytest
from starting import assert_told, fresh, graft, graft_check
from support import ROOT, run

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def new(folder, *arguments):
    done = graft("new", *arguments, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / arguments[-1]


def pip(*arguments):
    done = run("-m", "pip", *arguments, "--no-deps", "--no-build-isolation", PATH=PATH)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_checks(site, device, *tests):
    done = graft_check(device, "--quick", *(f"--only={test}" for test in tests), PYTHONPATH=site)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("language", [[], ["--python"]])
def test_a_new_project_installs_and_is_the_device(tmp_path, language):
    project, site = new(tmp_path, *language, "my_npu"), tmp_path / "site"
    (project / ".gitignore").write_text("*.so")
    (project / "src/my_npu_graft/bridges").mkdir()
    (project / "src/my_npu_graft/bridges/ready.so").touch()
    pip("wheel", project, "--wheel-dir", tmp_path)
    (wheel,) = tmp_path.glob("*-py3-none-*.whl")
    metadata = zipfile.Path(wheel, "my_npu_graft-0.1.0.dist-info/METADATA").read_text()
    assert re.findall(r"Requires-Dist: ([\w-]+)", metadata) == ["torch-graft"]
    pip("install", wheel, "--target", site)
    assert (site / "my_npu_graft/bridges/ready.so").exists()

    assert fresh("assert_device('my_npu')", PYTHONPATH=site, cwd=project / "src").stderr == ""
    settings = {"GRAFT_DEVICE": None, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": site}
    assert "2 passed" in run("-m", "pytest", cwd=project, **settings).stdout
    assert_checks(site, "my_npu", "contract", "runtime", "ops/add", "collectives/send/float32")

    (site / "my_npu_graft/device.toml").write_text("dtyps = []")
    assert "unknown key 'dtyps'" in graft_check("my_npu", PYTHONPATH=site).stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *[(name, "cannot name a device") for name in ("npu2", "Acme", "my-npu", "_a", "a" * 32)],
        *[(name, "is reserved") for name in ("cuda", "sim", "nn", "class")],
        ("taken", "exists already"),
        ("absent/acme", "cannot write absent/acme"),
    ],
)
def test_a_bad_name_writes_nothing(tmp_path, name, words):
    (tmp_path / "taken").write_text("mine")
    done = graft("new", name, cwd=tmp_path)
    assert done.returncode == 1
    assert_told(done, words)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_guide(tmp_path):
    project, site = new(tmp_path, "acme"), tmp_path / "site"
    checks = [
        ["runtime/memory"],
        ["contract", "runtime"],
        ["contract/kernels", "ops/add/float32"],
        ["ops/softmax/float32/forward", "compile/graft/functions/mutation"],
        ["collectives/all_reduce/float32", "collectives/groups/absent_rank"],
    ]
    for step, tests in zip(guide.steps(), checks, strict=True):
        guide.take(step, project)
        settings = ["-Cbuild-dir=build", "-Ccmake.define.CMAKE_C_FLAGS=-Werror"]
        pip("install", project, "--upgrade", "--target", site, *settings)
        if "python" in step:
            (tmp_path / "try.py").write_text(step["python"])
            done = run(tmp_path / "try.py", GRAFT_DEVICE="acme", PYTHONPATH=site)
            assert done.returncode == 0, done.stderr
        assert_checks(site, "acme", *tests)


def folder_of(flag):
    return run("-m", "torch_graft", flag).stdout.removesuffix("\n")


@pytest.mark.parametrize("way", ["--include-dir", "--pkgconfig-dir", "--cmake-dir"])
def test_the_header_is_found(tmp_path, way):
    source = ROOT / "examples/minimal/minimal.c"
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.20)
        project(minimal C)
        find_package(Graft 1.0 REQUIRED)
        add_library(minimal MODULE "{source}")
        target_link_libraries(minimal PRIVATE Graft::plugin)"""
    )
    compile_with = 'cc -shared -fPIC "$SOURCE" -o libminimal.so'
    command = {
        "--include-dir": f'{compile_with} -I "$FOUND"',
        "--pkgconfig-dir": f'{compile_with} $(PKG_CONFIG_PATH="$FOUND" pkg-config --cflags graft)',
        "--cmake-dir": 'cmake -G Ninja -DGraft_DIR="$FOUND" . && cmake --build .',
    }[way]
    env = {**os.environ, "PATH": PATH, "SOURCE": str(source), "FOUND": folder_of(way)}
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=env)
    assert graft("devices", GRAFT_DEVICE=tmp_path / "libminimal.so").returncode == 0
