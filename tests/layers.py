"""Finds what breaks the order of libgraft's folders. See docs/internals/architecture.md.

A folder may use only those below it, so no cycle can cross a folder.
"""

import re
import subprocess
from pathlib import Path

RUNTIME = ["base", "device", "memory", "copy", "dispatch", "router", "collectives", "backend"]
COMPILER = ["ir", "lang", "ops", "passes", "schedule", "kernel", "templates", "emit"]
COMPILER += ["buckets", "exec"]
LAYERS = [f"runtime/{name}" for name in RUNTIME] + [f"compiler/{name}" for name in COMPILER]
OBJECTS = "runtime/CMakeFiles/graft.dir"  # In a build folder.


def rank(path: str) -> int:
    """From the bottom. The compiler's public headers stand with its top layer."""
    if re.fullmatch(r"compiler/\w+\.h", path):
        return len(LAYERS) - 1
    folder = "/".join(path.split("/")[:2])
    assert folder in LAYERS, f"{path} is in none of the layers"
    return LAYERS.index(folder)


def upward_calls(build: Path) -> list[str]:
    """By the symbols of the objects that CMake has built there, which no declaration can hide."""
    objects = build / OBJECTS
    homes, uses = {}, []
    for path in sorted(objects.rglob("*.c.o")):
        name = str(path.relative_to(objects)).removesuffix(".o")
        source = name.removeprefix("__/") if name.startswith("__/") else f"runtime/{name}"
        for line in subprocess.check_output(["nm", "-gP", path], text=True).splitlines():
            symbol, kind = line.split()[:2]
            if kind in "Uwv":
                uses.append((source, symbol))
            else:
                homes[symbol] = source
    calls = [(source, symbol, homes[symbol]) for source, symbol in uses if symbol in homes]
    assert calls, f"nm finds no call between the objects in {objects}"
    return [
        f"{user} uses {name} of {home}" for user, name, home in calls if rank(home) > rank(user)
    ]


def includes(path: Path) -> list[str]:
    return re.findall(r'^#include "((?:runtime|compiler)/.*)"', path.read_text(), re.MULTILINE)


def upward_includes(root: Path) -> list[str]:
    """A struct or an inline function of a higher layer leaves no symbol."""
    return [
        f"{path.relative_to(root)} includes {header}"
        for layer in LAYERS
        for path in sorted((root / layer).rglob("*.[ch]"))
        for header in includes(path)
        if rank(header) > LAYERS.index(layer)
    ]
