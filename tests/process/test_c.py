"""Builds the C tests under each sanitizer, and has CTest run them. They need no PyTorch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import layers
import pytest
from support import ROOT

# The environment's own CMake, since the system's may be too old.
ENV = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def call(*command):
    done = subprocess.run(command, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode == 0, done.stdout.decode(errors="replace")


def can_run_under(sanitizers, folder):
    (folder / "empty.c").write_text("int main(void) { return 0; }")
    built, _ = call("cc", f"-fsanitize={sanitizers}", folder / "empty.c", "-o", folder / "empty")
    return built and call(folder / "empty")[0]


SANITIZED = [
    pytest.param(each, marks=pytest.mark.sweep) for each in ("address,undefined", "thread")
]


@pytest.mark.parametrize("sanitizers", ["", *SANITIZED])
def test_c(sanitizers, tmp_path):
    if sanitizers and not can_run_under(sanitizers, tmp_path):
        pytest.skip(f"cc cannot build and run a program with -fsanitize={sanitizers} here")
    # It is kept, so that the next run compiles only what has changed. A comma would split -rpath.
    build = ROOT / f"build/test-c-{sanitizers.replace(',', '-') or 'release'}"
    settings = ["-DGRAFT_BUILD_TESTS=ON", "-DGRAFT_WERROR=ON", f"-DGRAFT_SANITIZE={sanitizers}"]
    settings += [f"-DCMAKE_BUILD_TYPE={'Debug' if sanitizers else 'Release'}"]
    for command in (
        ("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *settings),
        ("cmake", "--build", build),
        ("ctest", "--test-dir", build, "--output-on-failure", "--no-tests=error", "-j2"),
    ):
        succeeded, output = call(*command)
        assert succeeded, output
    assert not layers.upward_calls(build)
    # These are left out or skipped on a machine without OpenCL, which CI must not be.
    if os.environ.get("CI") and not sanitizers:
        for name in ("ocl_ocl_test", "ocl_contract", "ocl_oclgrind"):
            assert re.search(rf" {name} \.+ +Passed", output), output
