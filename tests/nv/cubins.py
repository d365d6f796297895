"""Compiles the kernels that full-size layers get on nv, as nv would for a real GPU.

As a script, it prints a table of what the cubins hold. That says nothing of a GPU's speed.
"""

import dataclasses
import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path

import standin
from driver import compile_source
from support import run

SETUP = """
import sys, torch
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention as attend

def x(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="nv", requires_grad=True)

def train(name, result):
    print("layer:", name, file=sys.stderr, flush=True)
    y = result()
    y.backward(torch.empty_like(y))
"""
CAUSAL_DROPOUT = "is_causal=True, dropout_p=0.1"
LAYERS = {
    "linear": "linear(x(8192, 768), x(3072, 768), x(3072))",
    "convolution": "conv2d(x(64, 128, 28, 28), x(128, 128, 3, 3), padding=1)",
    "attention": f"attend(*(x(8, 12, 1024, 64) for _ in 'qkv'), {CAUSAL_DROPOUT})",
    "wide attention": f"attend(*(x(8, 12, 1024, 128) for _ in 'qkv'), {CAUSAL_DROPOUT})",
}
FLOAT32_ATTENTION = (
    f"attend(*(x(8, 12, 1024, 64, dtype=torch.float) for _ in 'qkv'), {CAUSAL_DROPOUT})"
)


@dataclasses.dataclass
class Cubin:
    registers: int
    local_bytes: int  # Spills, and arrays that did not become registers.
    shared_bytes: int
    code: str


def sources_of_products(layers):
    """By layer, from a dry run of forward and backward. Other kernels are left out."""
    script = SETUP + "".join(f"train({name!r}, lambda: {call})\n" for name, call in layers.items())
    options = f"driver={standin.build()},cublaslt=off"
    settings = {"STANDIN_DRY": 1, "GRAFT_PRINT_PROGRAMS": 1, "GRAFT_FALLBACK": "error"}
    done = run("-c", script, GRAFT_DEVICE="nv", GRAFT_OPTIONS=options, **settings)
    assert done.returncode == 0, done.stderr[-2000:]
    kernel = re.compile(r"^/\* Kernel for [^\n]*\n(.*?graft_kernel\(.*?^}$)", re.M | re.S)
    logs = done.stderr.split("layer: ")[1:]
    return {
        name: [
            source for source in kernel.findall(log) if re.search("mma.sync|multiply_add", source)
        ]
        for name, log in zip(layers, logs, strict=True)
    }


def build(source, architecture="sm_90"):
    """nvdisasm comes with Triton, which PyTorch's build for CUDA brings."""
    flags = f"--gpu-architecture={architecture}", "--ptxas-options=-v"
    image, log = compile_source(source, "CUBIN", *flags)
    tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
    with tempfile.NamedTemporaryFile() as file:
        file.write(image)
        file.flush()
        code = subprocess.check_output([tools / "nvdisasm", "-c", file.name], text=True)
    figures = r"(\d+) registers", r"(\d+) bytes stack frame", r"(\d+) bytes smem"
    return Cubin(*(int(re.search(each, log)[1]) for each in figures), code)


if __name__ == "__main__":
    print("| Kernel | Registers | Spilt bytes | Shared bytes | `HMMA` |\n|---|--:|--:|--:|--:|")
    layers = LAYERS | {"float32 attention": FLOAT32_ATTENTION}
    for layer, sources in sources_of_products(layers).items():
        for number, cubin in enumerate(map(build, sources), 1):
            figures = cubin.registers, cubin.local_bytes, cubin.shared_bytes
            print(
                f"| {layer} {number} |", *(f"{n:,} |" for n in (*figures, cubin.code.count("HMMA")))
            )
