"""`graft devices`, and the command itself. test_bridge_cache.py has `graft build`."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from starting import assert_told, graft, plugin, vendor
from support import run


def listing(done):
    """Each plugin's name, state and place."""
    lines = done.stdout.splitlines()
    pairs = zip(lines[::2], lines[1::2], strict=True)
    return [(*first.split(maxsplit=1), second.strip()) for first, second in pairs]


def states(done):
    return {name: state for name, state, _ in listing(done)}


def test_the_installed_command_lists_the_bundled_devices():
    command = Path(sysconfig.get_path("scripts"), "graft")
    done = subprocess.run([command, "devices"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert states(done)["host"].startswith("1 device, kernels for ")
    assert states(done)["sim"].startswith("2 devices, streams, kernels for ")
    for name, _, place in listing(done):
        origin, path = place.split(": ")
        assert (
            origin in ("bundled", "xla_cpu_pjrt")
            and Path(path).stem == name
            and Path(path).is_file()
        )


def test_ocl_says_what_is_missing(tmp_path):
    """With no driver listed, that is the driver, unless this machine lacks more."""
    state = states(graft("devices", OCL_ICD_VENDORS=tmp_path))["ocl"]
    assert state.startswith("unusable: ")
    assert re.search(r"on Debian, (pocl-opencl-icd|ocl-icd-libopencl1|ocl-icd-opencl-dev)", state)


@pytest.mark.parametrize(("arguments", "status"), [([], 2), (["dance"], 2), (["--help"], 0)])
def test_usage(arguments, status):
    done = run("-m", "torch_graft", *arguments)
    assert done.returncode == status
    assert (done.stderr if status else done.stdout).startswith("usage: graft")


def test_every_plugin_is_listed_with_why_it_is_unusable(tmp_path):
    faults = {
        "absent": ({"DEVICES": 0}, "absent found no device"),
        "broken": ({"target": ":PLUGIN"}, "is broken (AttributeError"),
        "crashing": ({"IN_PROBE": "*(volatile int *)0 = 1"}, "it crashed"),
        "exiting": ({"IN_PROBE": "_exit(0)"}, "it crashed"),
        "failing": ({"IN_PROBE": r'FAIL("no\npower\033[0m")'}, r"failed: no\npower\x1b[0m"),
        "future": ({"MAJOR": 2}, "upgrade Graft"),
        "nn": ({}, "'nn' is reserved"),
    }
    for name, (macros, _) in faults.items():
        vendor(tmp_path, name, **macros)
    twins = [vendor(tmp_path, "twin", package) for package in ("first", "second")]
    library = vendor(tmp_path, DEVICES=3, IN_OPEN="abort()")

    # Listing needs neither the bridge nor an open device.
    done = graft("devices", PYTHONPATH=tmp_path, GRAFT_CACHE_DIR=tmp_path / "cache", CXX="false")
    assert (done.returncode, done.stderr) == (0, "")
    assert set(states(done)) == {
        *faults,
        "twin",
        "acme",
        "host",
        "nv",
        "ocl",
        "pjrt",
        "sim",
        "xla_cpu_pjrt",
    }
    assert ("acme", "3 devices", f"acme_graft: {library}") in listing(done)
    for name, (_, reason) in faults.items():
        assert states(done)[name].startswith("unusable: ") and reason in states(done)[name]
    assert "2 plugins are named 'twin'" in states(done)["twin"]
    assert all(str(twin) in done.stdout for twin in twins)


def test_a_probe_that_hangs_does_not_end_the_list(tmp_path):
    vendor(tmp_path, IN_PROBE="for (;;) pause()")
    library = plugin(tmp_path / "zenith.so", "zenith")
    before = "cli.listing.PROBE_LIMIT_SECONDS = 2"
    done = graft("devices", before=before, PYTHONPATH=tmp_path, GRAFT_DEVICE=library)
    assert "hung while loading or probing" in states(done)["acme"]
    assert listing(done)[-1][2] == f"path: {library}"


def test_a_selected_path_is_listed(tmp_path):
    done = graft("devices", GRAFT_DEVICE=plugin(tmp_path / "größe \udcff.so"))
    assert done.returncode == 0
    assert listing(done)[-1] == ("acme", "1 device", rf"path: {tmp_path}/größe \udcff.so")


def test_options_reach_only_the_plugin_that_would_be_selected(tmp_path):
    vendor(tmp_path, DEVICES="1 + (int32_t)option_count")
    settings = {"PYTHONPATH": tmp_path, "GRAFT_OPTIONS": "devices=5"}
    named = states(graft("devices", GRAFT_DEVICE=" SIM ", **settings))
    assert named["sim"].startswith("5 devices") and named["acme"] == "1 device"
    unnamed = states(graft("devices", **settings))
    assert unnamed["sim"].startswith("2 devices") and unnamed["acme"] == "2 devices"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"GRAFT_DEVICE": "smi"}, "there is no device named 'smi'"),
        ({"GRAFT_DEVICE": "./absent.so"}, "selects './absent.so', which is unusable"),
        ({"GRAFT_DEVICE": "sim", "GRAFT_OPTIONS": "x"}, "selects 'sim', which is unusable"),
    ],
)
def test_the_status_is_1_if_the_selection_is_unusable(variables, message):
    done = graft("devices", **variables)
    assert done.returncode == 1
    assert_told(done, message)
    assert states(done)["host"].startswith("1 device")
