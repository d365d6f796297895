"""The clauses of the plugin ABI, which the C program graft-contract checks."""

import ctypes
import functools
import os
import subprocess
from collections.abc import Iterator

from torch_graft._conformance.cases import Case, NotApplicableError
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import Description
from torch_graft._paths import BUILT_FOLDER
from torch_graft._startup import activation

PROGRAM = BUILT_FOLDER / "graft-contract"
LIBRARY = PROGRAM.with_name("libgraft_contract.so")
VERDICTS = {0: "pass", 77: "n/a"}


def cases(description: Description) -> Iterator[Case]:
    assert activation.active
    is_python = activation.active.entry_address is not None
    listing = subprocess.run([PROGRAM, "--list"], check=True, capture_output=True, text=True)
    for line in listing.stdout.splitlines():
        clause, demand = line.split("\t")
        check = functools.partial(_check, clause=clause, demand=demand)
        yield Case(f"contract/{clause}", check, needs_new_process=is_python)


def _check(context: Context, clause: str, demand: str) -> None:
    plugin = activation.active
    assert plugin
    if plugin.entry_address is None:
        verdict, message = _by_program(plugin, clause, context.limit.seconds)
    else:
        verdict, message = _in_this_process(plugin.entry_address, plugin.options, clause)
    if verdict == "n/a":
        raise NotApplicableError(message)
    if verdict != "pass":
        raise MismatchError(f"{message}\nThe contract: {demand}")


def _by_program(plugin: activation.Plugin, clause: str, limit_seconds: float) -> tuple[str, str]:
    # The program's own limit comes first, as it can tell which function hung.
    command = [
        str(PROGRAM),
        "--timeout",
        str(max(int(limit_seconds * 0.8), 1)),
        "--options",
        plugin.all_options(),
        str(plugin.path),
        clause,
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    verdict, _, message = (*done.stdout.strip().split("\t", 2), "", "")[:3]
    return verdict, message or done.stderr.strip()


def _in_this_process(entry_address: int, options: str, clause: str) -> tuple[str, str]:
    """A Python device needs the interpreter. Afterwards it serves the checker, and not PyTorch."""
    message = ctypes.create_string_buffer(2000)
    code = ctypes.CDLL(str(LIBRARY)).graft_contract_check(
        ctypes.c_void_p(entry_address),
        os.fsencode(options),
        clause.encode(),
        message,
        ctypes.c_size_t(len(message)),
    )
    return VERDICTS.get(code, "fail"), message.value.decode()
