"""The build checks the formula files, natively and when it cross-compiles."""

import re
import shutil

import pytest
from starting import forked
from support import ROOT
from test_c import call

SETTINGS = {"native": [], "cross": ["-DCMAKE_SYSTEM_NAME=Linux"]}


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """For each kind of build, a project of only the formulas, which has been built once."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in SETTINGS}
    top = (ROOT / "CMakeLists.txt").read_text().partition("add_subdirectory(")[0]
    for kind, folder in folders.items():
        for name in ("compiler", "include", "runtime"):
            shutil.copytree(ROOT / name, folder / name)
        (folder / "CMakeLists.txt").write_text(f"{top}add_subdirectory(compiler/ops ops)\n")
        for command in (
            ("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *SETTINGS[kind]),
            ("cmake", "--build", folder / "build"),
        ):
            succeeded, output = call(*command)
            assert succeeded, output
    return folders


def generated(tree):
    return (tree / "build/ops/formulas.c").read_text()


def test_a_cross_build_makes_the_same_tables_with_the_host_compiler(trees):
    assert "GRAFT_BUILD_CC:FILEPATH=/" in (trees["cross"] / "build/CMakeCache.txt").read_text()
    assert generated(trees["cross"]) == generated(trees["native"])


def test_pytorch_has_each_op_and_argument(trees):
    """The build has no PyTorch to ask, and a lowering that it lacks would only never run."""
    tables = generated(trees["native"])
    arguments = re.findall(r'^\{"(\w+)", \d+, \d\},$', tables, re.MULTILINE)
    rows = re.findall(r'^\{"aten::([\w.]+)", \d+, \d+, \d, (\d+), (\d+),', tables, re.MULTILINE)
    assert len(rows) > 400
    known = [(op, arguments[int(first) :][: int(count)]) for op, first, count in rows]
    source = f"""
        for op, names in {known!r}:
            name, _, overload = op.partition(".")
            schema = getattr(getattr(torch.ops.aten, name), overload or "default")._schema
            assert set(names) <= {{each.name for each in schema.arguments}}, (schema, names)
    """
    forked(source)


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize(
    ("mistake", "error"),
    [("slef", "unknown name 'slef'"), ("max(self)", "'max' takes 2 arguments, not 1")],
)
def test_a_mistake_in_a_branch_that_is_never_taken_fails_the_build(trees, kind, mistake, error):
    path = trees[kind] / "compiler/ops/activations.formula"
    sound = (ROOT / "compiler/ops/activations.formula").read_text()
    path.write_text(f"{sound}op relu(self) on numbers as result = false ? {mistake} : self;\n")
    succeeded, output = call("cmake", "--build", trees[kind] / "build")
    assert not succeeded
    assert f"{path}:{len(sound.splitlines()) + 1}: error: {error}" in output
