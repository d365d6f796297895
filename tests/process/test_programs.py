"""Step 4 from the outside: the cache on disk, other dialects, and the schedule for GPUs."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from starting import forked, fresh
from support import ROOT, compile_plugin, python
from torch_graft._startup import bridge_build

ONE_KERNEL = """
    assert (torch.tensor([1.0, 2.0]).to("ocl") * 3).tolist() == [3, 6]
    stats = torch.ocl.program_stats()
    print("stats", stats["compiled"], stats["loaded"])
"""

# Between them these use every part of the emitter.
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
    (tmp_path / bridge_build.ensure().name).symlink_to(bridge_build.ensure())
    return tmp_path


# PoCL then launches the code that it hands out, as other drivers do.
SAVING = {"GRAFT_DEVICE": "ocl", "POCL_WORK_GROUP_SPECIALIZATION": 0}


def compiled_and_loaded(cache, start=forked):
    done = start(ONE_KERNEL, **SAVING, GRAFT_CACHE_DIR=cache)
    return tuple(map(int, done.stdout.split()[1:3]))


def test_compiled_code_is_kept_shared_and_rebuilt_if_damaged(cache):
    with ThreadPoolExecutor() as pool:  # The fork server runs one process at a time.
        assert (1, 0) in pool.map(compiled_and_loaded, [cache, cache], [fresh, fresh])
    (entry,) = (cache / "kernels").iterdir()
    assert compiled_and_loaded(cache) == (0, 1)

    contents = bytearray(entry.read_bytes())
    contents[-100] ^= 1
    entry.write_bytes(contents)
    assert compiled_and_loaded(cache) == (1, 0)
    assert entry.read_bytes() != contents


ON_HOST = {"GRAFT_DEVICE": "host", "GRAFT_OPTIONS": "programs=all"}


def stats_on_host(*ops, **settings):
    source = f"""
        for op in {ops}:
            getattr(torch, op)(torch.tensor([1.0, 2.0]).to("host"))
        stats = torch.host.program_stats()
        print(stats["compiled"], stats["loaded"])
    """
    return tuple(map(int, forked(source, **ON_HOST, **settings).stdout.split()[:2]))


def test_the_least_recently_used_kernels_leave_the_disk(cache):
    settings = {"GRAFT_CACHE_DIR": cache, "GRAFT_CACHE_MB": 1}
    assert stats_on_host("sin", "cos", **settings) == (2, 0)
    kernels = cache / "kernels"
    for path in kernels.iterdir():
        os.utime(path, (0, 0))
    # They are newer than those two, and some are drafts that killed processes left.
    others = [kernels / f"{n:016x}.{'kernel' if n % 2 else 'Ab12Cd'}" for n in range(1, 21)]
    for age, path in enumerate([*others, kernels / "notes.txt"]):
        path.write_bytes(bytes(100_000))
        os.utime(path, (1000 - age, 1000 - age))

    assert stats_on_host("sin", "tan", **settings) == (1, 1)
    assert [path.exists() for path in others] == [True] * 9 + [False] * 11
    (kernels / "notes.txt").unlink()
    assert sum(path.stat().st_size for path in kernels.iterdir()) <= 2**20
    assert stats_on_host("sin", "tan", "cos", **settings) == (1, 2)


def test_one_process_keeps_the_disk_within_the_bound(cache):
    assert stats_on_host("sin", "cos", GRAFT_CACHE_DIR=cache, GRAFT_CACHE_MB=0) == (2, 0)
    assert not list((cache / "kernels").iterdir())


def test_kernels_are_kept_for_the_compiler_behind_the_name(cache):
    """Like ccache, the command stays as it is while what it runs changes."""
    (cache / "bin").mkdir()
    (cache / "bin/cc").write_text(f'#!/bin/sh\nexec {shutil.which("cc")} $EXTRA "$@"\n')
    (cache / "bin/cc").chmod(0o755)
    settings = {"GRAFT_CACHE_DIR": cache, "CC": " "}
    wrapped = settings | {"PATH": f"{cache}/bin:{os.environ['PATH']}"}
    assert stats_on_host("sin", **wrapped, EXTRA="-ffast-math") == (1, 0)
    assert stats_on_host("sin", **wrapped) == (1, 0)
    assert stats_on_host("sin", **settings) == (1, 0)
    assert stats_on_host("sin", **wrapped) == (0, 1)
    os.utime(cache / "bin/cc", (0, 0))
    assert stats_on_host("sin", **wrapped) == (1, 0)


def test_ocl_keeps_kernels_for_the_flags_that_its_driver_adds(cache):
    def loaded(**variables):
        done = forked(ONE_KERNEL, **SAVING, GRAFT_CACHE_DIR=cache, **variables)
        return int(done.stdout.split()[2])

    assert [loaded(POCL_EXTRA_BUILD_FLAGS="-cl-mad-enable"), loaded(), loaded()] == [0, 0, 1]


def test_pocl_generates_the_code_of_a_kernel_once(cache):
    settings = {"POCL_CACHE_DIR": cache / "pocl", "POCL_WORK_GROUP_SPECIALIZATION": None}
    forked(ONE_KERNEL, GRAFT_DEVICE="ocl", GRAFT_CACHE_DIR=cache, **settings)
    (library,) = (cache / "pocl").rglob("graft_kernel.so")
    symbols = subprocess.run(["nm", library], capture_output=True, text=True, check=True).stdout
    assert " graft_group" in symbols, "the work was copied into each of PoCL's launchers"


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


def test_a_row_for_an_op_of_sync_batch_norm_goes_ahead_of_its_parts(tmp_path):
    schema = (
        "aten::batch_norm_elemt(Tensor input, Tensor? weight, Tensor? bias, Tensor mean, "
        "Tensor invstd, float eps) -> Tensor"
    )
    flags = f'-DSCHEMA="{schema}"', "-DIS_SIZED=1", "-DFLAGS=GRAFT_KERNEL_SIZES_RESULTS"
    addon = compile_plugin(ROOT / "tests/plugins/addon.c", tmp_path / "norm.so", *flags)
    source = f"""
        import torch_graft
        x, two = torch.full((1, 2), 5.0).to("sim"), torch.full((2,), 2.0).to("sim")
        assert torch.batch_norm_elemt(x, None, two, two, two, 0).tolist() == [[8, 8]]
        torch_graft.load_addon({str(addon)!r})
        assert torch.batch_norm_elemt(x, None, two, two, two, 0).tolist() == [[1, 2]]
    """
    forked(source, GRAFT_DEVICE="sim")


SIM_PROGRAMS = {"GRAFT_DEVICE": "sim", "GRAFT_OPTIONS": "programs=all"}


def test_a_kernel_is_labelled_with_its_op_and_found_by_its_source(cache):
    """`sim` compiles a kernel under its label, so that is among the symbols on the disk."""
    source = """
        x = torch.rand(3, 8).to("sim")
        {}
        print(torch.sim.program_stats()["compiled"])
    """

    def compiled(work):
        done = forked(source.format(work), **SIM_PROGRAMS, GRAFT_CACHE_DIR=cache)
        return int(done.stdout.split()[0])

    graph = "torch.compile(lambda x: x.sin().amax(1) + 1)(x)"
    eager = "torch.layer_norm(x, [8]), x.softmax(1), x.abs_(), x.hypot(x), x.t().hypot(x[:, 0])"
    assert compiled(f"{eager}, {graph}")
    code = b"".join(entry.read_bytes() for entry in (cache / "kernels").iterdir())
    labels = set(re.findall(rb"graft_(\w+)_([0-9a-f]{6})\0", code))
    ops = sorted(op.decode() for op, _ in labels)
    assert ops == ["abs", "amax", "hypot", "hypot", "native_layer_norm", "softmax"]
    assert compiled("x.absolute()") == 0


def test_checks_in_flight_share_pages_of_pinned_memory():
    source = """
        import pytest
        x, good, bad = (torch.tensor(values).to("sim") for values in ([1.0, 2.0], [1], [2]))
        x[good].cpu()
        for failing in (0, 511, 512):
            with pytest.raises(Exception, match="out of (range|bounds)"):
                for number in range(600):
                    x[bad if number == failing else good]
                torch.sim.synchronize()
            torch.sim.synchronize()
            stats = torch.sim.host_memory_stats()
            assert stats["active_bytes.peak"] in (4096, 8192), stats
            assert stats["active_bytes.current"] == 0
    """
    forked(source, GRAFT_DEVICE="sim", GRAFT_OPTIONS="programs=all,delay_us=200")


def test_a_target_of_abi_1_0_gets_only_wide_products(tmp_path):
    """Whatever its matmul_dtypes say."""
    source = """
        import ctypes, os
        x = torch.ones(2, 2, 4, 4, dtype=torch.bfloat16).to("watched")
        assert (x @ x).eq(4).all() and torch.bmm(x[0], x[0], out_dtype=torch.float32).eq(4).all()
        assert torch.nn.functional.scaled_dot_product_attention(x, x, x).eq(1).all()
        library = ctypes.CDLL(os.environ["GRAFT_DEVICE"])
        products = (ctypes.c_int32 * 3 * 5).in_dll(library, "watched_products")
        assert [each[:2] for each in products] == [[12, 12]] * 4 + [[0, 0]]  # 12 is float32.
    """
    plugin = compile_plugin(ROOT / "tests/plugins/watched.c", tmp_path / "watched.so")
    forked(source, GRAFT_DEVICE=plugin, GRAFT_OPTIONS="programs=all", WATCHED_AS_1_0=1)


def test_eager_attention_does_not_import_dynamo():
    source = """
        import sys
        x = torch.ones(1, 3, 2, 4).to("sim").transpose(1, 2).requires_grad_()
        attend = torch.nn.functional.scaled_dot_product_attention
        attend(x, x, x, x[0, 0, :, :3] > 0, dropout_p=0.5).sum().backward()
        attend(x[0], x[0], x[0], is_causal=True).sum().backward()
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, x)[0].sum().backward()
        assert "torch._dynamo" not in sys.modules
    """
    forked(source, GRAFT_DEVICE="sim", GRAFT_OPTIONS="programs=all")
