"""Prepares a run, carries it out and reports it."""

import argparse
import atexit
import contextlib
import functools
import gc
import os
import re
import shlex
import signal
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import torch
from tqdm import tqdm

from torch_graft._conformance import description as descriptions
from torch_graft._conformance import verdict, workers
from torch_graft._conformance.cases import Case, Result, Status
from torch_graft._conformance.description import Description
from torch_graft._conformance.reports import files, page, terminal
from torch_graft._conformance.reports.run import Run
from torch_graft._errors import GraftError
from torch_graft._startup import activation, discovery
from torch_graft._tools import worker

WRITERS = {"json": files.as_json, "junit": files.as_junit, "html": page.as_html}
# What a reproduction has to repeat.
VARIABLES = ("GRAFT_OPTIONS", "GRAFT_FALLBACK", "GRAFT_CHECK_STREAMS")


def check(options: argparse.Namespace) -> int:
    start = time.monotonic()
    outputs = {kind: getattr(options, kind) for kind in WRITERS if getattr(options, kind)}
    for path in outputs.values():  # Now, and not after an hour's run.
        _check_writable(path)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _importing():
        description, hardware = _prepare(options)

        from torch_graft._conformance import selection

        cases = selection.select(description, options)
        if options.list:
            print("\n".join(case.id for case in cases))
            return 0

        if any(case.id.startswith("compile/") for case in cases):
            torch.compiler.list_backends()  # Importing the tracers would take each worker seconds.
    results = {}
    tqdm.monitor_interval = 0  # Its thread would make forking unsafe.
    with contextlib.suppress(KeyboardInterrupt), tqdm(total=len(cases), disable=None) as bar:
        for result in _results(cases, description, options):
            results[result.id] = result
            if result.status == Status.FAILED:
                result.command = _reproduction(result, options)
                bar.write(terminal.failure(result))
                sys.stdout.flush()
            bar.update()
    finished = [results[case.id] for case in cases if case.id in results]
    seconds, not_run = time.monotonic() - start, len(cases) - len(finished)
    run = Run(description.device, hardware, torch.__version__, seconds, not_run, finished)
    selection.remember_failures(description.device, finished)
    print(terminal.summary(run))
    for kind, path in outputs.items():
        path.write_text(WRITERS[kind](run), encoding="utf-8")
    return 0 if run.has_passed else 1


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """What is made meanwhile lasts. Collections of garbage would spend seconds going through it,
    and in a worker they would also copy its pages."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Or Triton, which the samples import, would report leaks.


def _check_writable(path: Path) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise GraftError(f"cannot write {path}; name a file in a folder that exists and is yours")


def _prepare(options: argparse.Namespace) -> tuple[Description, str]:
    """Activates the device and imports the databases here, but opens it only in other processes."""
    torch.set_num_threads(1)  # OpenMP's threads would not survive a fork.
    warnings.simplefilter("ignore")  # The samples provoke hundreds.
    # PyTorch's test helpers would start NVIDIA's driver here, and then no worker could use it.
    mock.patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0).start()
    candidate = discovery.find(options.device)

    def probe() -> int:
        plugin = activation.load(candidate)
        activation.require_hardware(plugin, starts=True)
        return plugin.backend.device_count()

    device_count = worker.apart(probe, f"loading {options.device}", options.timeout)
    plugin = activation.load(candidate)
    activation.activate(plugin)

    def describe() -> tuple[Description, str]:
        description = descriptions.describe(plugin.name, options.description)
        return description, plugin.backend.describe_device(0)[0]

    # The databases count the devices on import, which would start a plugin that probes late.
    with mock.patch.object(torch.get_device_module(), "device_count", lambda: device_count):
        from torch_graft._conformance import databases

    databases.unpin_seeds()
    return worker.apart(describe, f"opening {plugin.name}", options.timeout)


def _results(
    cases: Sequence[Case], description: Description, options: argparse.Namespace
) -> Iterator[Result]:
    runnable = []
    for case in cases:
        if reason := description.skip_reason(case.id, case.op, case.dtype):
            yield verdict.result_of(case, Status.SKIPPED, reason)
        else:
            runnable.append(case)
    run = functools.partial(verdict.run, description=description, is_quick=options.quick)
    for case, result in workers.run_all(runnable, run, options.jobs, options.timeout):
        verdict.apply_expectation(case, result, description)
        yield result


def _reproduction(result: Result, options: argparse.Namespace) -> str:
    settings = [f"{v}={shlex.quote(os.environ[v])}" for v in VARIABLES if os.environ.get(v)]
    words = ["graft", "check", options.device, "--only", result.id] + ["--quick"] * options.quick
    if re.search(r"\bhung\b", result.message):  # It may finish within the default limit.
        words += ["--timeout", f"{options.timeout:g}"]
    if options.description:
        words += ["--description", str(options.description)]
    return " ".join([*settings, shlex.join(words)])
