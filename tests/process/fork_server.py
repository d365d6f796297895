"""Imports its arguments once, with no backend loaded, and runs each request in a forked child."""

import gc
import importlib
import json
import multiprocessing
import os
import signal
import sys
import warnings

gc.disable()
for module in sys.argv[1:]:
    importlib.import_module(module)
gc.freeze()  # Or each child's first full collection would copy all of their pages.
gc.enable()


def serve(source, variables, folder, outputs):
    signal.alarm(300)
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:1] = ["", *filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))]
    importlib.invalidate_caches()
    warnings.simplefilter("error")
    exec(source, {"__name__": "__main__"})


for line in sys.stdin:
    child = multiprocessing.get_context("fork").Process(target=serve, kwargs=json.loads(line))
    child.start()
    child.join()
    print(child.exitcode, flush=True)
gc.unfreeze()  # Or at exit, Triton would report leaks.
