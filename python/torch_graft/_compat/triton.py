"""Keeps Triton's LLVM apart from a driver's.

Newer PoCL makes the symbols of its LLVM global. Triton, which Dynamo and so every optimizer
imports, would then bind half of its own LLVM to that one, and crash as it loads. This module can go
once Triton hides those symbols.
"""

import ctypes
import functools
import os
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

EXTENSION = "triton._C.libtriton"
SYMBOL_OF_LLVM = "LLVMContextCreate"


def bind_to_its_own_llvm() -> None:
    original = ExtensionFileLoader.create_module

    @functools.wraps(original)
    def create_module(self: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        if spec.name == EXTENSION and hasattr(ctypes.CDLL(None), SYMBOL_OF_LLVM):
            ctypes.CDLL(self.path, os.RTLD_DEEPBIND)  # The import then finds it loaded.
        return original(self, spec)

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign]
