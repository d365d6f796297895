"""A device whose memory is immutable JAX arrays. Select it with GRAFT_DEVICE=<this file's path>.

A tensor can change and a JAX array cannot, so a storage is a cell that holds its latest array.
"""

import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from torch_graft import Device, Operand, kernel


class Cell:
    """Its array is flat, and is float32 if a write of that dtype replaced all of it, else bytes."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        self.array: jax.Array | None = None  # Until the first write.
        self.lock = threading.Lock()  # Threads may write different parts at once.

    def get(self, dtype: Any, start_bytes: int, size_bytes: int) -> jax.Array:
        array = jnp.zeros(self.size_bytes, np.uint8) if self.array is None else self.array
        if size_bytes == self.size_bytes:
            return array.view(dtype)
        array = array if array.dtype == dtype else array.view(np.uint8)
        start, size = start_bytes // array.itemsize, size_bytes // array.itemsize
        return jax.lax.dynamic_slice(array, [start], [size]).view(dtype)

    def put(self, values: jax.Array, start_bytes: int) -> None:
        with self.lock:
            if values.nbytes < self.size_bytes:
                whole = self.get(np.uint8, 0, self.size_bytes)
                values = jax.lax.dynamic_update_slice(whole, values.view(np.uint8), [start_bytes])
            self.array = values


class Ref:
    """A contiguous operand. `ref.value` is its JAX array, and can be assigned."""

    def __init__(self, operand: Operand) -> None:
        self.operand = operand
        self.dtype = np.float32 if operand.dtype == "float32" else np.uint8

    @property
    def value(self) -> jax.Array:
        x = self.operand
        if not math.prod(x.shape):
            return jnp.zeros(x.shape, self.dtype)
        flat: jax.Array = x.storage.get(self.dtype, x.offset_bytes, x.size_bytes)
        return flat.reshape(x.shape) if self.dtype == np.float32 else flat

    @value.setter
    def value(self, values: jax.Array) -> None:
        if values.size:
            self.operand.storage.put(values.ravel(), self.operand.offset_bytes)


class JaxDevice(Device):
    name = "jax"
    is_pooled = False  # A storage for each tensor, so that most writes replace a whole array.
    max_allocation_bytes = 2**31 - 1  # JAX's indices have 32 bits.

    def allocate(self, size_bytes: int, index: int) -> Cell:
        return Cell(size_bytes)

    def write(self, dst: Operand, data: bytes | memoryview) -> None:
        ref = Ref(dst)
        ref.value = jax.device_put(np.frombuffer(data, ref.dtype))

    def read(self, src: Operand) -> np.ndarray:
        return np.asarray(Ref(src).value)

    def copy(self, dst: Operand, src: Operand) -> None:
        Ref(dst).value = Ref(src).value

    def array(self, operand: Operand) -> Ref:
        return Ref(operand)

    @kernel("aten::add.Tensor", dtypes=["float32"])
    def add(self, out: Ref, a: Ref, b: Ref, alpha: float) -> None:
        out.value = a.value + (b.value if alpha == 1 else float(alpha) * b.value)

    @kernel("aten::mul.Tensor", dtypes=["float32"])
    def mul(self, out: Ref, a: Ref, b: Ref) -> None:
        out.value = a.value * b.value

    @kernel("aten::tanh", dtypes=["float32"])
    def tanh(self, out: Ref, x: Ref) -> None:
        out.value = jnp.tanh(x.value)

    @kernel("aten::mm", dtypes=["float32"])
    @kernel("aten::bmm", dtypes=["float32"])
    def matmul(self, out: Ref, a: Ref, b: Ref) -> None:
        out.value = jnp.matmul(a.value, b.value, precision="highest")
