"""`graft trace`: runs a script, and reports on its ops however it ends."""

import argparse
import contextlib
import os
import sys
import threading
import traceback
from pathlib import Path

import torch_graft
from torch_graft import _runtime, _settings
from torch_graft._errors import GraftError
from torch_graft._startup import activation
from torch_graft._tools import script as scripts
from torch_graft._tools.trace import report


def trace(options: argparse.Namespace) -> int:
    if not options.script.is_file():
        raise GraftError(f"there is no script {options.script}")
    if device := options.device or _settings.text("GRAFT_DEVICE"):
        os.environ["GRAFT_DEVICE"] = device
        torch_graft.use(device)
    verification = None
    if options.verify:
        from torch_graft._tools.trace.verify import Verification

        verification = Verification()

    _runtime.enable_meter(True)
    with verification.watching() if verification else contextlib.nullcontext():
        status = _exit_status_of(options.script, options.arguments)
    _runtime.enable_meter(False)

    # The script's own output stays as it is.
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    if not activation.active:
        raise GraftError("no Graft device was active; give --device, or set GRAFT_DEVICE")
    print(report.costs(activation.active.name, activation.active.backend.costs()), file=sys.stderr)
    if not verification:
        return status
    print(f"\n{verification.verdict()}", file=sys.stderr)
    return status or int(not verification.has_passed)


def _exit_status_of(script: Path, arguments: list[str]) -> int:
    try:
        scripts.run(script, arguments)
        status = 0
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if not isinstance(leaving.code, int | None):
            print(leaving.code, file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    threading._shutdown()  # type: ignore[attr-defined]  # Waits for its threads and pools.
    return status
