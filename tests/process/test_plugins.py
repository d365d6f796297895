"""torch_graft.plugins and torch_graft.spawn."""

import textwrap

import pytest
from starting import (
    DEFAULTS,
    FORK_RANKS,
    distribution,
    forked,
    forked_script,
    forked_torchrun,
    fresh,
    plugin,
)
from support import bundled_plugin, run

ACME = """
    import os, pathlib
    from torch_graft import plugins

    events = []

    class Acme(plugins.DevicePlugin):
        def library_path(self):
            return os.environ["LIBRARY"]

        def note(self, *event):
            assert os.environ["LIBRARY"] not in pathlib.Path("/proc/self/maps").read_text()
            events.append(event)

        def configure_single_process(self):
            self.note("single")

        def configure_multiprocess(self, local_rank, local_world_size):
            assert os.environ["PJRT_LOCAL_PROCESS_RANK"] == str(local_rank)
            self.note(local_rank, local_world_size)

        def physical_chip_count(self):
            return 2

        def requires_xla_coordinator(self):
            return True
    """


@pytest.mark.parametrize("asks_first", [True, False])
def test_pjrt_device_selects_a_registered_plugin_once_graft_is_asked_for(real_pjrt, asks_first):
    source = f"""
        if {asks_first}:
            plugins.use_dynamic_plugins()
        plugins.register_plugin("other", Acme())
        assert_no_device()
        assert "no " in refusal(plugins.default)
        plugins.register_plugin("ACME", chosen := Acme())
        plugins.use_dynamic_plugins()
        assert plugins.default() is chosen and chosen.host_index() == 0 and not events
        assert_device("acme")
        assert events == [("single",)]
        assert "before its first use" in refusal(plugins.register_plugin, "acme", Acme())
        """
    assert not forked(source, before=ACME, PJRT_DEVICE="Acme", LIBRARY=real_pjrt).stderr


@pytest.mark.parametrize("variables", [{"GRAFT_DEVICE": "pjrt"}, {}])
def test_a_name_that_pytorch_has_runs_as_pjrt(real_pjrt, variables):
    source = """
        plugins.use_dynamic_plugins()
        plugins.register_plugin("CPU", Acme())
        assert_device("pjrt")
        assert events == [("single",)]
        """
    forked(source, before=ACME, PJRT_DEVICE="CPU", LIBRARY=real_pjrt, **variables)


def test_one_of_grafts_own_plugins_is_configured_before_it_loads():
    before = f"""{ACME}
    os.environ["LIBRARY"] = {str(bundled_plugin("sim"))!r}
    Acme.client_create_options = lambda self: {{"devices": 3}}
    Acme.requires_xla_coordinator = lambda self: False
    plugins.register_plugin("sim", Acme())
    assert "torch" not in sys.modules
    """
    source = (
        "assert_device('sim'); assert events == [('single',)] and torch.sim.device_count() == 3"
    )
    assert not fresh(source, before=before, GRAFT_DEVICE="sim").stderr


@pytest.mark.parametrize("name", ["acme", "pjrt"])
def test_a_package_ships_a_class(real_pjrt, tmp_path, name):
    distribution(tmp_path, "acme_graft", "graft.devices", "acme = acme_graft:Acme", ACME)
    source = f"""
        assert "acme_graft" not in sys.modules or not sys.modules["acme_graft"].events
        assert_device("{name}")
        assert sys.modules["acme_graft"].events == [("single",)]
        """
    chosen = {"GRAFT_DEVICE": "pjrt", "PJRT_DEVICE": "acme"} if name == "pjrt" else {}
    assert not forked(source, PYTHONPATH=tmp_path, LIBRARY=real_pjrt, **chosen).stderr


def test_another_library_in_the_options_leaves_the_hooks(real_pjrt):
    source = """
        plugins.register_plugin("acme", Acme())
        assert_device("acme")
        assert events == [("single",)]
        """
    settings = {"GRAFT_OPTIONS": f"library={real_pjrt}", "LIBRARY": "/no/such/file.so"}
    forked(source, before=ACME, GRAFT_DEVICE="acme", **settings)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("configure_single_process = lambda self: 1 / 0", "ZeroDivisionError"),
        ("configure_single_process = lambda self: torch.ones(1, device='acme')", "yet to start"),
        ("client_create_options = lambda self: {'a': None}", "the option 'a' is None"),
    ],
)
def test_a_faulty_hook_raises_at_first_use(real_pjrt, change, words):
    source = f"""
        Acme.{change}
        plugins.register_plugin("acme", Acme())
        try:
            assert_device("acme")
        except RuntimeError as error:
            print(error)
        """
    assert words in forked(source, before=ACME, GRAFT_DEVICE="acme", LIBRARY=real_pjrt).stdout


