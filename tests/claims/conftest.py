"""For the device `claiming`, whose library takes whole ops and keeps a record of them."""

import ctypes
import os

import pytest

# By graft_library_op and graft_dtype.
OPS = {1: "dot", 2: "conv", 3: "conv_input_gradient", 4: "conv_weight_gradient"}
OPS |= {5: "attention", 6: "attention_backward", 7: "fft"}
OPS |= {8: "triangular_solve", 9: "cholesky", 10: "lu", 11: "geqrf", 12: "ldl"}
OPS |= {13: "eigh", 14: "svd"}
DTYPES = {10: "float16", 11: "bfloat16", 12: "float32", 13: "float64", 15: "complex64"}


class Library:
    """A plugin is asked once for each signature, so a test that declines uses sizes of its own."""

    def __init__(self):
        self._plugin = ctypes.CDLL(os.environ["GRAFT_DEVICE"])
        for name in ("call_count", "offer_count", "launch_count", "declines_bias", "fails"):
            self[name] = 0
        self.decline()

    def __getitem__(self, name):
        return ctypes.c_int.in_dll(self._plugin, f"claiming_{name}").value

    def __setitem__(self, name, value):
        ctypes.c_int.in_dll(self._plugin, f"claiming_{name}").value = value

    def decline(self, *names):
        self["declined_ops"] = sum(1 << op for op, name in OPS.items() if name in names)

    def calls(self):
        """Each as (op, the first input's dtype, the first output's dtype, how many inputs)."""
        rows = (ctypes.c_int32 * 4 * self["call_count"]).in_dll(self._plugin, "claiming_calls")
        return [(OPS[op], DTYPES[given], DTYPES[made], count) for op, given, made, count in rows]


@pytest.fixture(autouse=True)
def library(module):
    import torch

    torch.compiler.reset()
    with module.fallback_policy("error"):
        yield Library()


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    import torch

    if request.param == "eager":
        return lambda function: function
    return lambda function: torch.compile(lambda *x, **y: function(*x, **y), fullgraph=True)
