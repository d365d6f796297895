"""The check's collectives, with three ranks, over Gloo and over add-ons that bring MPI."""

import json

import pytest
from starting import FORK_RANKS, distribution, forked_script, graft_check
from support import ROOT, compile_mpi_addon

QUEUED = ROOT / "tests/plugins/queued_mpi.c"


def check(folder, device, *arguments):
    (folder / "three.toml").write_text("collective_ranks = 3")
    files = ["--description", folder / "three.toml", "--json", folder / "report.json"]
    done = graft_check(device, *arguments, *files, PYTHONPATH=folder)
    assert (folder / "report.json").exists(), done.stdout + done.stderr
    tests = json.loads((folder / "report.json").read_text())["tests"]
    return done, {test["id"].removeprefix("collectives/"): test for test in tests}


def install(folder, device, *arguments):
    package = distribution(folder, "over_mpi", "graft.addons", f"{device} = over_mpi:mpi.so")
    compile_mpi_addon(package / "mpi.so", *arguments)


def launch(folder, source, sources=(QUEUED,), device="sim", **settings):
    """The script gets the add-on's path."""
    (folder / "script.py").write_text(source)
    addon = compile_mpi_addon(folder / "mpi.so", *sources)
    return forked_script(folder / "script.py", addon, GRAFT_DEVICE=device, **settings)


def test_dtypes_that_gloo_lacks(tmp_path):
    dtypes = ["bool", "int16", "uint32", "uint64", "float16", "complex32"]
    chosen = [f"--only=collectives/all_reduce/{dtype}" for dtype in dtypes]
    done, tests = check(tmp_path, "sim", *chosen, "--only=collectives/all_to_all/float8_e5m2")
    assert done.returncode == 0 and len(tests) == 7, done.stdout
    assert {test["route"] for test in tests.values()} == {"borrowed"}


@pytest.mark.parametrize(("device", "sources"), [("host", ()), ("sim", (QUEUED,))])
def test_mpi(device, sources, tmp_path):
    install(tmp_path, device, *sources)
    chosen = ["*/float32", "all_reduce/bfloat16", "groups"]
    done, tests = check(tmp_path, device, *(f"--only=collectives/{name}" for name in chosen))
    assert done.returncode == 0, done.stdout

    def collectives(name, route):
        return [op for op in tests[name]["ops_by_route"].get(route, ()) if op.startswith("c10d")]

    for name in tests:
        is_declined = name == "all_reduce/bfloat16"
        assert bool(collectives(name, "borrowed")) == is_declined, name
        assert bool(collectives(name, "kernel")) != is_declined, name


def test_each_rank_of_mpi_gets_the_same_extremes(tmp_path):
    source = """
import sys, torch, torch_graft, torch.distributed as dist
def extremes(rank, addon):
    torch_graft.load_addon(addon)
    dist.init_process_group()
    found = [torch.tensor([1.0, 1.0, rank, rank - 1, -rank]).to("sim") for _ in range(2)]
    for each, op in zip(found, (dist.ReduceOp.MIN, dist.ReduceOp.MAX)):
        each[rank] = torch.nan
        each[3:] *= 0
        dist.all_reduce(each, op)
    dist.destroy_process_group()
    return torch.cat(found).tolist()
if __name__ == "__main__":
    print(*torch_graft.spawn(extremes, (sys.argv[1],)), sep="\\n")
"""
    done = launch(tmp_path, source)
    assert done.stdout == "[nan, nan, 0.0, -0.0, -0.0, nan, nan, 1.0, 0.0, 0.0]\n" * 2, done.stderr


