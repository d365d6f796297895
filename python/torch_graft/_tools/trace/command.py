"""`graft trace`: runs a script, and reports on its ops however it ends."""

import argparse
import contextlib
import sys

from torch_graft import _runtime
from torch_graft._tools import script as scripts
from torch_graft._tools.trace import report


def trace(options: argparse.Namespace) -> int:
    scripts.prepare(options.script, options.device)
    verification = None
    if options.verify:
        from torch_graft._tools.trace.verify import Verification

        verification = Verification()

    _runtime.enable_meter(True)
    with verification.watching() if verification else contextlib.nullcontext():
        status = scripts.exit_status_of(options.script, options.arguments)
    _runtime.enable_meter(False)

    # The script's own output stays as it is.
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    plugin = scripts.active_plugin()
    print(report.costs(plugin.name, plugin.backend.costs()), file=sys.stderr)
    if not verification:
        return status
    print(f"\n{verification.verdict()}", file=sys.stderr)
    return status or int(not verification.has_passed)
