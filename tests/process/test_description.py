"""A mistake in a description file gets its place, and the nearest valid name."""

import pytest
from starting import graft_check

SOUND = """\
# flaot32 and softmaxx, in a comment
dtypes = ["float32",
          "int64"]
compile_backends = ["eager"]

[[skip]]
ops = ["add"]
reason = "dtypes"

[[skip]]
ops = ["softmax"]
dtypes = ["float32"]
reason = "slow"

[[tolerance]]
rtol = 1e-3
atol = 1e-4
reason = "fast maths"
"""


def describe(tmp_path, contents, **variables):
    path = tmp_path / "device.toml"
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return graft_check("sim", "--list", "--only", "ops/sin", "--description", path, **variables)


AS_TYPED = """\
dtypes = ["torch.float", " Long"]
collective_ranks = "3"
compile_backends = ["Eager"]

[[tolerance]]
ops = ["Softmax"]
dtypes = ["FP32"]
rtol = "1e-3"
atol = "0"
reason = "fast maths"
"""


@pytest.mark.parametrize("contents", [SOUND, "\ufeff" + SOUND.replace("\n", "\r\n"), AS_TYPED])
def test_a_sound_file_is_read(tmp_path, contents):
    done = describe(tmp_path, contents)
    assert {name.split("/")[2] for name in done.stdout.split()} == {"float32", "int64"}


@pytest.mark.parametrize(
    ("right", "wrong", "line", "phrase"),
    [
        ('"int64"]', '"flaot32"]', 3, "unknown dtype 'flaot32'; did you mean 'float32'?"),
        ('"int64"]', '"halve"]', 3, "did you mean 'float16'?"),
        ('["softmax"]', '["softmaxx"]', 11, "skip #2, ops #1: unknown op 'softmaxx'; did you"),
        ('["softmax"]', '["aten::softmax"]', 11, "did you mean 'softmax'?"),
        ('dtypes = ["float32"]', 'dtype = ["float32"]', 12, "did you mean 'dtypes'?"),
        ("[[tolerance]]", "[[tolerances]]", 15, "did you mean 'tolerance'?"),
        ("[[tolerance]]", "[tolerance]", 15, "expected [[tolerance]]"),
        ('["eager"]', '["eagre"]', 4, "did you mean 'eager'?"),
        ('["softmax"]', '"softmax"', 11, "expected a list"),
        ('["softmax"]', "[]", 11, "the list is empty"),
        ('reason = "slow"', "", 11, "'reason' is missing"),
        ('reason = "slow"', 'reason = " "', 13, "the text is empty"),
        ('ops = ["add"]', "", 8, "it would cover every test"),
        ("1e-4", "nan", 17, "expected a finite number"),
        ("1e-4", '"small"', 17, "expected a finite number"),
        ('"slow"', "slow", 13, "not valid TOML: Invalid value, in 'reason = slow'"),
        ('"slow"', '\xa0"slow"', 13, "a plain character in place of the NO-BREAK SPACE"),
        ('"slow"', "\u201cslow\u201d", 13, "in place of the LEFT DOUBLE QUOTATION MARK"),
    ],
)
def test_a_mistake_is_placed(tmp_path, right, wrong, line, phrase):
    done = describe(tmp_path, SOUND.replace(right, wrong))
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"device.toml:{line}: " in done.stderr and phrase in done.stderr, done.stderr


def test_a_dtype_that_the_plugin_lacks_cannot_be_declared(tmp_path):
    done = describe(tmp_path, SOUND, GRAFT_OPTIONS="missing_dtypes=float32+int64")
    assert "device.toml:2: " in done.stderr and "float32 is not among" in done.stderr


@pytest.mark.parametrize(
    ("contents", "backends"),
    [("", {"graft"}), ("compile_backends = ['eager', 'inductor']", {"eager", "inductor"})],
)
def test_the_listed_compile_backends_are_tested(tmp_path, contents, backends):
    (path := tmp_path / "device.toml").write_text(contents)
    done = graft_check("sim", "--list", "--only", "compile", "--description", path)
    assert {name.split("/")[1] for name in done.stdout.split()} == backends


def test_another_encoding_is_named(tmp_path):
    assert "save it as UTF-8" in describe(tmp_path, SOUND.encode("utf-16")).stderr
