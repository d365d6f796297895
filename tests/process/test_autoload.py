"""Which device a process gets, and what that costs a program that does not use it."""

import pytest
from starting import assert_refused, assert_told, forked, fresh, plugin, rival, vendor
from support import ROOT, compile_plugin

NOTHING_MAPPED = (
    "assert 'libgraft' not in __import__('pathlib').Path('/proc/self/maps').read_text()"
)

# Each imports torch before it defines anything, as packages do.
PATH_OBJECTS = {
    "path": "PLUGIN = pathlib.Path(__file__).with_name('plugin.so')",
    "string": "PLUGIN = __path__[0] + '/plugin.so'",
    "function": "def PLUGIN(): return pathlib.Path(__file__).with_name('plugin.so')",
}
PATH_OBJECTS = {kind: f"import pathlib, torch\n{line}" for kind, line in PATH_OBJECTS.items()}


def assert_selects(name, start=forked, **settings):
    assert start(f"assert_device({name!r})", **settings).stderr == ""


def assert_inactive(start=forked, **settings):
    assert start("assert_no_device(); assert_cpu_trains()", **settings).stderr == ""


@pytest.mark.parametrize(("text", "name"), [("host", "host"), (" SIM ", "sim"), ("Sim\n", "sim")])
def test_selects_by_name(text, name):
    assert_selects(name, GRAFT_DEVICE=text)


@pytest.mark.parametrize("text", ["./Acme.so", "Acme.so", " ./Acme.so ", "~/Acme.so"])
def test_selects_by_a_short_path(tmp_path, text):
    plugin(tmp_path / "Acme.so")
    # Graft's cache must stay where it is when the home folder moves.
    before = f"""
        import os
        from torch_graft._startup import bridge_build
        os.environ.update(GRAFT_CACHE_DIR=str(bridge_build.cache_folder()), HOME={str(tmp_path)!r})
        """
    assert_selects("acme", before=before, GRAFT_DEVICE=text, cwd=tmp_path)


@pytest.mark.parametrize("folder", ["two words", 'it\'s "so"', "größe 设备", "%s%n", "a\udcffb"])
def test_selects_by_an_awkward_path(tmp_path, folder):
    assert_selects("acme", GRAFT_DEVICE=plugin(tmp_path / folder / "driver"))


def test_with_nothing_selected_nothing_changes():
    source = f"""
        assert_no_device()
        assert not hasattr(torch, "sim") and not hasattr(torch.Tensor, "is_sim")
        {NOTHING_MAPPED}
        """
    assert fresh(source).stderr == ""


def test_a_blank_selection_is_none_and_other_variables_are_then_unread():
    assert_inactive(GRAFT_DEVICE=" ", GRAFT_OPTIONS="=", GRAFT_FALLBACK="?", CXX="'")


def test_the_only_vendor_is_selected_without_importing_its_package(tmp_path):
    vendor(tmp_path, source="raise ImportError")
    assert_selects("acme", PYTHONPATH=tmp_path)


def test_a_vendors_library_may_be_in_a_subpackage_under_any_file_name(tmp_path):
    library = vendor(tmp_path, target=".lib:lib-acme.1.so")
    (library.parent / "lib").mkdir()
    library.rename(library.parent / "lib/lib-acme.1.so")
    assert_selects("acme", PYTHONPATH=tmp_path)


@pytest.mark.parametrize("kind", PATH_OBJECTS)
def test_an_entry_point_may_name_an_object(tmp_path, kind):
    vendor(tmp_path, target=":PLUGIN", source=PATH_OBJECTS[kind])
    assert_selects("acme", PYTHONPATH=tmp_path)


@pytest.mark.parametrize(
    ("target", "before"),
    [(":plugin.so", "import acme_graft"), (":PLUGIN", "import acme_graft"), (":PLUGIN", "")],
)
def test_a_vendors_package_and_torch_import_in_either_order(tmp_path, target, before):
    vendor(tmp_path, target=target, source=PATH_OBJECTS["function"] + "\nprint('imported')")
    done = fresh("assert_device('acme'); import acme_graft", before, PYTHONPATH=tmp_path)
    assert done.stderr == ""
    assert done.stdout.count("imported") == 1


def test_a_vendors_package_that_fails_after_importing_torch_is_reported(tmp_path):
    vendor(tmp_path, target=":PLUGIN", source="import torch; raise OSError('no driver')")
    before = """
        import contextlib
        with contextlib.suppress(OSError):
            import acme_graft
        """
    assert_refused("broken (OSError: no driver)", start=fresh, before=before, PYTHONPATH=tmp_path)


def test_the_entry_point_can_be_loaded_before_torch():
    before = """
        from importlib.metadata import entry_points
        (point,) = entry_points(group="torch.backends", name="graft")
        autoload = point.load()
        assert "torch" not in sys.modules
        autoload()
        """
    assert_selects("sim", fresh, before=before, GRAFT_DEVICE="sim")


def test_a_vendor_without_hardware_is_silent_unless_asked_for(tmp_path):
    vendor(tmp_path, DEVICES=0)
    assert_inactive(PYTHONPATH=tmp_path)
    assert_refused("acme found no device", "driver", PYTHONPATH=tmp_path, GRAFT_DEVICE="acme")


def test_a_vendor_displaces_cuda_only_if_asked_to(tmp_path):
    vendor(tmp_path)
    settings = {"before": "import torch; torch.cuda.device_count = lambda: 1"}
    settings["PYTHONPATH"] = tmp_path
    assert_inactive(**settings)
    assert_selects("acme", GRAFT_DEVICE="acme", **settings)


