"""Runs clang-tidy on the C and C++ files that it is given, each with the flags that it needs."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch_graft._startup import bridge_build

CLANG_TIDY = os.environ.get("CLANG_TIDY", "clang-tidy")  # PyTorch's headers need 16 or later.
SITE = Path(sysconfig.get_path("platlib"))
INCLUDES = ["-I.", "-Iinclude"]
C_FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-Idevices", "-Idevices/common"]
# From CMake, or from the test that compiles the file.
C_FLAGS += ['-DEMPTY_LIBRARY=""', '-DNAMESPACE=""', '-DSIM_LIBRARY=""']


def tidy(arguments: list[str]) -> bool:
    done = subprocess.run([CLANG_TIDY, "--quiet", *arguments], capture_output=True, text=True)
    if done.returncode:
        print(done.stdout, done.stderr, flush=True)
    return not done.returncode


def main() -> int:
    jobs = []
    # The bridge is checked as one unit, since each would spend a minute in PyTorch's headers.
    if bridge := [path for path in sys.argv[1:] if path.endswith(".cpp")]:
        included = [word for path in bridge[1:] for word in ("-include", path)]
        jobs += [[bridge[0], "--", *INCLUDES, *bridge_build.compile_flags(), *included]]
    c_flags = [*INCLUDES, *C_FLAGS, "-isystem", sysconfig.get_path("include")]
    c_flags += ["-isystem", f"{SITE}/xla_plugins/xla_cpu_pjrt/include"]
    c_flags += ["-isystem", f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}/mpich"]
    c_flags += ["-Itests/nv/standin"]
    c_flags += [f"-isystem{folder}" for folder in SITE.glob("nvidia/*/include")]
    jobs += [[path, "--", *c_flags] for path in sys.argv[1:] if path.endswith(".c")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(tidy, jobs)).count(False)


if __name__ == "__main__":
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    sys.exit(bool(main()))
