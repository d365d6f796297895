"""Rules before and without a device, installed add-ons, and the int8 example."""

import re
import subprocess

from starting import forked
from support import ROOT, compile_plugin, python, run
from torch_graft._paths import BUILT_FOLDER

ADDON = ROOT / "tests/plugins/addon.c"


def test_class_rules_need_no_device_and_no_bridge(tmp_path):
    python(
        """
        import torch, torch_graft, int8_weight
        from torch.utils._python_dispatch import TorchDispatchMode

        class Mode(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                return func(*args, **kwargs)

        x = torch.ones(1, 2)
        with torch_graft.register_rule("neg", Mode, lambda mode, func, types, args, kwargs: x):
            with Mode():
                result = -x
        assert result.tolist() == [[1, 1]]

        weight = int8_weight.Int8Weight.of(torch.tensor([[127.0], [1.4]]))
        assert torch.addmm(x[0, :1], x, weight).item() == 129
        steps = torch_graft.explain("addmm", x[0, :1], x, weight).steps
        assert [step.kind for step in steps] == ["subclass rule", "subclass"], steps
        assert torch._C._get_privateuse1_backend_name() == "privateuseone"
        """,
        GRAFT_DEVICE=None,
        GRAFT_CACHE_DIR=tmp_path / "cache",
        PYTHONPATH=ROOT / "examples/rules",
    )
    assert not (tmp_path / "cache").exists()


def test_a_rule_waits_for_its_device_and_lasts_through_exit():
    done = python(
        """
        import atexit
        atexit.register(lambda: print("at exit", x.neg().item()))
        import torch, torch_graft

        torch_graft.register_rule("neg", "sim", lambda a: a * 2)
        torch_graft.register_rule("neg", "host", lambda a: a * 3)
        torch_graft.register_rule("abs", "sim", lambda a: a * 4).remove()
        try:
            torch_graft.load_addon("any.so")
        except torch_graft.GraftError as error:
            print(error)
        x = torch.ones(1, device=torch_graft.use("sim"))
        assert (x.neg().item(), x.abs().item()) == (2, 1)
        """,
        GRAFT_DEVICE=None,
    )
    assert "no device is active" in done.stdout and "at exit 2.0" in done.stdout
    assert "is unused: it is for host, and sim is active" in done.stderr


def test_installed_addons_load_with_their_device_and_a_broken_one_costs_only_itself(tmp_path):
    (tmp_path / "extras").mkdir()
    compile_plugin(ADDON, tmp_path / "extras/add.so", "-DFLAGS=GRAFT_KERNEL_RULE")
    (info := tmp_path / "extras-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[graft.addons]\nsim.absent = extras:absent.so\nsim.broken = no_such_module:path\n"
        "sim.good = extras:add.so\nhost = no_such_module:other\n"
    )
    done = forked(
        "x = torch.ones(1, device='sim'); assert (x + x).item() == 7",
        GRAFT_DEVICE="sim",
        PYTHONPATH=tmp_path,
    )
    assert re.findall(r"the add-on '(.*?)' of extras was not loaded", done.stderr) == [
        "sim.absent",
        "sim.broken",
    ]


def test_rows_that_a_plugin_adds_as_it_starts_run_and_are_checked(tmp_path):
    plugin = compile_plugin(ROOT / "tests/plugins/growing.c", tmp_path / "growing.so")
    forked(
        """
        x = torch.ones(1).to("minimal")
        assert (x * x).tolist() == [0] and x.repeat(2).tolist() == [0, 0]
        """,
        GRAFT_DEVICE=plugin,
    )
    checker = BUILT_FOLDER / "graft-contract"
    command = [checker, plugin, "kernels/mul"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "of the result is 0, not" in done.stdout, done.stdout


def test_distilgpt2_runs_in_int8_on_the_addons_kernel(tmp_path):
    folder = ROOT / "examples/rules"
    addon = compile_plugin(folder / "int8_sim.c", tmp_path / "int8_sim.so", "-O3")
    done = run(folder / "int8_gpt2.py", addon, GRAFT_DEVICE=None)
    assert done.returncode == 0, done.stderr
    figures = {name: float(n) for name, n in re.findall(r"^(.*): ([\d.]+)$", done.stdout, re.M)}
    assert figures["calls of the add-on's kernel"] == figures["int8 layers"] == 24
    assert f"({addon})" in done.stdout
    # The figures of docs/user/rules.md.
    assert 0 < figures["relative error of the logits"] < 0.02
    assert abs(figures["loss in int8"] - figures["loss in float32"]) < 0.02
