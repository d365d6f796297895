"""ocl and pjrt declare what they use of their APIs, which has to agree with the real headers."""

import importlib.util
import re
from pathlib import Path

import declarations
import pytest
from support import ROOT

HEADERS = {"ocl": ROOT / "devices/ocl/opencl.h", "pjrt": ROOT / "devices/pjrt/c_api.h"}


def differences(device, header, folder):
    if device == "ocl":
        includes = "#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>"
        if not Path("/usr/include/CL/cl.h").exists():
            pytest.skip("OpenCL's headers are not installed")
    else:
        (package,) = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").submodule_search_locations
        includes = f'#include "{package}/include/pjrt_c_api.h"'
    return declarations.differences(header, includes, [], folder)


@pytest.mark.parametrize("device", HEADERS)
def test_every_declaration_agrees(device, tmp_path):
    assert differences(device, HEADERS[device], tmp_path) == []


MISTAKES = {
    "ocl": [
        ("CL_MEM_SIZE = 0x1102", "CL_MEM_SIZE = 0x1103", "CL_MEM_SIZE"),
        ("ALL UINT32_MAX", "ALL UINT16_MAX", "CL_DEVICE_TYPE_ALL"),
        ("typedef intptr_t", "typedef uintptr_t", "cl_context_properties"),
        ("clFlush(cl_command_queue)", "clFlush(cl_context)", "clFlush"),
    ],
    "pjrt": [
        ("SLOT(8, Event_Await)", "SLOT(7, Event_Await)", "PJRT_Event_Await"),
        ("PJRT_Buffer_Type_S8, ", "", "PJRT_Buffer_Type_S16"),
        ("int timeout_in_ms", "unsigned timeout_in_ms", "timeout_in_ms"),
        ("float float_value", "int float_value", "float_value"),
        ("major_version, minor_version", "minor_version, major_version", "minor_version"),
        (" int64_t *incarnation_ids;", "", "PJRT_ExecuteOptions_STRUCT_SIZE"),
        ("typedef void PJRT_Error_Message", "typedef int PJRT_Error_Message", "PJRT_Error_Message"),
    ],
}


@pytest.mark.parametrize("device", HEADERS)
def test_each_kind_of_mistake_is_named(device, tmp_path):
    text = HEADERS[device].read_text()
    for right, wrong, _ in MISTAKES[device]:
        text = text.replace(right, wrong)
    (tmp_path / "wrong.h").write_text(text)
    named = re.findall(r"\w+", " ".join(differences(device, tmp_path / "wrong.h", tmp_path)))
    assert {name for *_, name in MISTAKES[device]} <= {*named}


def test_no_device_includes_a_vendors_header():
    sources = [path.read_text() for path in (ROOT / "devices").rglob("*.[ch]")]
    included = {name for text in sources for name in re.findall(r"#include <(.*)>", text)}
    assert "stddef.h" in included
    assert not [name for name in included if re.match(r"CL/|pjrt|xla/|cuda|cublas|nvrtc", name)]
