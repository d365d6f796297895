"""Plugins, packages and processes for the tests of start-up.

`fresh` starts an interpreter. `forked` saves the two seconds of importing torch: it runs the last
step of that import, which loads the backends, in a copy of a process that has done the rest.
Both turn warnings into errors, and select no device unless they are told to.
"""

import atexit
import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from support import ROOT, compile_plugin, python

CHECKS = """
def assert_cpu_trains():
    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
    weight.square().sum().backward()
    assert (weight - weight.grad / 4).tolist() == [0.5, -1.0]

def assert_no_device():
    assert torch._C._get_privateuse1_backend_name() == "privateuseone"
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    assert accelerator is None or accelerator.type == "cuda"
    assert "torch_graft._device" not in sys.modules

def assert_device(name):
    assert torch.accelerator.current_accelerator().type == name
    doubled = torch.tensor([1.0, 2.0], device=name) * 2
    assert doubled.device.type == name and doubled.tolist() == [2.0, 4.0]

def refusal(call, *arguments):
    import torch_graft
    try:
        call(*arguments)
    except torch_graft.GraftError as error:
        return str(error)
    raise AssertionError("it was not refused")
"""

LOADING = "import torch; torch._import_device_backends()"

# After this, `spawn` and `run_ranks` fork their ranks, which then skip the import and the exit.
FORK_RANKS = """
import functools, warnings
from torch_graft._distributed import processes
warnings.filterwarnings("ignore", ".*multi-threaded")  # No rank needs the thread of the store.
processes.run_all = functools.partial(processes.run_all, start_method="fork")
"""

# These tests mean the same on a machine that has a GPU.
DEFAULTS = {"GRAFT_DEVICE": None, "CUDA_VISIBLE_DEVICES": "", "PYTHONWARNINGS": "error"}


def _program(before, importing, source):
    return "\n".join(map(textwrap.dedent, ["import sys", CHECKS, before, importing, source]))


def _environment(variables):
    merged = {**os.environ, **DEFAULTS, **variables}
    return {name: str(value) for name, value in merged.items() if value is not None}


def fresh(source, before="", **settings):
    """Run `before`, `import torch` and source, which must succeed."""
    return python(_program(before, "import torch", source), **{**DEFAULTS, **settings})


def forked(source, before="", **settings):
    """Like `fresh`, but torch is in sys.modules from the start."""
    done = _fork(_program(before, LOADING, source) + "\nprint('reached the end')", **settings)
    assert done.returncode == 0 and "reached the end" in done.stdout, done.stdout + done.stderr
    return done


def forked_script(path, *arguments, before="", **settings):
    """For a script that only starts ranks. Those that it spawns are still fresh interpreters."""
    source = f"""
        import runpy
        sys.argv = {[*map(str, (path, *arguments))]}
        runpy.run_path(sys.argv[0], run_name="__main__")
        """
    return _fork(_program(before, LOADING, source), **settings)


def forked_torchrun(*arguments, **settings):
    """Only the launcher is a fork, unless the arguments say otherwise. It loads no device."""
    source = f"from torch.distributed.run import main; main({[*map(str, arguments)]})"
    return _fork("import warnings; warnings.resetwarnings()\n" + source, **settings)


def graft(*arguments, before="", **settings):
    """Run the command's main function."""
    source = (
        f"from torch_graft._tools import cli\n{before}\nraise SystemExit(cli.main({[*arguments]}))"
    )
    return _fork(source, **settings)


def graft_check(*arguments, **settings):
    """In a copy of a process that has spent the ten seconds of importing PyTorch's databases."""
    return graft(
        "check", *map(str, arguments), imported="torch_graft._conformance.databases", **settings
    )


@functools.cache
def _server(imported):
    server = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("fork_server.py"), imported],
        env=_environment({"TORCH_DEVICE_BACKEND_AUTOLOAD": 0, "PYTHONWARNINGS": None}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    return server


def _fork(source, cwd=ROOT, imported="torch", **variables):
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        request = {"source": source, "variables": _environment(variables), "folder": str(cwd)}
        request["outputs"] = [out.name, err.name]
        print(json.dumps(request), file=_server(imported).stdin, flush=True)
        status = int(_server(imported).stdout.readline())
        texts = [os.fsdecode(file.read()) for file in (out, err)]
    return subprocess.CompletedProcess(source, status, *texts)


def assert_told(done, *phrases):
    """The process wrote one line to stderr, which is Graft's and has these phrases."""
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert done.stderr.startswith("graft: ")
    for phrase in phrases:
        assert str(phrase) in done.stderr


def assert_refused(*phrases, start=forked, **settings):
    """Loading gives one message with these phrases, and leaves PyTorch a working CPU library."""
    done = start("assert_no_device(); assert_cpu_trains()", **settings)
    assert_told(done, "no device was loaded", *phrases)


def plugin(library, name="acme", **macros):
    """Compile tests/plugins/faulty.c, which lists the macros."""
    library.parent.mkdir(parents=True, exist_ok=True)
    flags = [f"-D{macro}={text}" for macro, text in {"NAME": f'"{name}"', **macros}.items()]
    return compile_plugin(ROOT / "tests/plugins/faulty.c", library, *flags)


def distribution(site, package, group, entry, source=""):
    """Lay out a package in the folder `site` as pip would, and return the package's folder."""
    record = site / f"{package}-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n{entry}\n")
    (site / package).mkdir()
    (site / package / "__init__.py").write_text(textwrap.dedent(source))
    return site / package


def vendor(site, name="acme", package=None, target=":plugin.so", source="", **macros):
    """Install a package that ships a plugin, and return the plugin's path."""
    package = package or f"{name}_graft"
    folder = distribution(site, package, "graft.devices", f"{name} = {package}{target}", source)
    return plugin(folder / "plugin.so", name, **macros)


def rival(site, takes_slot=True):
    """Install another PyTorch backend. Like real ones, it raises if the slot is taken."""
    source = f"""
        def load():
            import torch, types
            if {takes_slot}:
                torch.utils.rename_privateuse1_backend("rival")
                torch._register_device_module("rival", types.ModuleType("rival"))
        """
    distribution(site, "torch_rival", "torch.backends", "rival = torch_rival:load", source)
