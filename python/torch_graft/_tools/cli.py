"""The `graft` command. Each part imports PyTorch only once its arguments are known to be good."""

import argparse
import math
import os
import shlex
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from torch_graft import _settings
from torch_graft._errors import GraftError, tell
from torch_graft._paths import BUILT_FOLDER
from torch_graft._startup import bridge_build, discovery, unused
from torch_graft._tools import listing


def _devices(options: argparse.Namespace) -> int:
    return listing.list_devices()


def _print_path(path: Path) -> int:
    sys.stdout.buffer.write(os.fsencode(path) + b"\n")  # A path need not be text.
    return 0


def _build(options: argparse.Namespace) -> int:
    return _print_path(
        bridge_build.copy_into(options.into) if options.into else bridge_build.ensure()
    )


def _new(options: argparse.Namespace) -> int:
    from torch_graft._tools.new import write_project

    write_project(options.name, "python" if options.python else "c")
    place = shlex.quote(str(options.name) if options.name.is_absolute() else f"./{options.name}")
    tell(f"wrote the project; next: pip install {place} && graft check {options.name.name} --quick")
    return 0


class _PrintFolder(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        parser.exit(_print_path(BUILT_FOLDER / self.const))


def _check(options: argparse.Namespace) -> int:
    options.device = options.device or _default_device()
    from torch_graft._conformance.command import check

    return check(options)


def _trace(options: argparse.Namespace) -> int:
    from torch_graft._tools.trace.command import trace

    return trace(options)


def _tune(options: argparse.Namespace) -> int:
    options.device = options.device or _default_device()
    from torch_graft._tools.tune import tune

    return tune(options)


def _run(options: argparse.Namespace) -> int:
    from torch_graft._tools.run import run

    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    run(options.device or _default_device(), words, options.is_module)


def _doctor(options: argparse.Namespace) -> int:
    from torch_graft._tools.doctor import examine

    return examine(options.device, options.variables)


def _default_device() -> str:
    if wanted := _settings.text("GRAFT_DEVICE"):
        return wanted
    vendors = discovery.installed()
    if len(vendors) != 1:
        raise GraftError("name a device, or set GRAFT_DEVICE; `graft devices` lists them")
    return str(vendors[0].name)


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError
        return kind(text)

    return positive_number


def _add_check_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("device", nargs="?", help="a name or a path (default: GRAFT_DEVICE, or the only plugin)")
    add("--quick", action="store_true", help="few samples; beyond forward, float32 only")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--only", metavar="TESTS", **repeated, help="such as ops/add, or 'ops/*/backward'")
    add("--op", **repeated, help="only this op, module or optimizer")
    add("--dtype", **repeated, help="only this dtype")
    add("--failed", action="store_true", help="only the tests that failed when they last ran")
    add("--list", action="store_true", help="print the names of the tests, and run none")
    jobs = min(len(os.sched_getaffinity(0)), 8)
    add("-j", "--jobs", type=_positive(int), default=jobs, help="workers (default: %(default)s)")
    add(
        "--timeout",
        type=_positive(float),
        default=120,
        metavar="SECONDS",
        help="on one sample, after which a test has hung (default: %(default)s)",
    )
    add("--description", type=Path, metavar="FILE", help="in place of the one beside the plugin")
    for kind, form in (("json", "JSON"), ("junit", "JUnit XML"), ("html", "one HTML page")):
        add(f"--{kind}", type=Path, metavar="FILE", help=f"write the results as {form}")


def _add_trace_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="a name or a path (default: as the script would choose)")
    add("--verify", action="store_true", help="stop at the first op that differs from the CPU")
    add("script", type=Path)
    add("arguments", nargs=argparse.REMAINDER, help="for the script")


def _add_tune_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="a name or a path (default: GRAFT_DEVICE, or the only plugin)")
    add("--out", type=Path, metavar="FILE", help="to add to (default: <plugin>.tuning.json)")
    add("script", type=Path)
    add("arguments", nargs=argparse.REMAINDER, help="for the script")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="a name or a path (default: GRAFT_DEVICE, or the only plugin)")
    add("-m", dest="is_module", action="store_true", help="the program is a module")
    add("program", nargs=argparse.REMAINDER, help="a script or a command, and its arguments")
    parser.usage = "%(prog)s [-h] [--device DEVICE] (script | command | -m module) ..."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="graft", description="Any device, in stock PyTorch.")
    parser.add_argument("--version", action="version", version=metadata.version("torch-graft"))
    for flag, folder, purpose in (
        ("--include-dir", "include", "the folder that holds graft/plugin.h"),
        ("--cmake-dir", "share/cmake/Graft", "Graft_DIR, for find_package(Graft)"),
        ("--pkgconfig-dir", "share/pkgconfig", "a PKG_CONFIG_PATH that has graft.pc"),
    ):
        parser.add_argument(
            flag, action=_PrintFolder, nargs=0, const=folder, help=f"print {purpose}"
        )
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, run: Callable[..., int], purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose)
        added.set_defaults(run=run)
        return added

    command("devices", _devices, "list the plugins that were found, and why any is unusable")
    doctor = command("doctor", _doctor, "print what a bug report needs")
    doctor.add_argument("--device", help="a name or a path (default: as a program would choose)")
    _add_run_options(command("run", _run, "run a program that was written for CUDA on a device"))
    new = command("new", _new, "write the project of a new device")
    new.add_argument("name", type=Path, help="of the device, and of the folder to make")
    new.add_argument("--python", action="store_true", help="a Python class, in place of C")
    build = command("build", _build, "build the bridge for this PyTorch now, and print its path")
    build.add_argument("--into", type=Path, metavar="FOLDER", help="copy it there, for a wheel")
    _add_check_options(command("check", _check, "test a device against the ABI and the CPU"))
    _add_trace_options(command("trace", _trace, "run a script, and list its ops by route and cost"))
    _add_tune_options(command("tune", _tune, "run a script, and search for its fastest tilings"))
    return parser


def main(arguments: list[str] | None = None) -> int:
    if not (sys.argv[1:] if arguments is None else arguments):
        _parser().print_help(sys.stderr)
        return 2
    options = _parser().parse_args(arguments)
    options.variables = dict(os.environ)
    unused.is_wanted = False
    if options.run not in (_trace, _tune):  # Their script has to start as it always does.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    try:
        return int(options.run(options))
    except GraftError as error:
        tell(str(error))
        return 1
