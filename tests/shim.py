"""Builds tests/plugins/skewed_pjrt.c, which gives XLA's CPU plugin the flaws of other libraries.

As a script, it prints the variables that put `pjrt` behind it: env $(python tests/shim.py neuron) …
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "tests/plugins"

# What each library's sources or manual say of it. skewed_pjrt.c explains each flaw.
LIBRARIES = {
    "iree": "overrides,execute_device,await,strides,raw,peer,saving",
    "neuron": "int64,float64,op:reduce_precision,comparator,rounds",
    "tenstorrent": "narrows,first_device,events,statistics,raw,saving",
    "tpu": "tiled,float64",
}


def real_library():
    (folder,) = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").submodule_search_locations
    return Path(folder, "xla_cpu_pjrt.so")


def build(name="skewed_pjrt"):
    """Does nothing if it is up to date, so that its kernels stay in the cache."""
    library, source = ROOT / f"build/{name}.so", SOURCES / f"{name}.c"
    changed = max(path.stat().st_mtime for path in [source, *SOURCES.glob("skewed_*.h")])
    if library.exists() and library.stat().st_mtime > changed:
        return library
    library.parent.mkdir(exist_ok=True)
    partial = library.with_suffix(f".{os.getpid()}")
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-I", real_library().parent / "include"]
    subprocess.run(["cc", *flags, source, "-o", partial], check=True)
    return partial.replace(library)


def variables(flaws):
    """`flaws` has flaws and keys of LIBRARIES, between commas."""
    return {
        "GRAFT_DEVICE": "pjrt",
        "PJRT_LIBRARY_PATH": str(build()),
        "REAL_PJRT": str(real_library()),
        "FLAW": ",".join(LIBRARIES.get(flaw, flaw) for flaw in flaws.split(",")),
    }


if __name__ == "__main__":
    print(*(f"{name}={value}" for name, value in variables(",".join(sys.argv[1:])).items()))
