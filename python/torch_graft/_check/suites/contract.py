"""The clauses of the plugin ABI, which the C program graft-contract checks."""

import functools
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch_graft
from torch_graft import _activation
from torch_graft._check.cases import Case, NotApplicableError
from torch_graft._check.trial import Trial
from torch_graft._compare.agreement import MismatchError
from torch_graft._description import Description

PROGRAM = Path(torch_graft.__file__).parent / "graft-contract"


def cases(description: Description) -> Iterator[Case]:
    listing = subprocess.run([PROGRAM, "--list"], check=True, capture_output=True, text=True)
    for line in listing.stdout.splitlines():
        clause, demand = line.split("\t")
        yield Case(f"contract/{clause}", functools.partial(_check, clause=clause, demand=demand))


def _check(trial: Trial, clause: str, demand: str) -> None:
    assert _activation.active
    # The program's own limit comes first, as it can tell which function hung.
    limit = str(max(int(trial.limit_seconds * 0.8), 1))
    done = subprocess.run(
        [PROGRAM, "--timeout", limit, _activation.active.path, clause],
        capture_output=True,
        text=True,
        errors="replace",
    )
    verdict, _, message = (*done.stdout.strip().split("\t", 2), "", "")[:3]
    if verdict == "n/a":
        raise NotApplicableError(message)
    if verdict != "pass":
        raise MismatchError(f"{message or done.stderr.strip()}\nThe contract: {demand}")
