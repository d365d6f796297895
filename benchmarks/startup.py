"""What Graft adds to `import torch`, in milliseconds."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator

from timing import Figure

# Does what `import torch` does for Graft, apart, since the noise of the whole import would hide it.
PROGRAM = """
import time, torch
from importlib.metadata import entry_points

def milliseconds(run):
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1000

(point,) = entry_points(group="torch.backends", name="graft")
total = milliseconds(lambda: point.load()())
print(total, milliseconds(lambda: entry_points(group="graft.devices")))
assert hasattr(torch, "host") == IS_ACTIVE
if IS_ACTIVE:
    torch.ones(1, device="host")  # Or Graft would say that the device went unused.
"""


def measure(device: str) -> tuple[float, float]:
    """The entry point's time, and that of one scan of entry points."""
    env = {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "GRAFT_DEVICE": device}
    command = [sys.executable, "-c", PROGRAM.replace("IS_ACTIVE", str(bool(device)))]
    runs = [subprocess.check_output(command, env=env).split() for _ in range(7)]
    total, scan = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return total, scan


def figures() -> Iterator[Figure]:
    total, scan = measure("")
    yield Figure(
        "import, inactive: ms beyond one scan", total - scan, 5, f"the scan: {scan:.1f} ms"
    )
    yield Figure("import, active: ms", measure("host")[0], 100, "with the scan")
