"""Runs each case in a process of its own, since PyTorch holds one device a process.

`scene` forks from one server that has imported torch, and `whole_life` starts an interpreter, for
cases that are about its start or its end.
"""

import sys
import textwrap
from pathlib import Path

from support import ROOT

sys.path.append(str(ROOT / "tests/process"))
import starting

NUMPY = ROOT / "examples/python/numpy_device.py"
JAX = ROOT / "examples/python/jax_device.py"
THREADED = Path(__file__).with_name("threaded_device.py")

PRELUDE = f"""
import faulthandler, gc, sys, threading, traceback
sys.path += [{str(NUMPY.parent)!r}, {str(THREADED.parent)!r}]
faulthandler.dump_traceback_later(200, exit=True)  # A deadlock ends with every thread's stack.
import numpy as np, torch_graft
from numpy_device import NumpyDevice
from threaded_device import Threaded
from torch_graft import AsyncDevice, Device, GraftError, kernel, use

def raised(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"it raised no {{kind.__name__}}")

def functions_in(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]
"""


def scene(source, **variables):
    return starting.forked(PRELUDE + textwrap.dedent(source), **variables)


def whole_life(source, before="", **variables):
    return starting.fresh(PRELUDE + textwrap.dedent(source), before, **variables)
