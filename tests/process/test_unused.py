"""The line for a program that ends without having used the selected device."""

import textwrap

import pytest
from support import python

# Each case needs a whole exit, so it is a raw fork of one process that has imported torch.
DRIVER = """
    import gc, os, sys, torch

    gc.freeze()  # Or each exit would go through PyTorch's objects, and copy their pages.
    vars(os).pop("memfd_create", None)  # conda's Python has none.
    for name, source in CASES.items():
        if not os.fork():
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), 2)
            torch._import_device_backends()
            exec(source)
            sys.exit()
    for _ in CASES:
        os.wait()
    """

START = "torch.multiprocessing.start_processes(lambda _: {}, start_method='fork')"
CHILD = "import subprocess; subprocess.run([sys.executable, '-c', 'import torch'])"
AUTOLOAD = "os.environ.pop('TORCH_DEVICE_BACKEND_AUTOLOAD'); "

TOLD = {
    "on_the_cpu": "torch.ones(2).sum()",
    "only_asking": "torch.sim.get_device_name(); torch.manual_seed(0)",
    "loader": "list(torch.utils.data.DataLoader(range(4), num_workers=2))",
    "asking_for_cuda": "raise AssertionError('Torch not compiled with CUDA enabled')",
    "launcher": AUTOLOAD + CHILD,
}
SILENT = {
    "an_op": "torch.ones(2, device='sim').sum(); torch.sim.reset_route_counts()",
    "a_worker_has_the_op": START.format("torch.ones(2, device='sim')"),
    "exception": "raise KeyError",
    "status": "sys.exit(2)",
    "help": "sys.argv.append('--help')",
    "later_rank": "os.environ['LOCAL_RANK'] = '1'",
}


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """What Graft wrote in each case."""
    folder = tmp_path_factory.mktemp("unused")
    source = f"CASES = {TOLD | SILENT!r}\n{textwrap.dedent(DRIVER)}"
    settings = {"GRAFT_DEVICE": "sim", "GRAFT_WARN_UNUSED": None}
    python(source, cwd=folder, TORCH_DEVICE_BACKEND_AUTOLOAD=0, **settings)
    outputs = {name: (folder / name).read_text() for name in TOLD | SILENT}
    failed = {name for name, text in outputs.items() if "Traceback" in text}
    assert failed == {"asking_for_cuda", "exception"}, outputs
    return {
        name: [line for line in text.splitlines() if line.startswith("graft:")]
        for name, text in outputs.items()
    }


@pytest.mark.parametrize("case", TOLD)
def test_it_is_said_once(case, lines):
    (line,) = lines[case]
    assert "sim was selected, but ran no op" in line and "`graft run`" in line


@pytest.mark.parametrize("case", SILENT)
def test_it_would_be_noise(case, lines):
    assert lines[case] == []


def test_under_graft_run_the_cure_is_another():
    done = python("import torch", GRAFT_DEVICE="sim", GRAFT_REDIRECT_CUDA=1, GRAFT_WARN_UNUSED=None)
    assert done.stderr.startswith("graft: sim was selected, but ran no op; move the model")
