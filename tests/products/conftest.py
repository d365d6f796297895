"""For the device `watched`, which is `sim` with a record of the products that its library gets."""

import ctypes
import os

import pytest

DTYPES = {10: "float16", 11: "bfloat16", 12: "float32"}  # By graft_dtype.
PRECISIONS = ["highest", "high", "medium"]


class Record:
    def __init__(self):
        library = ctypes.CDLL(os.environ["GRAFT_DEVICE"])
        self._entries = (ctypes.c_int32 * 3 * 4096).in_dll(library, "watched_products")
        self._count = ctypes.c_int.in_dll(library, "watched_product_count")
        self._launches = ctypes.c_int.in_dll(library, "watched_launch_count")
        self.clear()

    def clear(self):
        self._count.value = self._launches.value = 0

    def _column(self, index):
        return [entry[index] for entry in self._entries[: self._count.value]]

    def factors(self):
        return [DTYPES[dtype] for dtype in self._column(0)]

    def results(self):
        return [DTYPES[dtype] for dtype in self._column(1)]

    def precisions(self):
        return [PRECISIONS[precision] for precision in self._column(2)]

    def kernel_count(self):
        return self._launches.value


@pytest.fixture(autouse=True)
def record(module):
    import torch

    torch.compiler.reset()
    with module.fallback_policy("error"):
        yield Record()