def test_bad_registrations_are_refused(tmp_path):
    source = """
        import pytest
        with pytest.raises(TypeError, match="an instance of DevicePlugin"):
            plugins.register_plugin("acme", Acme)
        assert "cannot be the name" in refusal(plugins.register_plugin, "a/b", Acme())
        plugins.use_dynamic_plugins()
        assert "calls itself 'acme'" in refusal(plugins.register_plugin, "other", Acme())
        assert_no_device()
        """
    forked(source, before=ACME, PJRT_DEVICE="other", LIBRARY=plugin(tmp_path / "acme.so"))


def script(tmp_path, *sources):
    (tmp_path / "main.py").write_text("\n".join(map(textwrap.dedent, sources)))
    return tmp_path / "main.py"


@pytest.fixture
def two_ranks(skewed_pjrt, real_pjrt):
    return DEFAULTS | {"LIBRARY": skewed_pjrt, "REAL_PJRT": real_pjrt, "PJRT_DEVICE": "acme"}


def assert_ranks_met(done):
    assert done.returncode == 0, done.stdout + done.stderr
    assert "rank 0 heard 1 in 2 bytes" in done.stdout and "rank 1 heard 0 in 2 bytes" in done.stdout


def test_spawn_configures_a_process_for_each_chip(tmp_path, two_ranks):
    source = """
        import torch, torch_graft
        import torch.distributed as dist

        def work(index, factor):
            dist.init_process_group("gloo")
            x = torch.ones(1, device="acme") * (index + 1) * factor
            dist.all_reduce(total := x.cpu())
            dist.destroy_process_group()
            return events, x.device.index, total.item()

        if __name__ == "__main__":
            plugins.register_plugin("acme", Acme())
            plugins.use_dynamic_plugins()
            assert torch_graft.spawn(work, (10,)) == [([(0, 2)], 0, 30), ([(1, 2)], 1, 30)]
            assert not events
        """
    assert_ranks_met(run(script(tmp_path, ACME, source), GLOO_SOCKET_IFNAME="lo", **two_ranks))


def test_torchrun_runs_the_same_hooks_and_an_option_asks_for_the_store(tmp_path, two_ranks):
    source = """
        del Acme.requires_xla_coordinator
        plugins.register_plugin("acme", Acme())
        plugins.use_dynamic_plugins()
        import torch
        assert torch.ones(2, device="acme").sum().item() == 2
        assert events == [(int(os.environ["RANK"]), 2)]
        """
    launch = "--nproc-per-node=2", "--local-addr=127.0.0.1"
    launch += "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    settings = two_ranks | {"PYTHONWARNINGS": None, "GRAFT_OPTIONS": "coordinator=true"}
    assert_ranks_met(forked_torchrun(*launch, script(tmp_path, ACME, source), **settings))


def test_spawn_raises_a_childs_exception_and_ends_the_others(tmp_path):
    source = f"""
        import time, pytest, torch_graft

        def work(index):
            import torch
            if torch.ones(1, device="sim").device.index == 1:
                raise KeyError("in the second")
            time.sleep(3600)

        def leave(index, status):
            if index == 1:
                raise SystemExit(status)
            return "done"

        if __name__ == "__main__":
            torch_graft.use("sim")
            with pytest.raises(KeyError, match="in the second") as caught:
                torch_graft.spawn(work)
            assert "in rank 1" in str(caught.value.__cause__)
            exec({FORK_RANKS!r})
            assert torch_graft.spawn(leave, (0,)) == ["done", None]
            with pytest.raises(RuntimeError, match="rank 1 exited with 3"):
                torch_graft.spawn(leave, (3,))
            with pytest.raises(ValueError, match="at least 1"):
                torch_graft.spawn(work, nprocs=0)
        """
    done = forked_script(script(tmp_path, source))
    assert done.returncode == 0, done.stderr


def test_the_chips_of_an_installed_library_are_counted_in_another_process():
    source = """
        import pathlib
        from torch_graft import plugins
        assert plugins.default().physical_chip_count() == 4
        assert "xla_cpu_pjrt.so" not in pathlib.Path("/proc/self/maps").read_text()
        """
    fresh(source, GRAFT_DEVICE="pjrt")
