"""`graft tune`, and the files that it writes."""

import json
import re
import shutil

import pytest
from starting import assert_told, forked, graft
from torch_graft._startup import discovery

ON_DEVICE = {"GRAFT_FALLBACK": "error"}
KEY = "float32[200,150;130] = float32[130,0;1] * float32[0,1;150] -> float32[150,1;0]"
PRODUCT = """
    import torch
    a, b = torch.randint(-3, 4, (200, 130)).float(), torch.randint(-3, 4, (130, 150)).float()
    assert torch.equal((a.to("ocl") @ b.to("ocl")).cpu(), a @ b)
"""


@pytest.fixture(scope="module")
def description():
    return forked(
        "import torch; print(torch.ocl.get_device_name())", GRAFT_DEVICE="ocl"
    ).stdout.splitlines()[0]


def write_file(path, description, tiling):
    path.write_text(json.dumps({"format": 1, "devices": {description: {KEY: tiling}}}))
    return path


def tune(folder, out, **settings):
    words = ("--device", "ocl", "--out", str(out), str(folder / "script.py"))
    return graft("tune", *words, **settings)


def blocks(device="ocl", **settings):
    done = forked(PRODUCT, GRAFT_DEVICE=device, GRAFT_PRINT_PROGRAMS="1", **ON_DEVICE, **settings)
    found = re.search(r"rows=(\d+)/(\d+) columns=\d+/(\d+) depth=\d+/(\d+)", done.stderr)
    return tuple(map(int, found.groups()))


def test_a_shipped_file_is_used_and_the_users_takes_precedence(description, tmp_path):
    plugin = shutil.copy(
        next(c for c in discovery.bundled() if c.name == "ocl").path(), tmp_path / "chip.so"
    )
    tiling = {"vector_factor": 2, "rows": 12, "columns": 16, "depth": 32}
    write_file(tmp_path / "chip.tuning.json", description, tiling)
    assert blocks(plugin) == (200, 12, 16, 32)

    users = write_file(tmp_path / "mine.json", description, tiling | {"vector_factor": 1})
    assert blocks(plugin, GRAFT_TUNING=users) == (150, 12, 16, 32)

    elsewhere = write_file(tmp_path / "other.json", "another chip", tiling)
    assert blocks(GRAFT_TUNING=elsewhere) == blocks()


def test_a_gpu_heeds_the_rows(description, tmp_path):
    file = write_file(tmp_path / "t.json", description, {"rows": 96})
    assert blocks(GRAFT_OPTIONS="lanes=64")[1] == 32
    assert blocks(GRAFT_OPTIONS="lanes=64", GRAFT_TUNING=file)[1] == 64


@pytest.mark.parametrize("size", [1, 2**20])
def test_a_tiling_that_does_not_fit_still_gives_right_values(description, tmp_path, size):
    tiling = {"rows": size, "columns": size, "depth": size}
    _, rows, columns, _ = blocks(GRAFT_TUNING=write_file(tmp_path / "t.json", description, tiling))
    assert (rows <= 6 and columns <= 16) == (size == 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ('{"format": 2, "devices": {}}', "its format is 2"),
        ('{"format": 1, "devices": {"a": {"k": {"row": 1}}}}', "'row' is not known"),
        ('{"format": 1, "devices": {"a": {"k": {"rows": -1}}}}', "rows of k is not a whole number"),
    ],
)
def test_a_bad_file_is_refused_and_left_as_it_is(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    (tmp_path / "script.py").write_text("raise SystemExit('it ran')")
    assert_told(tune(tmp_path, tmp_path / "bad.json"), "bad.json", cause)
    assert (tmp_path / "bad.json").read_text() == text


def test_tuning_searches_the_hot_product_and_keeps_other_devices(description, tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch\n"
        "a, b = torch.ones(200, 130, device='ocl'), torch.ones(130, 150, device='ocl')\n"
        "for _ in range(500): a @ b\n"
        "a[:40] @ b\n"
    )
    out = write_file(tmp_path / "out.json", "another chip", {"rows": 12})
    done = tune(tmp_path, out, **ON_DEVICE)
    assert "searched 1 of 2 products" in done.stderr
    devices = json.loads(out.read_text())["devices"]
    assert devices["another chip"] == {KEY: {"rows": 12}}
    assert devices[description].keys() <= {KEY}
    blocks(GRAFT_TUNING=out)


def test_a_script_with_no_product_writes_nothing(tmp_path):
    (tmp_path / "script.py").write_text("import torch; torch.ones(3, device='ocl') + 1")
    assert_told(tune(tmp_path, tmp_path / "out.json"), "nothing to tune")
    assert not (tmp_path / "out.json").exists()
