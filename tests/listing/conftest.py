import ctypes
import os

import pytest


class Plugin:
    """The variables of tests/plugins/listing.c."""

    def __init__(self):
        self.library = ctypes.CDLL(os.environ["GRAFT_DEVICE"])
        self.declines()
        self._text("seen").value = b""
        ctypes.c_int.in_dll(self.library, "declined_count").value = 0

    def _text(self, name):
        return (ctypes.c_char * (4096 if name == "seen" else 32)).in_dll(self.library, name)

    def declines(self, translate="", compile="", longer_than=0):
        self._text("translate_declines").value = translate.encode()
        self._text("compile_declines").value = compile.encode()
        ctypes.c_size_t.in_dll(self.library, "max_instructions").value = longer_than

    @property
    def seen(self):
        return set(self._text("seen").value.decode().split())

    @property
    def declined_count(self):
        return ctypes.c_int.in_dll(self.library, "declined_count").value


@pytest.fixture
def plugin():
    return Plugin()


@pytest.fixture
def fallbacks(module):
    """Gives how often each op has fallen back in this test."""

    def counts():
        return module.route_counts()["fallback"]

    before = counts().copy()
    return lambda: dict(counts() - before)
