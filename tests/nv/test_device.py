"""nv on the stand-in. None of this is a result on a GPU: tests/gpu has those."""

import re
import subprocess
from ctypes import c_void_p

import pytest
import standin
import torch
from compare import assert_like_cpu, assert_same, noise, ramp
from driver import Driver, kernel, to_ptx
from models import OPTIMIZERS, assert_trains_like_cpu, gpt2, resnet
from support import ROOT, bundled_plugin, python, run


@pytest.fixture(autouse=True)
def no_fallback(module):
    with module.fallback_policy("error"):
        yield


def test_the_whole_contract_holds(dev):
    command = [bundled_plugin(dev).parent.parent / "graft-contract", bundled_plugin(dev)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    for clause in ("streams/peer_copy", "streams/pinned", "events/peer_wait", "memory/exhaustion"):
        assert f"pass\t{clause}\n" in done.stdout
    offers = re.findall(r"n/a\t((?:dialect|claims)/\w+)", done.stdout)
    assert offers == ["dialect/private_bytes", "claims/conv", "claims/attention"]


def test_nobody_can_take_it_for_a_gpu(module):
    assert "not a GPU" in module.get_device_name()


def test_graft_devices_says_that_there_is_no_driver(tmp_path):
    """A path of nothing, since the machine may have a driver."""
    options = f"driver={tmp_path}/libcuda.so.1"
    done = run("-m", "torch_graft", "devices", GRAFT_DEVICE="nv", GRAFT_OPTIONS=options)
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("nv ")]
    assert "unusable" in line and "no NVIDIA driver" in line and str(tmp_path) in line


@pytest.mark.parametrize("build", [gpt2, resnet])
def test_three_steps_match_the_cpu(dev, build):
    standin.reset_counts()
    assert_trains_like_cpu(dev, build, OPTIMIZERS["AdamW"])
    assert standin.counts()["kernels"] and standin.counts()["gemms_float32"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "unaligned"])
def test_a_bias_is_added_by_the_product(dev, dtype, offset):
    def linear(device):
        x, weight, bias = (noise(*shape).to(device, dtype) for shape in ((7, 9), (6, 9), (7,)))
        standin.reset_counts()
        result = torch.nn.functional.linear(x, weight, bias[offset : offset + 6])
        assert standin.counts()["kernels"] == 0
        return result

    assert_like_cpu(dev, linear)


def test_dropout_runs_the_rounds_of_philox_once_for_four_elements():
    code = "import torch; torch.native_dropout(torch.ones(4096).to('nv'), 0.1, True)"
    printed = python(code, GRAFT_PRINT_PROGRAMS=1, STANDIN_DRY=1).stderr
    source = printed[printed.rindex("/* Kernel for") : printed.rindex("\n}\n") + 3]
    ptx = to_ptx(source)
    products = sum(ptx.count(str(factor)) for factor in (0xD2511F53, 0xD2511F53 - 2**32))
    assert 0 < products <= 10  # One of the two in each of ten rounds.


def test_a_copy_between_devices_does_not_go_through_the_host(dev):
    x = ramp(1000).to(f"{dev}:0") * 2
    standin.reset_counts()
    there = x.to(f"{dev}:1")
    assert (standin.counts()["copies"], standin.counts()["syncs"]) == (1, 0)
    assert_same((there * 2).to(f"{dev}:0"), ramp(1000) * 4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_products_reach_cublaslt_in_their_dtype_and_are_rounded_once(dev, dtype):
    """Transposed, broadcast, and off every alignment. The sums are exact in float32."""
    left, right = (noise(3, 1000, 6) * 3).round().to(dtype), (noise(1000, 8) * 3).round().to(dtype)

    def multiply(device):
        a, b = left.to(device)[..., 1:].mT, right.to(device)[:, 1:].expand(3, -1, -1)
        return (a.double() @ b.double()).to(dtype) if device == "cpu" else torch.bmm(a, b)

    standin.reset_counts()
    assert_like_cpu(dev, multiply, rtol=0, atol=0)
    assert standin.gemms() == {str(dtype).removeprefix("torch."): 1}


@pytest.mark.parametrize(("precision", "kind"), [("highest", "float32"), ("high", "tf32")])
def test_tf32_follows_the_setting(dev, precision, kind):
    x = torch.ones(32, 32).to(dev)
    standin.reset_counts()
    torch.set_float32_matmul_precision(precision)
    try:
        x @ x
    finally:
        torch.set_float32_matmul_precision("highest")
    assert standin.gemms() == {kind: 1}


def test_a_kernel_of_another_library_works_on_a_tensor(dev, module):
    x = ramp(300).to(dev) * 2
    with Driver(standin.LIBRARY).context(module.current_stream().native_handle) as cu:
        cu.launch(kernel("float *x", "x[i] += 1;"), c_void_p(x[44:].data_ptr()))
    assert_same(x, ramp(300) * 2 + (torch.arange(300) >= 44))


def test_a_sticky_error_loses_the_device_and_spares_the_other():
    done = python(
        """
        from ctypes import c_void_p
        import pytest, standin, torch
        from driver import Driver, kernel

        x, other = torch.ones(3).to("nv:0"), torch.ones(3).to("nv:1")
        with Driver(standin.LIBRARY).context(torch.nv.current_stream(0).native_handle) as cu:
            cu.launch(kernel("float *x", "x[i] = 0;"), c_void_p(x.data_ptr() + 2))
        for use in x.cpu, lambda: x + x, lambda: torch.empty_like(x), lambda: other.to("nv:0"):
            with pytest.raises(RuntimeError, match="CUDA_ERROR_MISALIGNED_ADDRESS"):
                use()
        assert (other * 2).tolist() == [2, 2, 2]
        """,
        PYTHONPATH=f"{ROOT}/tests:{ROOT}/tests/nv",
    )
    assert "a misaligned access" in done.stderr