@pytest.mark.parametrize(("device", "sources"), [("host", ()), ("sim", (QUEUED,))])
def test_sizes_that_differ_over_mpi_are_an_error(device, sources, tmp_path):
    source = """
import sys, datetime, pytest, torch, torch_graft, torch.distributed as dist
def differ(rank, addon):
    torch_graft.load_addon(addon)
    dist.init_process_group(timeout=datetime.timedelta(seconds=20))
    x = torch.ones(1 + rank).to(torch.accelerator.current_accelerator())
    if rank:
        with pytest.raises(RuntimeError, match="rank 0 has sent 4 bytes, and this tensor has 8"):
            dist.recv(x, 0, dist.new_group())
            x.tolist()
    else:
        dist.send(x, 1, dist.new_group())
    with pytest.raises(RuntimeError, match="rank 0 gives 4 bytes, and rank 1 gives 8"):
        dist.broadcast(x, 0)
        x.tolist()
    return rank
if __name__ == "__main__":
    print(torch_graft.spawn(differ, (sys.argv[1],), 2))
"""
    done = launch(tmp_path, source, sources, device)
    assert done.stdout == "[0, 1]\n", done.stderr


def test_mpi_starts_through_signals(tmp_path):
    source = """
import signal, sys, threading, torch, torch_graft, torch.distributed as dist
def total(rank, addon):
    def interrupt(thread=threading.get_ident()):
        while not is_done.wait(0.0005):
            signal.pthread_kill(thread, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    torch_graft.load_addon(addon)
    x, is_done = torch.ones(1).to("sim"), threading.Event()
    threading.Thread(target=interrupt, daemon=True).start()
    dist.init_process_group()
    is_done.set()
    dist.all_reduce(x)
    dist.destroy_process_group()
    return x.item()
if __name__ == "__main__":
    print(torch_graft.spawn(total, (sys.argv[1],)))
"""
    done = launch(tmp_path, source, before=FORK_RANKS)
    assert done.stdout == "[2.0, 2.0]\n", done.stderr


def test_queued_messages_never_share_a_stream(tmp_path):
    """A receive would wait on its stream for the send that is queued behind it."""
    source = """
import sys, datetime, torch, torch_graft, torch.distributed as dist
def swap(rank, addon):
    torch_graft.load_addon(addon)
    dist.init_process_group(timeout=datetime.timedelta(seconds=60))
    mine, theirs = torch.tensor([rank]).to("sim"), torch.tensor([-1]).to("sim")
    for _ in range(2):
        receive = dist.irecv(theirs, 1 - rank)
        for _ in range(31):
            torch.Stream("sim", priority=-1)
        dist.send(mine, 1 - rank)
        receive.wait()
    dist.destroy_process_group()
    return theirs.item()
if __name__ == "__main__":
    print(torch_graft.spawn(swap, (sys.argv[1],)))
"""
    done = launch(tmp_path, source, before=FORK_RANKS)
    assert done.stdout == "[1, 0]\n", done.stderr


def test_a_queued_collective_takes_no_input_that_fails_its_index_check(tmp_path):
    source = """
import sys, datetime, torch, torch_graft, torch.distributed as dist
def look_up(rank, addon):
    torch_graft.load_addon(addon)
    dist.init_process_group(timeout=datetime.timedelta(seconds=60))
    group = dist.new_group(timeout=datetime.timedelta(seconds=5))
    table = torch.ones(10, 4, dtype=torch.float64).to("sim")
    good, bad = torch.tensor([0]).to("sim"), torch.tensor([99 * rank]).to("sim")
    dist.all_reduce(table[good])
    dist.all_reduce(table[good], group=group)
    torch.sim.synchronize()
    try:
        dist.all_reduce(row := table[bad], group=group)
        return row.tolist()
    except RuntimeError as error:
        return "out of range" if "out of" in str(error) else "raised"
if __name__ == "__main__":
    print(torch_graft.spawn(look_up, (sys.argv[1],)))
"""
    done = launch(tmp_path, source, GRAFT_OPTIONS="programs=all,delay_us=50000")
    assert done.stdout == "['raised', 'out of range']\n", done.stderr


def test_a_wrong_collective_is_found(tmp_path):
    install(tmp_path, "sim", QUEUED, "-DFLAWED")
    done, tests = check(tmp_path, "sim", "--only=collectives/all_reduce/int64")
    assert done.returncode == 1
    assert "of 3, sizes [], MIN" in tests["all_reduce/int64"]["message"]
