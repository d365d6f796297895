"""A script that says "cuda" under `graft run`, against the same with the device's own name."""

import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from timing import Figure, ratio

SCRIPT = Path(__file__).with_name("nanogpt.py")
CLOCKS = ("time", "CPU time")  # As the script prints them.


def start(*arguments: str | Path) -> "subprocess.Popen[str]":
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, *arguments], stdin=pipe, stdout=pipe, text=True)


def step(process: "subprocess.Popen[str]", clock: str) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline().split()[CLOCKS.index(clock)])


def figures() -> Iterator[Figure]:
    with start("-m", "torch_graft", "run", SCRIPT, "cuda") as ours, start(SCRIPT, "host") as plain:
        for clock in CLOCKS:
            sides = [functools.partial(step, process, clock) for process in (ours, plain)]
            yield ratio(f"nanoGPT step under graft run, {clock}", 1.05, sides[0], sides[1], 101)
