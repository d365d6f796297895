"""Step 4 from the outside: the cache on disk, other dialects, and the schedule for GPUs."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from starting import forked
from support import ROOT, compile_plugin, python
from torch_graft import _bridge

ONE_KERNEL = """
    assert (torch.tensor([1.0, 2.0]).to("ocl") * 3).tolist() == [3, 6]
    stats = torch.ocl.program_stats()
    print("stats", stats["compiled"], stats["loaded"])
"""

# Between them these use every part of the renderer.
SAMPLE = """
    def sample(device):
        torch.manual_seed(0)
        x, index = torch.randn(5, 300).to(device), torch.tensor([0, 4, 4, 1]).to(device)
        added = x.index_add(0, index, x[index])
        return x.softmax(1), x.t().sum(1), x.max(1), added, x[:2, :9].sort(), x.t().half().float()
"""


@pytest.fixture
def cache(tmp_path):
    """Empty but for the bridge."""
    (tmp_path / _bridge.ensure().name).symlink_to(_bridge.ensure())
    return tmp_path


def compiled_and_loaded(cache):
    done = python(
        "if True:\n    import torch" + ONE_KERNEL, GRAFT_DEVICE="ocl", GRAFT_CACHE_DIR=cache
    )
    return tuple(map(int, done.stdout.split()[1:3]))


def test_compiled_code_is_kept_shared_and_rebuilt_if_damaged(cache):
    with ThreadPoolExecutor() as pool:
        assert (1, 0) in pool.map(compiled_and_loaded, [cache, cache])
    (entry,) = (cache / "kernels").iterdir()
    assert compiled_and_loaded(cache) == (0, 1)

    contents = bytearray(entry.read_bytes())
    contents[-100] ^= 1
    entry.write_bytes(contents)
    assert compiled_and_loaded(cache) == (1, 0)
    assert entry.read_bytes() != contents


def test_a_program_and_its_source_can_be_printed():
    done = forked(ONE_KERNEL, GRAFT_DEVICE="ocl", GRAFT_PRINT_PROGRAMS=1)
    for phrase in ("/* aten::mul.Tensor */", "float32[2] = mul %", "__kernel", "get_group_id"):
        assert phrase in done.stderr


def test_the_schedule_for_gpus_has_no_race_and_no_stray_access(cache):
    if not shutil.which("oclgrind"):
        pytest.skip("Oclgrind is not installed")
    source = f"import torch\nif True:{SAMPLE}\n    " + (
        "torch.testing.assert_close(sample('ocl'), sample('cpu'), check_device=False)\n"
        "    print(torch.ocl.get_device_name(), torch.ocl.route_counts()['program'].total())"
    )
    settings = {"GRAFT_DEVICE": "ocl", "GRAFT_OPTIONS": "lanes=32,clblast=0"}
    settings |= {"GRAFT_FALLBACK": "error", "GRAFT_CACHE_DIR": str(cache)}
    # On several cores kernels are compiled side by side, which Oclgrind does not survive.
    command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    command += ["oclgrind", "--data-races", "--log", cache / "log", sys.executable, "-c", source]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0 and "Oclgrind" in done.stdout, done.stderr
    assert (cache / "log").read_text() == ""


# What CUDA's own headers would declare.
CUDA_STAND_IN = """
#include <__clang_cuda_builtin_vars.h>
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
__device__ float expf(float);
__device__ unsigned atomicCAS(unsigned *, unsigned, unsigned);
"""


def test_a_table_is_all_that_cuda_c_needs(tmp_path):
    clang = shutil.which("clang-16") or shutil.which("clang")
    if not clang:
        pytest.skip("clang is not installed")
    plugin = compile_plugin(ROOT / "tests/plugins/plain.c", tmp_path / "plain.so")
    work = "    sample('plain'), torch.empty(9, device='plain').uniform_()"
    done = python(f"import torch\nif True:{SAMPLE}{work}", GRAFT_DEVICE=plugin, PLAIN_CUDA=1)
    sources = done.stdout.replace("reached the end\n", "").split("\f")[:-1]
    assert len(sources) > 8
    assembly = ""
    for source in sources:
        command = [clang, "-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "-Werror"]
        command += ["-Wno-unknown-cuda-version", "--cuda-gpu-arch=sm_70", "-S", "-o", "-", "-"]
        built = subprocess.run(
            command, input=CUDA_STAND_IN + source, capture_output=True, text=True
        )
        assert built.returncode == 0 and ".entry graft_kernel" in built.stdout, built.stderr
        assembly += built.stdout
    assert "bar.sync" in assembly and "atomicCAS" in assembly


def test_a_late_row_for_the_cpus_attention_goes_ahead_of_programs(tmp_path):
    schema = (
        "aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value)"
        " -> (Tensor output, Tensor logsumexp)"
    )
    addon = compile_plugin(
        ROOT / "tests/plugins/addon.c", tmp_path / "attention.so", f'-DSCHEMA="{schema}"'
    )
    source = f"""
        import torch_graft
        x = torch.ones(1, 1, 1, 2).to("sim")
        attend = torch.nn.functional.scaled_dot_product_attention
        assert attend(x, x, x).flatten().tolist() == [1, 1]
        torch_graft.load_addon({str(addon)!r})
        assert attend(x, x, x).flatten().tolist() == [7, 7]
    """
    forked(source, GRAFT_DEVICE="sim", GRAFT_OPTIONS="programs=graphs")
