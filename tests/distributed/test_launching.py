"""The example, started in the ways that users start it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import shim
from ranks import run_ranks
from starting import LOADING, forked_torchrun
from support import ROOT, compile_mpi_addon, run
from test_parallel import losses_of, make_model

EXAMPLES = ROOT / "examples/distributed"
DEVICES = {name: name for name in ("sim", "host", "ocl", "pjrt")}
DEVICES["npy"] = ROOT / "examples/python/numpy_device.py"
SETTINGS = {"GRAFT_CHECK_STREAMS": 1, "PYTHONPATH": EXAMPLES, "GLOO_SOCKET_IFNAME": "lo"}
TWO_RANKS = ("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")


def on_the_cpu(rank):
    return losses_of(make_model(), range(4), "cpu").tolist()


@pytest.fixture(scope="module")
def alone():
    """The losses of one process on the whole batch."""
    return pytest.approx(run_ranks(on_the_cpu, 1)[0], rel=1e-5)


def printed_losses(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]


def torchrun(*arguments, **variables):
    return run("-m", "torch.distributed.run", *TWO_RANKS, *arguments, **SETTINGS, **variables)


def torchrun_forking(folder, source, *arguments, options=(), device="sim"):
    """The ranks are forks that have imported transformers. Each loads the device itself."""
    path = script(folder, f"{LOADING}; torch.set_num_threads(1){source}")
    options = (*TWO_RANKS, "--run-path", "--start-method=fork", *options)
    imported = "transformers.models.gpt2.modeling_gpt2"
    return forked_torchrun(
        *options, path, *arguments, imported=imported, GRAFT_DEVICE=device, **SETTINGS
    )


def script(folder, source):
    (folder / "script.py").write_text(source)
    return folder / "script.py"


@pytest.mark.sweep
@pytest.mark.parametrize("device", DEVICES)
def test_torchrun(device, alone):
    assert printed_losses(torchrun(EXAMPLES / "train.py", GRAFT_DEVICE=DEVICES[device])) == alone


@pytest.mark.sweep
def test_torchrun_gives_each_rank_one_chip_of_a_pjrt_library(alone, tmp_path):
    """Under this name, the shim gets the settings of NVIDIA's plugin."""
    library = shutil.copy(shim.build(), tmp_path / "xla_cuda_plugin.so")
    settings = shim.variables("one") | {"PJRT_LIBRARY_PATH": library, "CUDA_VISIBLE_DEVICES": ""}
    done = torchrun(EXAMPLES / "train.py", **settings)
    assert printed_losses(done) == alone
    assert {*re.findall(r"visible_devices: item (\d);", done.stdout)} == {"0", "1"}


@pytest.mark.sweep
@pytest.mark.parametrize("device", DEVICES)
def test_spawn(device, alone, tmp_path):
    source = """
import torch_graft
def losses(index):
    from train import train
    return [loss for _, loss in train()]
if __name__ == "__main__":
    first, second = torch_graft.spawn(losses, nprocs=2)
    assert first == second
    print(*(f"loss {loss}" for loss in first))
"""
    done = run(script(tmp_path, source), GRAFT_DEVICE=DEVICES[device], **SETTINGS)
    assert printed_losses(done) == alone


def test_a_restart_resumes_to_the_same_loss(alone, tmp_path):
    source = """
import os, pathlib, signal, sys
from train import train
for step, loss in train(pathlib.Path(sys.argv[1])):
    if os.environ["RANK"] == "0":
        print(f"loss {loss} in attempt {os.environ['TORCHELASTIC_RESTART_COUNT']}", flush=True)
        if step == 1:
            os.kill(os.getpid(), signal.SIGKILL)
"""
    done = torchrun_forking(tmp_path, source, tmp_path / "saved.pt", options=["--max-restarts=1"])
    assert printed_losses(done) == alone
    assert re.findall(r"attempt (\d)", done.stdout) == ["0", "0", "1", "1"]


def test_an_exception_does_not_wait_for_the_peers(tmp_path):
    source = """
import time, torch, torch.distributed as dist
dist.init_process_group()
if dist.get_rank():
    time.sleep(3600)
dist.irecv(torch.ones(1, device="sim"), 1)
dist.all_reduce(torch.ones(1, device="sim"), async_op=True).get_future().then(print)
raise SystemExit(7)
"""
    assert re.search(r"exitcode *: 7\b", torchrun(script(tmp_path, source)).stderr)


def test_over_mpi(alone, tmp_path):
    source = """
import os, sys, torch, torch_graft
from train import train
torch_graft.load_addon(sys.argv[1])
for _, loss in train():
    if os.environ["RANK"] == "0":
        print(f"loss {loss}")
routes = torch.host.route_counts()
assert routes["kernel"]["c10d::all_reduce"] and not any("c10d" in op for op in routes["borrowed"])
"""
    addon = compile_mpi_addon(tmp_path / "mpi.so")
    assert printed_losses(torchrun_forking(tmp_path, source, addon, device="host")) == alone


def test_two_hosts(alone):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    env = {**os.environ, "PATH": path, "GRAFT_CHECK_STREAMS": "1"}
    trial = "unshare --map-root-user --net --mount ip link add type veth"
    if subprocess.run(trial, shell=True, env=env).returncode:
        pytest.skip("network namespaces cannot be made here")
    done = subprocess.run(
        [EXAMPLES / "two_hosts.sh"], env=env, capture_output=True, text=True, timeout=600
    )
    assert printed_losses(done) == alone
