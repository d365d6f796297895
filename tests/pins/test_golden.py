"""The IR and the source of a few ops, for both schedules."""

import re
from pathlib import Path

import pytest
from support import ROOT, run

HERE = Path(__file__).parent


def test_programs_print_as_pinned(repins):
    done = run(HERE / "printing.py", GRAFT_PRINT_PROGRAMS=1, GRAFT_FALLBACK="error")
    assert done.returncode == 0, done.stderr
    printed = dict(part.split("\n", 1) for part in done.stderr.split("\f")[1:])
    if repins:
        for name, text in printed.items():
            (HERE / "golden" / f"{name}.txt").write_text(text)
    pinned = {path.stem: path.read_text() for path in (HERE / "golden").iterdir()}
    assert printed.keys() == pinned.keys()
    for name, text in printed.items():
        assert text == pinned[name], f"{name} has changed. If that is meant, run `make pins`."


def listings(page):
    return re.findall(r"^```\w*\n(.*?)^```", page.read_text(), flags=re.M | re.S)


@pytest.mark.parametrize(
    ("page", "golden", "start", "count"),
    [
        ("life-of-an-op", "add.gpu", ("/* aten", "schedule", "typedef"), 3),
        ("tensor-ir", "addmm.gpu", ("/* aten", "%"), 2),
        ("kernel-ir", "column_sum.gpu", ("%", "schedule"), 2),
    ],
)
def test_the_manual_shows_what_is_printed(page, golden, start, count):
    shown = [
        each for each in listings(ROOT / f"docs/internals/{page}.md") if each.startswith(start)
    ]
    assert len(shown) == count
    for listing in shown:
        assert listing in (HERE / "golden" / f"{golden}.txt").read_text(), f"{page}.md is stale"
