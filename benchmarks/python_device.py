"""The cost of one small op through a kernel written in Python."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from timing import Figure

DEVICE = Path(__file__).parent.parent / "examples/python/numpy_device.py"


def figures() -> Iterator[Figure]:
    """PyTorch holds one device a process, so both sides are timed in another one."""
    env = {**os.environ, "GRAFT_DEVICE": str(DEVICE)}
    output = subprocess.check_output([sys.executable, __file__], env=env, text=True)
    name, value, limit, detail = output.strip().split("\t")
    yield Figure(f"{name} in NumPy", float(value), float(limit), detail)


if __name__ == "__main__":
    from ops import against_cpu

    print(*against_cpu("x + y", "kernel", 3.0, "npy"), sep="\t")