def test_a_vendor_gives_way_to_a_backend_that_has_the_slot(tmp_path):
    vendor(tmp_path, IN_ENTRY="abort()")
    rival(tmp_path)
    assert forked("assert hasattr(torch, 'rival')", PYTHONPATH=tmp_path).stderr == ""


def test_two_vendors_need_a_choice(tmp_path):
    vendor(tmp_path)
    vendor(tmp_path, "zenith")
    assert_refused("several plugins", "(acme, zenith)", "set GRAFT_DEVICE", PYTHONPATH=tmp_path)
    assert_selects("zenith", PYTHONPATH=tmp_path, GRAFT_DEVICE="Zenith")


def test_a_selection_outranks_a_vendor_even_a_broken_one(tmp_path):
    vendor(tmp_path, IN_ENTRY="abort()")
    assert_selects("sim", PYTHONPATH=tmp_path, GRAFT_DEVICE="sim")


def test_no_plugin_comes_from_the_current_folder(tmp_path):
    for file in ("acme", "acme.so", "libacme.so", "sim.so", "devices/sim.so"):
        plugin(tmp_path / file, IN_ENTRY="abort()")
    assert_inactive(cwd=tmp_path)
    assert_refused("there is no device named 'acme'", cwd=tmp_path, GRAFT_DEVICE="acme")
    assert_selects("sim", cwd=tmp_path, GRAFT_DEVICE="sim")

    site = tmp_path / "site"
    vendor(site, target=":PLUGIN", source="PLUGIN = 'acme.so'")
    assert_refused("acme.so is not absolute", cwd=tmp_path, PYTHONPATH=site)


def test_autoload_can_be_turned_off_and_use_still_works():
    source = f"""
        assert_no_device()
        {NOTHING_MAPPED}
        import torch_graft
        assert torch_graft.use("host") == "host"
        assert_device("host")
        """
    assert fresh(source, GRAFT_DEVICE="sim", TORCH_DEVICE_BACKEND_AUTOLOAD=0).stderr == ""


def test_use_before_torch_outranks_the_environment():
    before = """
        import torch_graft
        assert "torch" not in sys.modules
        assert torch_graft.use("host") == "host"
        """
    assert_selects("host", fresh, before=before, GRAFT_DEVICE="sim")


def test_use_again_does_nothing_and_another_device_is_refused(tmp_path):
    library = plugin(tmp_path / "acme.so", IN_PROBE="static int calls; if (calls++) abort()")
    (tmp_path / "link.so").symlink_to(library)
    source = """
        import pathlib, torch_graft
        torch.get_device_module()  # PyTorch caches the answer.
        assert torch_graft.use(pathlib.Path("acme.so")) == "acme"
        assert torch.get_device_module() is torch.acme
        kept = torch.ones(2, device="acme")
        assert torch_graft.use("./acme.so") == torch_graft.use("link.so") == "acme"
        print(refusal(torch_graft.use, "sim"))
        assert not hasattr(torch, "sim") and kept.tolist() == [1, 1]
        assert_device("acme")
        """
    done = forked(source, cwd=tmp_path)
    assert "'acme' has taken it; to use sim, start a process that does not load" in done.stdout
    assert done.stderr == ""


def test_use_agrees_with_autoload():
    forked("import torch_graft; assert torch_graft.use(' Sim') == 'sim'", GRAFT_DEVICE="sim")


def test_use_after_a_backward_pass_is_refused():
    source = """
        import torch_graft
        assert_cpu_trains()
        print(refusal(torch_graft.use, "sim"))
        assert_no_device()
        assert not hasattr(torch, "sim")
        assert_cpu_trains()
        """
    done = fresh(source)
    assert "a backward pass has run" in done.stdout
    assert "select the device first, or set GRAFT_DEVICE" in done.stdout


def test_use_works_after_a_selection_that_failed():
    source = """
        import torch_graft
        refusal(torch_graft.use, "./absent.so")
        torch_graft.use("sim")
        assert_device("sim")
        """
    assert_told(forked(source, GRAFT_DEVICE="smi"), "there is no device named 'smi'")


@pytest.mark.parametrize("name", ["sim", "host", "minimal"])
def test_an_unused_device_stays_closed_and_a_forked_child_can_use_it(tmp_path, name):
    minimal = ROOT / "examples/minimal/minimal.c"
    selection = compile_plugin(minimal, tmp_path / "minimal.so") if name == "minimal" else name
    source = f"""
        import os, warnings
        module = torch.{name}
        torch.manual_seed(7)
        assert torch.accelerator.is_available() and module.is_available()
        assert torch.accelerator.device_count() == module.device_count() > 0
        assert not module.is_initialized()

        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        if not (child := os.fork()):
            assert_device("{name}")
            assert module.is_initialized() and module.initial_seed() == 7
            x = torch.tensor([3.0, 4.0], device="{name}", requires_grad=True)
            x.dot(x).backward()
            assert x.grad.tolist() == [6.0, 8.0]
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

        assert_cpu_trains()
        assert not module.is_initialized()
        """
    assert fresh(source, GRAFT_DEVICE=selection).stderr == ""


def test_training_on_the_cpu_never_calls_open(tmp_path):
    source = """
        import io
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout())
        optimizer = torch.optim.Adam(model.parameters())
        start = model[0].weight.clone()
        for batch in torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4, shuffle=True):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        assert not torch.equal(start, model[0].weight)
        torch.save(model.state_dict(), saved := io.BytesIO())
        model.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
        assert torch.acme.is_available()
        """
    done = forked(source, GRAFT_DEVICE=plugin(tmp_path / "acme.so", IN_OPEN="abort()"))
    assert done.stderr == ""
