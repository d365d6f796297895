"""Checks the wheel in build/versions/site, and one plugin, on each PyTorch that is named.

2.10         from PyPI, whose builds are for CUDA. These share an environment, upgraded in place.
conda:2.13   conda-forge's build for the CPU, by micromamba
here         the one in this environment

With --install first, it only installs them.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
WORK = ROOT / "build/versions"
PACKAGES = ("expecttest", "numpy", "pytest", "tomli", "tqdm")
TESTS_OF_PROGRAMS = (
    "test_saved_factors.py",
    "test_formulas.py::test_a_formula_for_another_pytorch_is_not_blamed_on_the_plugin",
)


def call(*command: object, **variables: str) -> None:
    subprocess.run([*map(str, command)], check=True, cwd=WORK, env=os.environ | variables)


def pip(python: Path, *arguments: object) -> None:
    call(python, "-m", "pip", "install", "--quiet", *arguments)


def python_with(choice: str) -> Path:
    source, _, version = choice.rpartition(":")
    if choice == "here":
        return Path(sys.executable)
    folder = WORK / (f"conda-{version}" if source == "conda" else "pypi")
    python = folder / "bin/python"
    if source == "conda" and not python.exists():
        options = ["--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge"]
        call("micromamba", "create", *options, f"pytorch-cpu={version}", "pip")
    elif not python.exists():
        call(sys.executable, "-m", "venv", folder)
    pip(python, *PACKAGES, *([] if source == "conda" else [f"torch=={version}.*"]))
    return python


def passes(choice: str, site: Path, plugin: Path) -> bool:
    python, names = python_with(choice), ROOT / "tests/process/test_private_names.py"
    programs = [f"{ROOT}/tests/programs/{each}" for each in TESTS_OF_PROGRAMS]
    programs += ["--device=ocl", "-m", "not sweep"]
    try:
        call(python, "-m", "torch_graft", "check", plugin, "--quick", PYTHONPATH=str(site))
        call(python, "-m", "pytest", "--quiet", names, PYTHONPATH=str(site))
        call(python, "-m", "pytest", "--quiet", *programs, PYTHONPATH=str(site))
    except subprocess.CalledProcessError:
        return False
    return True


def main() -> int:
    WORK.mkdir(parents=True, exist_ok=True)
    if sys.argv[1:2] == ["--install"]:
        for choice in sys.argv[2:]:
            python_with(choice)
        return 0
    site, plugin = WORK / "site", WORK / "minimal.so"
    frozen, source = ROOT / "tests/release/abi_1_0", ROOT / "examples/minimal/minimal.c"
    call("cc", "-shared", "-fPIC", "-I", frozen, source, "-o", plugin)
    verdicts = {choice: passes(choice, site, plugin) for choice in sys.argv[1:]}
    for choice, has_passed in verdicts.items():
        print(f"{choice}: {'passed' if has_passed else 'FAILED'}")
    return not all(verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
