"""nv declares what it uses of NVIDIA's libraries itself. That has to agree with their headers."""

import ctypes

import declarations
import pytest
import standin
from support import ROOT

NV = ROOT / "devices/nv"
THEIRS = "#include <cuda.h>\n#include <cublasLt.h>\n#include <nvrtc.h>\n"
LISTS = {"cu": "DRIVER", "nvrtc": "NVRTC", "cublasLt": "CUBLASLT"}


def flags():
    return [*standin.header_flags(), f"-I{NV}"]


def test_constants_types_and_layouts(tmp_path):
    assert declarations.differences(NV / "types.h", THEIRS, flags(), tmp_path) == []


@pytest.mark.parametrize("prefix", LISTS)
def test_prototypes_and_symbols(tmp_path, prefix):
    """The header renames a function whose plain symbol is an old version with other types."""
    head = f"""{THEIRS}#include "functions.h"
        #define TEXT(word) #word
        #define EXPANDED(word) TEXT(word)
        #define CHECK(result, name, parameters) \\
          printf("%s %s %d\\n", "{prefix}" #name, EXPANDED({prefix}##name), \\
                 __builtin_types_compatible_p(__typeof__({prefix}##name), result parameters));"""
    calls = f"NV_{LISTS[prefix]}_FUNCTIONS(CHECK)"
    rows = [line.split() for line in declarations.output_of(head, calls, flags(), tmp_path)]
    assert rows and [name for name, _, agrees in rows if agrees != "1"] == []
    # CUDA 12's drivers lack the second version of this one, which has the same types.
    assert {name for name, symbol, _ in rows if name != symbol} <= {"cuEventElapsedTime"}
    if prefix != "cu":  # No wheel has the driver.
        library = ctypes.CDLL(str(standin.in_nvidia_wheels(f"lib/lib{prefix}.so.*")[-1]))
        assert [name for name, _, _ in rows if not hasattr(library, name)] == []
