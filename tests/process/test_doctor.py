"""`graft doctor` says what a bug report needs, whichever part is broken."""

import shutil

import pytest
from starting import graft, plugin
from support import needs_wheel

# Real libraries take seconds to import. tests/libraries surveys those.
NO_LIBRARIES = "from torch_graft import _integrations; _integrations.HOOKS.clear()"
MOCK_LIBRARIES = f"""
{NO_LIBRARIES}
import sys, types
def hook(module, changes):
    if module.__name__ == "sched":
        raise AttributeError("sched.device is gone")
    if module.__name__ == "colorsys":
        changes.record(list)
for name in ("colorsys", "graphlib", "sched", "absent"):
    _integrations.HOOKS[name] = {{name: "hook"}}
    sys.modules[f"torch_graft._integrations.{{name}}"] = types.SimpleNamespace(hook=hook)
"""


def doctor(*arguments, before=NO_LIBRARIES, **settings):
    """The status, and the text under each label."""
    done = graft("doctor", *arguments, before=before, **settings)
    assert done.stderr == "" and len(done.stdout.splitlines()) <= 24, done.stdout + done.stderr
    rows, label = {}, None
    for line in done.stdout.splitlines():
        label = line[:14].strip() or label
        rows[label] = f"{rows.get(label, '')}{line[14:]}\n"
    return done.returncode, rows


def test_a_working_device():
    status, rows = doctor(GRAFT_DEVICE="sim", GRAFT_OPTIONS="devices=3")
    assert status == 0 and {"Graft", "Python", "PyTorch", "Compiler"} < rows.keys(), rows
    assert "GRAFT_OPTIONS=devices=3" in rows["Variables"] and "AUTOLOAD" not in rows["Variables"]
    assert rows["Plugin"].startswith("sim (bundled)") and "bridge-torch" in rows["Bridge"]
    assert rows["Steps"].startswith("memory, streams, kernels for")
    assert rows["Devices"].startswith("3 x ") and "a first op is right" in rows["Devices"]


def test_the_steps_that_a_plugin_lacks(tmp_path):
    status, rows = doctor("--device", str(plugin(tmp_path / "acme.so")))
    assert (status, rows["Steps"]) == (0, "memory; no streams, kernels, programs, collectives\n")


def test_each_integration_has_a_state_even_with_no_device():
    status, rows = doctor(before=MOCK_LIBRARIES)
    assert status == 1 and rows["Plugin"].startswith("none is selected")
    assert rows["Integrations"].splitlines() == [
        "applied: colorsys",
        "not needed: graphlib",
        "not installed: absent",
        "FAILED: sched: AttributeError: sched.device is gone",
    ]


@pytest.mark.parametrize(
    ("fault", "label", "phrase"),
    [
        ({"IN_PROBE": "abort()"}, "Plugin", "it crashed with SIGABRT"),
        ({"IN_OPEN": 'FAIL("no firmware")'}, "Devices", "no firmware"),
    ],
)
def test_a_broken_device(fault, label, phrase, tmp_path):
    status, rows = doctor(GRAFT_DEVICE=plugin(tmp_path / "acme.so", **fault))
    assert status == 1 and rows[label].startswith("FAILED") and phrase in rows[label], rows
    assert "bridge-torch" in rows["Bridge"]


@needs_wheel
def test_a_bridge_that_is_missing_damaged_or_cannot_be_built(tmp_path):
    settings = {"GRAFT_DEVICE": "sim", "GRAFT_CACHE_DIR": tmp_path}
    status, rows = doctor(**settings)
    assert status == 0 and "not built yet" in rows["Bridge"] and not list(tmp_path.iterdir())

    status, rows = doctor(CXX="absent++", **settings)
    assert status == 1 and "no C++ compiler" in rows["Bridge"]

    bridge = shutil.copy(graft("build").stdout.strip(), tmp_path)
    with open(bridge, "r+b") as file:  # noqa: PTH123
        file.truncate(3 * 2**19)
    (tmp_path / "kernels/sim").mkdir(parents=True)
    (tmp_path / "kernels/sim/one").write_bytes(bytes(2**20))
    status, rows = doctor(**settings)
    assert status == 1 and "is damaged" in rows["Bridge"] and "memory" in rows["Steps"]
    assert "bridges: 1 file, 1.5 MiB; kernels: 1 file, 1.0 MiB" in rows["Caches"]
