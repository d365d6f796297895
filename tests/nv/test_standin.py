"""The stand-in itself: it computes what PTX means, and catches what a GPU would punish."""

import ctypes
import math
import shutil

import numpy as np
import pytest
import standin
import torch
from driver import Driver, DriverError, kernel
from numpy.testing import assert_allclose, assert_array_equal

LANES = np.arange(256, dtype=np.int32)


@pytest.fixture(scope="module")
def own_driver(tmp_path_factory):
    """A copy of the library, whose sticky errors spare the one that nv has."""
    return Driver(shutil.copy(standin.build(), tmp_path_factory.mktemp("standin")))


@pytest.fixture
def cu(own_driver):
    with own_driver.context():
        yield own_driver


@pytest.mark.parametrize(
    ("known", "unknown", "message"),
    [
        ("mul.rn.f32", "frob.rn.f32", "unknown instruction `frob.rn.f32"),
        ("mul.rn.f32", "mul.rn.sat.f32", "unknown instruction `mul.rn.sat.f32"),
        ("mul.rn.f32", "mul.f32", "unknown instruction `mul.f32"),  # A GPU may fuse this one.
        ("%tid.x", "%clock", "unknown operand `%clock`"),
        (".reg", ".tex", "unknown directive `.tex`"),
    ],
)
def test_what_it_does_not_know_is_refused(cu, capfd, known, unknown, message):
    ptx = kernel("float *x", "x[i] *= 3;")
    assert known in ptx
    with pytest.raises(DriverError, match="INVALID_PTX"):
        cu.launch(ptx.replace(known, unknown))
    assert message in capfd.readouterr().err


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("x[i + 1] = 1;", "ILLEGAL_ADDRESS", "out of bounds"),
        ("x[i - 1] = 1;", "ILLEGAL_ADDRESS", "out of bounds"),
        ("__shared__ int s[255]; s[i] = i; x[i] = s[x[0]];", "ILLEGAL_ADDRESS", "out of bounds"),
        ("if (!i) *(int *)((char *)x + 2) = 1;", "MISALIGNED_ADDRESS", "misaligned"),
        ("if (!i) *(int4 *)(x + 2) = *(int4 *)(x + 8);", "MISALIGNED_ADDRESS", "misaligned"),
        ("if (x[i] < 100) __syncthreads();", "LAUNCH_FAILED", "a divergent barrier"),
        (
            "if (i) x[i] = __shfl_xor_sync(~0u, i, 1); __syncthreads();",
            "LAUNCH_FAILED",
            "a divergent barrier",
        ),
    ],
)
def test_a_fault_is_sticky(cu, capfd, body, error, message):
    with pytest.raises(DriverError, match=error):
        cu.run(kernel("int *x", body), LANES)
    assert message in capfd.readouterr().err
    with pytest.raises(DriverError, match=error):
        cu.upload(LANES)


def test_a_call_needs_a_current_context(own_driver):
    with pytest.raises(DriverError, match="INVALID_CONTEXT"):
        own_driver.make("cuMemAlloc_v2", ctypes.c_size_t(4))


def test_a_missing_barrier_shows(cu):
    body = "__shared__ volatile int s[256]; s[i] = x[i]; {} x[i] = s[(i + 255) % 256];"
    (ordered,) = cu.run(kernel("int *x", body.format("__syncthreads();")), LANES)
    (racing,) = cu.run(kernel("int *x", body.format("")), LANES)
    assert_array_equal(ordered, np.roll(LANES, 1))
    assert 64 < np.count_nonzero(racing != ordered) < 192


