"""What a training step asks of the driver, in a dry run."""

import json

import pytest
from steps import count_step
from support import ROOT, run


@pytest.fixture(scope="module")
def dry(dev):
    settings = {"STANDIN_DRY": 1, "GRAFT_FALLBACK": "error", "PYTHONPATH": ROOT / "tests"}
    done = run(ROOT / "tests/nv/steps.py", **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_dry_run_counts_what_a_real_one_does(dry):
    assert dry["float32"] == count_step("float32")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_step_has_no_hidden_read(dry, dtype):
    assert dry[dtype]["hidden_reads"] == 0
    assert dry[dtype]["syncs"] <= 1  # Transformers reads whether the sequences are packed.


def test_adamw_takes_each_of_its_eight_ops_in_one_launch(dry):
    assert dry["float32"]["optimizer"] == 8


def test_all_products_of_a_bfloat16_step_are_bfloat16(dry):
    assert set(dry["bfloat16"]) == {"kernels", "optimizer", "syncs", "hidden_reads", "bfloat16"}
    # Nor has any become a kernel.
    assert dry["bfloat16"]["bfloat16"] >= dry["float32"]["float32"]


def test_a_full_size_step_takes_at_most_700_launches(dry):
    counts = dry["full size"]
    assert counts["kernels"] + counts["float32"] <= 700
    assert counts["optimizer"] <= 40
