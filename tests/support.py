"""Helpers that need no PyTorch."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from torch_graft._paths import BUILT_FOLDER, IS_EDITABLE

ROOT = Path(__file__).parent.parent

needs_wheel = pytest.mark.skipif(IS_EDITABLE, reason="an editable install has no bridge cache")


def bundled_plugin(name):
    return BUILT_FOLDER / "devices" / f"{name}.so"


def compile_plugin(source, library, *flags, include=ROOT / "include"):
    """With the plain command that the README gives to vendors."""
    command = ["cc", "-shared", "-fPIC", "-I", include, *flags, source, "-o", library]
    subprocess.run(command, check=True)
    return library


def compile_mpi_addon(library, source=ROOT / "examples/mpi/collectives.c", *flags):
    if not shutil.which("mpicc.mpich"):
        pytest.skip("MPICH is not installed")
    sources = [source, ROOT / "examples/mpi/start.c"]
    command = ["mpicc.mpich", "-shared", "-fPIC", "-I", ROOT / "include", *flags, *sources]
    subprocess.run([*command, "-o", library], check=True)
    return library


def run(*arguments, cwd=None, timeout=600, **variables):
    """Run this Python. A variable that is None is unset."""
    merged = {**os.environ, **variables}
    env = {name: str(value) for name, value in merged.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=env, cwd=cwd, timeout=timeout, capture_output=True, text=True
    )


def python(source, **settings):
    """Run source in a fresh interpreter, which must reach its end and exit with status 0."""
    done = run("-c", textwrap.dedent(source) + "\nprint('reached the end')", **settings)
    assert done.returncode == 0 and "reached the end" in done.stdout, done.stdout + done.stderr
    return done
