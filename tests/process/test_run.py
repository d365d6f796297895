"""`graft run`: a program that says CUDA gets the device, and so do all its children."""

import textwrap

import pytest
from starting import assert_told, plugin
from support import run

REPORT = """
    import os, subprocess, sys, torch

    def report(who):
        print(who, torch.ones(1).cuda().device, torch.cuda.is_available(), flush=True)
    """


def graft_run(*arguments, **settings):
    return run("-m", "torch_graft", "run", *arguments, **{"GRAFT_DEVICE": None, **settings})


def write(path, *parts):
    path.write_text("\n".join(map(textwrap.dedent, parts)))
    return path


def test_a_script_its_arguments_and_its_children(tmp_path):
    plugin(tmp_path / "acme.so")
    script = """
        if sys.argv[1:] == ["child"]:
            report("subprocess")
        elif __name__ == "__main__":
            assert not torch.acme.is_initialized()
            for method in ("fork", "spawn"):
                torch.multiprocessing.start_processes(report, start_method=method)
            subprocess.run([sys.executable, os.path.abspath(__file__), "child"], cwd="/")
            report(sys.argv[1:])
            sys.exit(7)
        """
    write(tmp_path / "train.py", REPORT, script)
    done = graft_run("--device", "./acme.so", "train.py", "--device", "-m", cwd=tmp_path)
    reporters = ("0", "0", "subprocess", "['--device', '-m']")
    assert done.stdout == "".join(f"{who} acme:0 True\n" for who in reporters), done.stderr
    assert (done.returncode, done.stderr) == (7, "")


def test_ddp_under_torchrun(tmp_path):
    script = """
        import os, sys, torch, torch.distributed as dist

        rank = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device(rank)
        # The second group meets in a file, as the first leaves its addresses in torchrun's store.
        in_file = {"init_method": f"file://{sys.argv[1]}", "rank": rank, "world_size": 2}
        for backend, meeting in (("nccl", {}), ("gloo", in_file)):
            dist.init_process_group(backend, device_id=torch.device("cuda", rank), **meeting)
            model = torch.nn.Linear(1, 1, bias=False).cuda()
            parallel = torch.nn.parallel.DistributedDataParallel(model, device_ids=[rank])
            parallel(torch.full((1, 1), 2.0 * rank, device="cuda")).sum().backward()
            dist.barrier(device_ids=[rank])
            dist.monitored_barrier(side := dist.new_group(backend="gloo"))
            for total in (torch.ones(1), torch.ones(1).cuda()):
                dist.all_reduce(total, group=side)
                assert total.item() == 2
            os.write(1, f"{backend},{model.weight.device}={model.weight.grad.item()} ".encode())
            dist.destroy_process_group()
        """
    launch = ("torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=gpu")
    settings = {"GLOO_SOCKET_IFNAME": "lo", "GRAFT_CHECK_STREAMS": 1, "GRAFT_WARN_UNUSED": None}
    done = graft_run(
        *launch,
        write(tmp_path / "ddp.py", script),
        tmp_path / "store",
        GRAFT_DEVICE="sim",
        **settings,
    )
    gradients = [f"{backend},sim:{rank}=1.0" for backend in ("gloo", "nccl") for rank in (0, 1)]
    assert sorted(done.stdout.split()) == gradients, done.stderr
    assert done.returncode == 0 and "graft:" not in done.stderr, done.stderr


@pytest.mark.parametrize("program", [("-m", "show"), ("show.py",), ("--", "show.py"), ("go.sh",)])
def test_the_forms_of_a_program(program, tmp_path):
    source = (
        "import os, sys; print(os.environ['GRAFT_DEVICE'], 'torch' in sys.modules, sys.argv[1:])"
    )
    write(tmp_path / "show.py", source)
    write(tmp_path / "go.sh", """echo $GRAFT_DEVICE False "['$1']" """)
    done = graft_run("--device=host", *program, "-h", cwd=tmp_path)
    assert done.stdout == "host False ['-h']\n", done.stderr


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("--device=sim",), "name a script"),
        (("--device=sim", "absent.py"), "there is no script or command absent.py"),
        (("--device=smi", __file__), "there is no device named 'smi'"),
        (("--device=./absent.so", __file__), "there is no plugin"),
        ((__file__,), "name a device"),
    ],
)
def test_bad_arguments(arguments, phrase):
    done = graft_run(*arguments)
    assert done.returncode == 1
    assert_told(done, phrase)


def test_a_device_that_does_not_load_ends_the_program(tmp_path):
    script = write(tmp_path / "train.py", "import torch; print('trained on the CPU')")
    done = graft_run("--device=sim", script, GRAFT_OPTIONS="colour=red")
    assert (done.returncode, done.stdout) == (1, "")
    assert_told(done, "no device was loaded", "colour")
