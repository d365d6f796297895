"""The tree keeps its shape. test_c.py checks the calls, in the objects that it builds."""

import re
import subprocess
from collections import Counter

import layers
from support import ROOT
from torch_graft._paths import BUILT_FOLDER

MAX_FILES = 35  # In one folder. Aim for 30.


def test_no_layer_includes_one_above_it():
    assert not layers.upward_includes(ROOT)


def test_an_upward_call_and_include_are_named(tmp_path):
    sources = {
        "runtime/base/low.c": "void high(void); void low(void) { high(); }",
        "compiler/ir/high.c": "void low(void); void high(void) { low(); }",
        "runtime/device/low.h": '#include "runtime/base/a.h"\n#include "runtime/memory/b.h"\n',
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    for name, built in (
        ("runtime/base/low.c", "base/low.c.o"),
        ("compiler/ir/high.c", "__/compiler/ir/high.c.o"),
    ):
        target = tmp_path / layers.OBJECTS / built
        target.parent.mkdir(parents=True)
        subprocess.run(["cc", "-c", tmp_path / name, "-o", target], check=True)
    assert layers.upward_calls(tmp_path) == ["runtime/base/low.c uses high of compiler/ir/high.c"]
    assert layers.upward_includes(tmp_path) == ["runtime/device/low.h includes runtime/memory/b.h"]


def test_the_bridge_and_the_extension_include_only_the_api():
    sources = [*(ROOT / "bridge").rglob("*.*"), *(ROOT / "python").rglob("*.[ch]")]
    assert {header for path in sources for header in layers.includes(path)} == {"runtime/api.h"}


def test_the_library_exports_only_what_the_api_marks():
    command = ["cc", "-E", "-DGRAFT_EXPORTS", "-I.", "-Iinclude", "runtime/api.h"]
    declarations = subprocess.check_output(command, cwd=ROOT, text=True)
    marked = re.findall(r'visibility\("default"\)[^;]*?\b(graft_\w+)[(;]', declarations)
    library = BUILT_FOLDER / "libgraft.so"
    symbols = subprocess.check_output(["nm", "-DP", "--defined-only", library], text=True)
    assert {*re.findall(r"^graft\w+", symbols, re.MULTILINE)} == {*marked} - {
        "graft_plugin_entry",
        "graft_addon_entry",
    }


def test_the_bridge_stays_small():
    """It holds only what PyTorch accepts in no other form, and each user compiles it."""
    paths = [path for path in (ROOT / "bridge").rglob("*") if path.is_file()]
    assert sum(len(path.read_text().splitlines()) for path in paths) < 5800


def test_a_gpus_plugin_stays_small():
    """What a second vendor would need too belongs in the compiler or in devices/common."""
    paths = (ROOT / "devices/nv").iterdir()
    assert sum(len(path.read_text().splitlines()) for path in paths) <= 1000


def test_no_folder_is_crowded():
    tops = "bridge", "compiler", "contract", "devices", "python", "runtime", "tests"
    paths = [path for top in tops for path in (ROOT / top).rglob("*")]
    counts = Counter(path.parent for path in paths if path.suffix in (".c", ".cpp", ".h", ".py"))
    assert not {folder: count for folder, count in counts.items() if count > MAX_FILES}


def test_make_quick_names_tests_that_exist():
    recipes = subprocess.check_output(["make", "--dry-run", "quick"], cwd=ROOT, text=True)
    named = re.findall(r"'(tests/[^':]+)(?:::(\w+))?", recipes)
    assert len(named) > 20
    for path, test in named:
        assert (ROOT / path).exists()
        assert not test or f"def {test}(" in (ROOT / path).read_text()
