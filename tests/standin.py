"""Builds the stand-in for NVIDIA's driver and cuBLASLt in tests/nv/standin, and reads its counts.

As a script, it builds build/standin.so and prints the GRAFT_OPTIONS that make `nv` use it.
"""

import ctypes
import importlib.util
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "tests/nv/standin"
LIBRARY = ROOT / "build/standin.so"
OPTIONS = f"driver={LIBRARY},cublaslt={LIBRARY}"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
C_FLAGS = ["-std=c11", "-D_GNU_SOURCE", *WARNINGS, "-Wno-unused-parameter"]


def in_nvidia_wheels(pattern: str) -> list[Path]:
    """What matches in the wheels that PyTorch's build for CUDA brings."""
    spec = importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or []
    found = sorted(path for folder in folders for path in Path(folder).glob(f"*/{pattern}"))
    if not found:
        raise FileNotFoundError(f"no {pattern} in NVIDIA's wheels; install PyTorch for CUDA")
    return found


def header_flags() -> list[str]:
    """For NVIDIA's own headers."""
    return [f"-I{SOURCES}", *(f"-isystem{folder}" for folder in in_nvidia_wheels("include"))]


def build() -> Path:
    """Does nothing if the library is newer than its sources."""
    changed = max(path.stat().st_mtime for path in [Path(__file__), *SOURCES.rglob("*.[ch]")])
    if LIBRARY.exists() and LIBRARY.stat().st_mtime > changed:
        return LIBRARY
    LIBRARY.parent.mkdir(exist_ok=True)
    partial = LIBRARY.with_suffix(f".{os.getpid()}")
    command = ["cc", *C_FLAGS, *header_flags(), "-O2", "-g", "-fno-strict-aliasing", "-pthread"]
    # Its threads may outlive a dlclose.
    command += ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete,-z,defs"]
    subprocess.run([*command, *SOURCES.glob("*.c"), "-lm", "-ldl", "-o", partial], check=True)
    return partial.replace(LIBRARY)


def reset_counts() -> None:
    ctypes.CDLL(str(LIBRARY)).standin_reset_counts()


def counts() -> dict[str, int]:
    """Those of this process since the last reset. counts.h says what each is."""
    library = ctypes.CDLL(str(LIBRARY))
    library.standin_count_name.restype = ctypes.c_char_p
    library.standin_count.restype = ctypes.c_int64
    found: dict[str, int] = {}
    while name := library.standin_count_name(len(found)):
        found[name.decode()] = library.standin_count(len(found))
    return found


def traffic(work: Callable[[], object]) -> dict[str, int]:
    """The counts of `work`, which must wait for its kernels, with those of sectors.h."""
    library = ctypes.CDLL(str(LIBRARY))
    reset_counts()
    library.standin_count_sectors(1)
    try:
        work()
    finally:
        library.standin_count_sectors(0)
    return counts()


def gemms() -> dict[str, int]:
    """The products among the counts, by the dtype of their factors, or under `tf32`."""
    return {k.removeprefix("gemms_"): n for k, n in counts().items() if n and "gemms_" in k}


if __name__ == "__main__":
    build()
    print(OPTIONS)
