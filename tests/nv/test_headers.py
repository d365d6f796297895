"""nv declares what it uses of NVIDIA's libraries itself. That has to agree with their headers."""

import ctypes
import re
import subprocess

import pytest
import standin
from support import ROOT

NV = ROOT / "devices/nv"
TYPES = re.sub(r"/\*.*?\*/", "", (NV / "types.h").read_text(), flags=re.DOTALL)
THEIRS = "#include <cuda.h>\n#include <cublasLt.h>\n#include <nvrtc.h>\n"
LISTS = {"cu": "DRIVER", "nvrtc": "NVRTC", "cublasLt": "CUBLASLT"}


def output_of(folder, head, statements):
    source = f"#include <stdio.h>\n#include <stddef.h>\n{head}\nint main(void) {{\n{statements}\n}}"
    flags = [*standin.C_FLAGS, *standin.header_flags(), f"-I{NV}", "-o", folder / "program"]
    subprocess.run(["cc", *flags, "-x", "c", "-"], input=source, text=True, check=True)
    return subprocess.run([folder / "program"], capture_output=True, text=True, check=True).stdout


def test_constants_types_and_layouts(tmp_path):
    constants = re.findall(r"(\w+) =", TYPES)
    types = re.findall(r"typedef (?:[^{;]*\{[^}]*\})?[^;]*?(\w+);", TYPES)
    fields = [
        (struct, field)
        for body, struct in re.findall(r"typedef struct \w+ \{([^}]*)\} (\w+);", TYPES)
        for field in re.findall(r"(\w+)(?:\[\d+\])?;", body)
    ]
    assert len(types) == TYPES.count("typedef") and constants and fields
    facts = constants + [f"{measure}({t})" for t in types for measure in ("sizeof", "_Alignof")]
    facts += [f"__builtin_classify_type(({t}){{0}})" for t in types]
    facts += [f"offsetof({struct}, {field})" for struct, field in fields]
    facts += [f"sizeof(({struct} *)0)->{field}" for struct, field in fields]
    statements = "\n".join(f'printf("{fact} %lld\\n", (long long){fact});' for fact in facts)
    ours, theirs = (output_of(tmp_path, h, statements) for h in ('#include "types.h"', THEIRS))
    assert ours.splitlines() == theirs.splitlines()


@pytest.mark.parametrize("prefix", LISTS)
def test_prototypes_and_symbols(tmp_path, prefix):
    """The header renames a function whose plain symbol is an old version with other types."""
    head = f"""{THEIRS}#include "functions.h"
        #define TEXT(word) #word
        #define EXPANDED(word) TEXT(word)
        #define CHECK(result, name, parameters) \\
          printf("%s %s %d\\n", "{prefix}" #name, EXPANDED({prefix}##name), \\
                 __builtin_types_compatible_p(__typeof__({prefix}##name), result parameters));"""
    printed = output_of(tmp_path, head, f"NV_{LISTS[prefix]}_FUNCTIONS(CHECK)")
    rows = [line.split() for line in printed.splitlines()]
    assert rows and [name for name, _, agrees in rows if agrees != "1"] == []
    # CUDA 12's drivers lack the second version of this one, which has the same types.
    assert {name for name, symbol, _ in rows if name != symbol} <= {"cuEventElapsedTime"}
    if prefix != "cu":  # No wheel has the driver.
        library = ctypes.CDLL(str(standin.in_nvidia_wheels(f"lib/lib{prefix}.so.*")[-1]))
        assert [name for name, _, _ in rows if not hasattr(library, name)] == []
