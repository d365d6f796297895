"""The IR and the source of a few ops, for both schedules."""

from pathlib import Path

from support import run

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
