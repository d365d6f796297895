"""The compiler flags that the bridge needs for the installed PyTorch.

bridge/CMakeLists.txt imports this module before the runtime is built, so it cannot use the runtime.
"""

from pathlib import Path

from torch_graft import _torch


def layout_flags() -> list[str]:
    """Macros that change the layout of PyTorch's types."""
    import torch

    flags = [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    flags += ["-DUSE_KINETO", "-DFMT_HEADER_ONLY"] * torch.autograd.kineto_available()
    flags += ["-DUSE_DISTRIBUTED"] * torch.distributed.is_available()
    return flags + ["-DUSE_XPU"] * _torch.is_xpu_compiled()


def compile_flags() -> list[str]:
    import torch

    headers = Path(torch.__file__).parent / "include"
    # conda keeps most of them with the library, which is outside the package.
    shared_headers = (headers.parent / "lib/libc10.so").resolve().parents[1] / "include"
    standard = "c++17" if "C++ Version: 201703" in torch.__config__.show() else "c++20"
    return [
        *(f"-std={standard}", "-O2", "-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS", *layout_flags()),
        *("-fPIC", "-fno-plt", "-fvisibility=hidden", "-fvisibility-inlines-hidden"),
        *("-isystem", str(headers), "-isystem", str(headers / "kineto")),
        *("-isystem", str(shared_headers)) * (not (headers / "ATen").exists()),
    ]
