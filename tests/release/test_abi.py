"""A released ABI is for good. Each minor version has a folder with its layout, such as abi_1_0.

At its release a copy of the headers joins the layout, and the folder is never edited again.
"""

import re
import shutil
import subprocess
from pathlib import Path

import guide
import pytest
from starting import forked, graft_check
from support import ROOT, compile_plugin

FROZEN = Path(__file__).with_name("abi_1_0")
CURRENT = ROOT / "include"
NEVER_GROW = ("graft_span", "graft_value", "graft_option", "graft_instruction")
NEVER_GROW += ("graft_listed_primitive", "graft_work_id")


def facts_of(include, folder):
    """The size of each struct, the place of each field, and each constant."""
    headers = "".join(f"#include <graft/{path.name}>\n" for path in sorted(include.glob("*/*.h")))
    text = "".join(path.read_text() for path in sorted(include.glob("*/*.h")))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    lines = []
    for name, body in re.findall(r"struct (graft_\w+) \{(.*?)^\}", text, flags=re.S | re.M):
        lines.append(f'printf("sizeof {name} %zu\\n", sizeof({name}));')
        for declaration in body.replace("union {", "").replace("};", "").split(";")[:-1]:
            function = re.search(r"\(\*(\w+)\)", declaration)
            plain = re.findall(r"(\w+)(?:\[\w+\])?\s*(?:,|$)", declaration)
            for field in [function[1]] if function else plain:
                place = f"offsetof({name}, {field}), sizeof((({name} *)0)->{field})"
                lines.append(f'printf("{name}.{field} %zu+%zu\\n", {place});')
    for name in re.findall(r"(GRAFT_\w+)(?: =)? \d+\b", text):
        lines.append(f'printf("{name} %d\\n", {name});')
    source = f"{headers}#include <stdio.h>\nint main(void) {{ {' '.join(lines)} }}"
    command = ["cc", "-I", include, "-x", "c", "-", "-o", folder / "facts"]
    subprocess.run(command, input=source, text=True, check=True)
    printed = subprocess.run([folder / "facts"], capture_output=True, text=True, check=True).stdout
    return dict(line.rsplit(" ", 1) for line in printed.splitlines())


def layout_of(version):
    return dict(line.rsplit(" ", 1) for line in (version / "layout.txt").read_text().splitlines())


def breaches(include, folder, version=FROZEN):
    released, now = layout_of(version), facts_of(include, folder)

    def has_grown(key):
        may_grow = key.startswith("sizeof ") and key.split()[1] not in NEVER_GROW
        return (may_grow or key == "GRAFT_ABI_MINOR") and int(now.get(key, 0)) > int(released[key])

    return [key for key in released if now.get(key) != released[key] and not has_grown(key)]


def test_sizes_offsets_and_constants_are_those_released(tmp_path):
    released = [headers.parent for headers in FROZEN.parent.glob("abi_*/graft")]
    assert FROZEN in released
    for version in released:
        assert facts_of(version, tmp_path) == layout_of(version)
        assert breaches(CURRENT, tmp_path, version) == []


def test_this_minor_version_is_as_pinned(tmp_path, request):
    """So nothing is added unnoticed, nor to a version that has been released."""
    now = facts_of(CURRENT, tmp_path)
    version = FROZEN.with_name(f"abi_{now['GRAFT_ABI_MAJOR']}_{now['GRAFT_ABI_MINOR']}")
    if request.config.getoption("repin"):
        assert not (version / "graft").exists(), "it has been released; raise GRAFT_ABI_MINOR"
        version.mkdir(exist_ok=True)
        (version / "layout.txt").write_text("".join(f"{key} {now[key]}\n" for key in now))
    assert now == layout_of(version), "see `pytest tests/release/test_abi.py -k pinned --repin`"


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("} graft_memory_ops;", "void *later;\n} graft_memory_ops;", []),
        ("} graft_span;", "void *later;\n} graft_span;", ["sizeof graft_span"]),
        ("  uint64_t offset;", "  uint32_t offset;", ["graft_call.offset"]),
        ("GRAFT_DTYPE_BOOL = 1,", "GRAFT_DTYPE_BOOL = 22,", ["GRAFT_DTYPE_BOOL"]),
    ],
)
def test_a_breach_would_be_found(tmp_path, old, new, found):
    header = shutil.copytree(CURRENT, tmp_path / "include") / "graft/plugin.h"
    assert old in header.read_text()
    header.write_text(header.read_text().replace(old, new))
    assert breaches(tmp_path / "include", tmp_path) == found


