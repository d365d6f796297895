"""Runs each test in a fork of a process that has imported the libraries and opened no device.

Importing them takes longer than most tests, and Accelerate keeps its state for a whole process.
"""

import atexit
import functools
import importlib
import inspect
import json
import os
import socket
import subprocess
import sys
import warnings
from pathlib import Path

from support import ROOT

FOLDER = Path(__file__).parent
VARIABLES = {
    "GRAFT_CHECK_STREAMS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join(
        map(str, [FOLDER, ROOT / "tests", ROOT / "tests/process", ROOT / "tests/site"])
    ),
}


def in_a_fork(body):
    """Makes a test run there, in an empty folder. Its parameters must be literals.

    A test's module may name the modules to import beforehand in PRELOAD.
    """
    preload = body.__globals__.get("PRELOAD", ("hugging_face",))
    signature = inspect.signature(body)

    @functools.wraps(body)
    def test(tmp_path, **parameters):
        call = f"run_body({body.__module__!r}, {body.__name__!r}, {parameters!r})"
        outputs = [tmp_path / "stdout", tmp_path / "stderr"]
        for output in outputs:
            output.touch()
        request = {"source": f"from forks import run_body; {call}", "folder": str(tmp_path)}
        request |= {"variables": {**os.environ, **VARIABLES}, "outputs": [*map(str, outputs)]}
        print(json.dumps(request), file=_server(preload).stdin, flush=True)
        status = int(_server(preload).stdout.readline())
        printed = "".join(output.read_text() for output in outputs)
        assert status == 0 and "graft:" not in printed, printed

    folder = inspect.Parameter("tmp_path", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = signature.replace(parameters=[folder, *signature.parameters.values()])
    return test


def run_body(module, name, parameters):
    warnings.resetwarnings()
    getattr(importlib.import_module(module), name).__wrapped__(**parameters)


@functools.cache
def _server(preload):
    server = subprocess.Popen(
        [sys.executable, ROOT / "tests/process/fork_server.py", *preload, "forks"],
        env={**os.environ, **VARIABLES},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    return server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