def test_threads_and_blocks_run_in_a_new_order_each_time(cu):
    ptx = kernel("int *count, int *x", "x[atomicAdd(count, 1)] = i;")
    count = np.zeros(1, np.int32)
    first, second = (cu.run(ptx, count, LANES, blocks=32, threads=8)[1] for _ in range(2))
    assert_array_equal(np.sort(first), LANES)
    assert (first // 8 != second // 8).any() and (first % 8 != second % 8).any()


def test_a_launch_does_not_wait_and_a_pageable_read_does(cu):
    flag = cu.make("cuMemHostAlloc", ctypes.c_size_t(4), 0)
    ctypes.c_int.from_address(flag.value).value = 0
    x, done = cu.upload(LANES), cu.make("cuEventCreate", 0)
    cu.launch(kernel("volatile int *flag, int *x", "while (!*flag); x[i] += *flag;"), flag, x)
    try:
        cu.call("cuEventRecord", done, cu.stream)
        with pytest.raises(DriverError, match="NOT_READY"):
            cu.call("cuEventQuery", done)
    finally:
        ctypes.c_int.from_address(flag.value).value = 5
    assert_array_equal(cu.download(x, LANES), LANES + 5)


@pytest.mark.parametrize(("ctype", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_the_functions_of_cuda_are_as_exact_as_nvidia_says(cu, ctype, dtype):
    """Their PTX has tables, local arrays, calls, carries and directed rounding."""
    x = np.geomspace(1e-3, 1e30, 256).astype(dtype)
    functions = {
        "sin(x[i])": math.sin,
        "log1p(x[i])": math.log1p,
        "exp(-x[i])": lambda value: math.exp(-value),
        "pow(x[i], x[0])": lambda value: value ** float(x[0]),
    }
    body = "".join(f"y[{n * 256} + i] = {call};" for n, call in enumerate(functions))
    want = [[function(value) for value in x.tolist()] for function in functions.values()]
    _, got = cu.run(kernel(f"{ctype} *x, {ctype} *y", body), x, np.zeros((4, 256), dtype))
    assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


def test_shuffles_and_votes(cu):
    lane, in_eight = LANES % 32, LANES % 8
    calls = {
        "__shfl_xor_sync(~0u, i, 5)": LANES ^ 5,
        "__shfl_down_sync(~0u, i, 3)": np.where(lane < 29, LANES + 3, LANES),
        "__shfl_up_sync(~0u, i, 3, 8)": np.where(in_eight >= 3, LANES - 3, LANES),
        "__shfl_sync(~0u, i, 10, 8)": LANES - in_eight + 2,
        "__popc(__ballot_sync(~0u, i < 40))": np.clip(40 - (LANES - lane), 0, 32),
        "__all_sync(~0u, i < 40) + 2 * __any_sync(~0u, i < 40)": (LANES < 32) + 2 * (LANES < 64),
    }
    body = "".join(f"x[{n * 256} + i] = {call};" for n, call in enumerate(calls))
    (got,) = cu.run(kernel("int *x", body), np.zeros((len(calls), 256), np.int32))
    assert_array_equal(got, list(calls.values()))


def test_vectors_and_atomics(cu):
    body = """const float4 v = x[i];
        x[i] = make_float4(v.w, v.z, v.y, v.x);
        atomicAdd(sum, v.y);
        atomicMin(least, 100 - i);"""
    ptx = kernel("float4 *x, float *sum, int *least", body)
    assert "ld.global.v4" in ptx and "st.global.v4" in ptx
    x = np.arange(1024, dtype=np.float32).reshape(256, 4)
    turned, total, least = cu.run(ptx, x, np.zeros(1, np.float32), np.zeros(1, np.int32))
    assert_array_equal(turned, x[:, ::-1])
    assert (total.item(), least.item()) == (x[:, 1].sum(), -155)


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_16_bit_floats_round_to_nearest_even(cu, name, dtype):
    """Each value of the dtype, and each tie between two."""
    exact = torch.arange(2**16).to(torch.int16).view(dtype).double()
    x = torch.cat([exact, (exact + exact.roll(1)) / 2, torch.tensor([65519.9, 65520]).repeat(128)])
    body = f"""unsigned short narrow;
        asm("cvt.rn.{name}.f32 %0, %1;" : "=h"(narrow) : "f"(x[i]));
        asm("cvt.f32.{name} %0, %1;" : "=f"(x[i]) : "h"(narrow));"""
    (got,) = cu.run(kernel("float *x", body), x.float().numpy(), blocks=len(x) // 256)
    assert_array_equal(got, x.float().to(dtype).float())


def test_a_read_is_hidden_unless_a_wait_follows():
    with Driver(standin.build()).context() as cu:
        x = cu.upload(LANES)
        standin.reset_counts()
        cu.download(x, LANES)
        cu.call("cuStreamSynchronize", cu.stream)
        assert standin.counts()["hidden_reads"] == 0
        cu.download(x, LANES)
        cu.upload(LANES)
        cu.call("cuStreamSynchronize", cu.stream)
        assert standin.counts()["hidden_reads"] == 1