def test_no_table_ends_in_padding(tmp_path):
    """A field that was added there would not change its struct_size."""
    facts = facts_of(CURRENT, tmp_path)
    tables = [key.partition(".")[0] for key in facts if key.endswith(".struct_size")]
    assert "graft_plugin" in tables
    for table in [*tables, "graft_kernel"]:
        places = [place for key, place in facts.items() if key.startswith(f"{table}.")]
        assert sum(map(int, places[-1].split("+"))) == int(facts[f"sizeof {table}"]), table


@pytest.mark.parametrize("header", ["plugin.h", "program.h", "attention.h", "sim.h"])
@pytest.mark.parametrize("language", ["c11", "c++11", "c++20"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_header_stands_alone(header, language, compiler):
    if not (program := shutil.which(compiler) or shutil.which(f"{compiler}-16")):
        pytest.skip(f"{compiler} is not installed")
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-fsyntax-only"]
    source = f"""#include <graft/{header}>
        static const graft_kernel rows[1] = {{{{"", 0, GRAFT_DTYPE_BIT(GRAFT_DTYPE_BOOL), 0, 0}}}};
        graft_kernel_ops kernels = GRAFT_KERNEL_OPS(rows);
        graft_status graft_addon_entry(const graft_host *host) {{
          return host ? GRAFT_DECLINED : NULL;
        }}\n"""
    choice = ["-x", language.rstrip("0123456789"), f"-std={language}"]
    subprocess.run(
        [program, *flags, *choice, "-I", CURRENT, "-"], input=source.encode(), check=True
    )


def build(library, include=FROZEN):
    """The guide's plugin, at its last step."""
    project = shutil.copytree(ROOT / "python/torch_graft/templates/c", library.parent / "project")
    for step in guide.steps():
        guide.take(step, project)
    first, *others = project.glob("src/*.c")
    return compile_plugin(first, library, *others, include=include)


def test_a_plugin_of_all_five_steps_built_against_1_0(tmp_path):
    tests = ["contract", "runtime/streams", "ops/add/float32", "ops/softmax/float32/forward"]
    tests += ["collectives/all_reduce/float32"]
    done = graft_check(build(tmp_path / "frozen.so"), "--quick", *(f"--only={t}" for t in tests))
    assert done.returncode == 0, done.stdout + done.stderr


ODD_BOOLS = """
    import torch_graft
    torch_graft.load_addon({addon!r})
    def odd(*values):
        return torch.tensor(values, dtype=torch.uint8).to("sim").view(torch.bool)
    def bytes_of(tensor):
        return tensor.view(torch.uint8).tolist()
    a, b = odd(9, 2, 0, 255, 1), odd(1, 1, 128, 1, 4, 1, 1, 0)
    print(bytes_of(a[1:].logical_and(b[:4])), bytes_of(a[1:].logical_and(b[::2])), bytes_of(a))
    a[1:4].bitwise_and_(b[:3])
    print(bytes_of(a), bytes_of(odd(1, 0).logical_and(odd(1, 1))))
    assert not torch.sim.route_counts()["fallback"]
"""


def test_a_kernel_built_against_1_0_gets_plain_bools(tmp_path):
    def outputs(name, include):
        addon = compile_plugin(ROOT / "tests/plugins/old_bools.c", tmp_path / name, include=include)
        return forked(ODD_BOOLS.format(addon=str(addon)), GRAFT_DEVICE="sim").stdout.splitlines()

    right = ["[1, 0, 1, 1] [1, 0, 1, 1] [9, 2, 0, 255, 1]", "[9, 1, 0, 1, 1] [1, 0]"]
    assert outputs("old.so", FROZEN)[:2] == right
    assert outputs("new.so", CURRENT)[0].startswith("[0, 0, 128, 1]")  # It gets the bytes.


def with_headers_changed(folder, header, pattern, replacement):
    path = shutil.copytree(FROZEN / "graft", folder / "graft") / header
    text, count = re.subn(pattern, replacement, path.read_text(), flags=re.M)
    assert count
    path.write_text(text)
    return build(folder / "changed.so", include=folder)


ROUTES = """
    x = torch.tensor([1.0, -2.0]).to("acme")
    assert (x + x).abs().tolist() == [2, 4]
    print(sorted(route for route, ops in torch.acme.route_counts().items() if ops))
"""


def test_a_plugin_with_longer_tables(tmp_path):
    tables = r"^\} graft_(plugin|kernel|\w+_ops);"
    longer = with_headers_changed(tmp_path, "plugin.h", tables, r"void *later[3]; \g<0>")
    assert "['kernel', 'program', 'transfer']" in forked(ROUTES, GRAFT_DEVICE=longer).stdout


def test_programs_of_another_version_fall_back(tmp_path):
    older = with_headers_changed(tmp_path, "program.h", "_VERSION 1$", "_VERSION 0")
    done = forked(ROUTES, GRAFT_DEVICE=older)
    assert "['fallback', 'kernel', 'transfer']" in done.stdout
    assert "another version of graft/program.h" in done.stderr
