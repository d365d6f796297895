"""What the compiler does today, on `dry`, which runs nothing. `make pins` rewrites the pins."""

import importlib.metadata
import zlib
from pathlib import Path

import pytest


@pytest.fixture
def repins(request):
    return request.config.getoption("repin")


@pytest.fixture
def assert_pinned(repins):
    """Compares rows of `name: (outcome, workload)` with a file.

    The workload is what PyTorch asked of Graft, and the file has its hash. With other versions of
    the packages than the file names, a row whose workload has changed is left out.
    """

    def check(file_name, rows, packages):
        path = Path(__file__).parent / file_name
        versions = [f"{name} {importlib.metadata.version(name)}" for name in packages]
        heading = "# From `make pins`, with " + ", ".join(versions)
        found = {
            name: (*outcome, f"{zlib.crc32(repr(workload).encode()):08x}")
            for name, (outcome, workload) in rows.items()
        }
        if repins:
            lines = [" ".join([name, *row]) for name, row in sorted(found.items())]
            path.write_text("\n".join([heading, *lines, ""]))
        pinned_heading, *lines = path.read_text().splitlines()
        pinned = {name: tuple(row) for name, *row in map(str.split, lines)}
        names = pinned.keys() | found.keys()
        if pinned_heading != heading:
            names = {n for n in pinned.keys() & found.keys() if pinned[n][-1] == found[n][-1]}
        assert names, "No row can be compared with these packages. Run `make pins`."
        changes = [
            f"{name}: {pinned.get(name, ())[:-1]} has become {found.get(name, ())[:-1]}"
            for name in sorted(names)
            if pinned.get(name, ())[:-1] != found.get(name, ())[:-1]
        ]
        assert not changes, "\n".join([*changes, "If that is meant, run `make pins`."])

    return check
