"""The stand-in's matrix instructions. It would agree with any mistake that Graft shared with it, so
its layouts are compared with NVIDIA's: those of CuTe, in CUTLASS's mma_traits_sm80.hpp and
copy_traits_sm75.hpp."""

import numpy as np
import pytest
import standin
import torch
from driver import Driver, kernel
from numpy.testing import assert_array_equal


def layout(sizes, strides):
    """CuTe's: the first size varies fastest. Gives an index by lane and by the lane's element."""
    coordinates = np.unravel_index(np.arange(np.prod(sizes)), sizes, order="F")
    return np.dot(strides, coordinates).reshape(-1, 32).T


# Indices of column-major matrices: [row, depth], [column, depth] and [row, column].
LEFT = layout((4, 8, 2, 2, 2), (32, 1, 16, 8, 128))
RIGHT = layout((4, 8, 2, 2), (16, 1, 8, 64))
SUMS = layout((4, 8, 2, 2), (32, 1, 16, 8))

# Indices among the 8 elements that each lane points at.
LOADED = {"": layout((32, 2, 4), (2, 1, 64)), ".trans": layout((4, 8, 2, 4), (16, 1, 8, 64))}


@pytest.fixture
def cu():
    with Driver(standin.build()).context() as driver:
        yield driver


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_mma_has_nvidias_layout(cu, name, dtype):
    body = f"""a += 4 * i, b += 2 * i, c += 4 * i;
        asm("mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32 "
            "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));"""
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-99, 99, s).astype("f") for s in [(16, 16), (8, 16), (16, 8)])

    def spread(matrix, places):
        return np.ascontiguousarray(matrix.flatten("F")[places])

    def narrow(array):
        return torch.from_numpy(array).to(dtype).view(torch.int16).numpy()

    arrays = narrow(spread(a, LEFT)), narrow(spread(b, RIGHT)), spread(c, SUMS)
    *_, sums = cu.run(kernel("unsigned *a, unsigned *b, float *c", body), *arrays, threads=32)
    assert_array_equal(sums, spread(a @ b.T + c, SUMS))


@pytest.mark.parametrize("modifier", LOADED)
def test_ldmatrix_has_nvidias_layout(cu, modifier):
    body = f"""__shared__ uint4 rows[32];
        rows[31 - i] = x[i];
        __syncthreads();
        asm volatile("ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
                     : "=r"(x[i].x), "=r"(x[i].y), "=r"(x[i].z), "=r"(x[i].w)
                     : "r"((unsigned)__cvta_generic_to_shared(&rows[31 - i])) : "memory");"""
    (found,) = cu.run(kernel("uint4 *x", body), np.arange(256, dtype=np.int16), threads=32)
    assert_array_equal(found.reshape(32, 8), LOADED[modifier])


@pytest.mark.parametrize(
    ("element", "step", "conflicts"),
    [("int", 0, 0), ("int", 1, 0), ("int", 2, 1), ("int", 32, 31), ("int4", 1, 0), ("int4", 2, 4)],
)
def test_bank_conflicts_are_counted(cu, element, step, conflicts):
    body = f"__shared__ {element} s[1024]; s[i] = x[i]; __syncthreads(); x[i] = s[i * {step}];"
    ptx = kernel(f"{element} *x", body)
    counts = standin.traffic(lambda: cu.run(ptx, np.zeros(128, np.int32), threads=32))
    assert counts["bank_conflicts"] == conflicts
