"""A device whose memory is NumPy arrays. Select it with GRAFT_DEVICE=<the path of this file>."""

import warnings

import numpy as np
from torch_graft import Device, Operand, kernel

FLOATS = {name: np.dtype(name) for name in ("float32", "float64")}

# To PyTorch, an infinity or a NaN is a result like any other.
warnings.filterwarnings("ignore", category=RuntimeWarning, module=__name__)


class NumpyDevice(Device):
    name = "npy"

    # Memory. With the first three methods every op works, computed on the host.

    def allocate(self, size_bytes: int, index: int) -> np.ndarray:
        return np.empty(size_bytes, np.uint8)

    def write(self, dst: Operand, data: bytes | memoryview) -> None:
        dst.storage[dst.byte_range] = np.frombuffer(data, np.uint8)

    def read(self, src: Operand) -> np.ndarray:
        return np.asarray(src.storage[src.byte_range])

    def copy(self, dst: Operand, src: Operand) -> None:
        dst.storage[dst.byte_range] = src.storage[src.byte_range]

    # Kernels. They get each tensor through `array`, and fill `out`.

    reuses_arrays = True  # They are views, so one stays right for as long as its storage lasts.

    def array(self, x: Operand) -> np.ndarray:
        return np.ndarray(x.shape, FLOATS[x.dtype], x.storage, x.offset_bytes, x.strides_bytes)

    # It leaves out `alpha`, so a call that sets it goes to the host.
    @kernel("aten::add.Tensor", dtypes=FLOATS, takes_strides=True, takes_numbers=True)
    def add(self, out: np.ndarray, a: np.ndarray | float, b: np.ndarray | float) -> None:
        np.add(a, b, out=out, dtype=out.dtype)

    @kernel("aten::mul.Tensor", dtypes=FLOATS, takes_strides=True, takes_numbers=True)
    def mul(self, out: np.ndarray, a: np.ndarray | float, b: np.ndarray | float) -> None:
        np.multiply(a, b, out=out, dtype=out.dtype)

    @kernel("aten::mm", dtypes=FLOATS, takes_strides=True)
    @kernel("aten::bmm", dtypes=FLOATS, takes_strides=True)
    def matmul(self, out: np.ndarray, a: np.ndarray, b: np.ndarray) -> object:
        if a.dtype != b.dtype:
            return NotImplemented  # Declined: the host gets the call, and raises PyTorch's error.
        return np.matmul(a, b, out=out)
