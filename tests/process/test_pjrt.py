"""Finding, choosing and starting PJRT libraries, and those that are of another version or fail."""

import json
import shutil
import time
from urllib.parse import quote

import pytest
from starting import assert_told, distribution, forked, fresh, graft, plugin
from torch_graft._startup import bridge_build

IS_LOADED = """
    from pathlib import Path
    is_loaded = lambda: "xla_cpu_pjrt.so" in Path("/proc/self/maps").read_text()
    """


@pytest.fixture
def skewed(skewed_pjrt, real_pjrt):
    return {"GRAFT_DEVICE": "pjrt", "PJRT_LIBRARY_PATH": skewed_pjrt, "REAL_PJRT": real_pjrt}


def test_the_library_loads_at_first_use_and_jax_never():
    source = """
        torch.manual_seed(1)
        assert torch.accelerator.is_available() and not torch.pjrt.is_initialized()
        assert torch.pjrt.device_count() == 4 and not is_loaded()
        first = torch.rand(3, device="pjrt:3")
        assert is_loaded() and torch.pjrt.device_count() == 4
        torch.manual_seed(1)
        assert torch.equal(first, torch.rand(3, device="pjrt:3"))
        assert not {"jax", "xla_plugins", "jax_plugins"} & set(sys.modules)
        """
    assert not fresh(source, before=IS_LOADED, GRAFT_DEVICE="pjrt").stderr


def test_kernels_are_kept_for_the_flags_in_a_file(tmp_path):
    source = """
        assert (torch.tensor([2.0]).to("pjrt") * 3).item() == 6
        print(torch.pjrt.program_stats()["loaded"])
        """
    flags = tmp_path / "flags"

    def loaded():
        return int(forked(source, GRAFT_DEVICE="pjrt", XLA_FLAGS=flags).stdout.split()[0])

    flags.write_text("--xla_cpu_enable_fast_math=true")
    assert [loaded(), loaded()] == [0, 1]
    flags.write_text("--xla_cpu_enable_fast_math=false")
    assert loaded() == 0


def test_pjrt_device_alone_does_nothing():
    assert not forked("import torch_graft.plugins; assert_no_device()", PJRT_DEVICE="CPU").stderr


@pytest.mark.parametrize(
    ("variables", "asks"),
    [
        ({"GRAFT_DEVICE": "pjrt", "PJRT_DEVICE": "CPU"}, False),
        ({"GRAFT_DEVICE": "xla_cpu_pjrt"}, False),
        ({"PJRT_DEVICE": "cpu"}, True),
    ],
)
def test_choosing_among_installed_libraries(real_pjrt, skewed_pjrt, tmp_path, variables, asks):
    (other := tmp_path / "jax_plugins/xla_acme7").mkdir(parents=True)
    shutil.copy(skewed_pjrt, other / "acme.so")
    source = f"""
        from torch_graft import plugins
        if {asks}:
            assert_no_device()
            plugins.use_dynamic_plugins()
        assert str(plugins.default().library_path()) == {str(real_pjrt)!r}
        assert_device("pjrt")
        """
    forked(source, PYTHONPATH=tmp_path, **variables)


def test_all_three_ways_of_installing_are_listed(real_pjrt, skewed_pjrt, tmp_path):
    raises = "raise RuntimeError('it was imported')"
    shutil.copy(skewed_pjrt, distribution(tmp_path, "tpu", "jax_plugins", "tpu = tpu", raises))
    (bare := tmp_path / "xla_plugins/bare").mkdir(parents=True)
    shutil.copy(skewed_pjrt, bare)
    shutil.copy(skewed_pjrt, tmp_path / "near.so")
    (tmp_path / "a.json").write_text(json.dumps({"library_path": "near.so"}))
    named = f"Named:{tmp_path}/a.json, gone:{tmp_path}/gone.so"
    settings = {
        "PYTHONPATH": tmp_path,
        "REAL_PJRT": real_pjrt,
        "PJRT_NAMES_AND_LIBRARY_PATHS": named,
    }
    states = dict(
        line.split(maxsplit=1) for line in graft("devices", **settings).stdout.splitlines()[::2]
    )
    for name in ("tpu", "bare", "named", "xla_cpu_pjrt"):
        assert states[name] == "4 devices, streams, programs, runs as pjrt"
    assert "gone.so: cannot open" in states["gone"]
    assert (
        "several PJRT libraries are installed; set PJRT_DEVICE to one of bare, " in states["pjrt"]
    )


def assert_first_use_raises(*phrases, **settings):
    source = f"""
        for _ in range(2):
            try:
                torch.ones(77, device="pjrt").cpu()
            except RuntimeError as error:
                assert all(phrase in str(error) for phrase in {phrases}), error
            else:
                raise AssertionError("it raised nothing")
        assert_cpu_trains()
        """
    return forked(source, **settings)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ("no table", "gives no table"),
        ("ancient", "has version 0.40 of PJRT, and 0.57"),
        ("missing", "lacks PJRT_LoadedExecutable_Execute"),
        ("client", "PJRT_Client_Create: the chips are on fire"),
    ],
)
def test_a_library_that_cannot_start(skewed, flaw, words):
    assert_told(assert_first_use_raises("cannot start pjrt", words, FLAW=flaw, **skewed), words)


def test_a_library_that_fails_later(skewed):
    assert_first_use_raises("aten::fill_", "the chip has stalled", FLAW="execute", **skewed)


def test_what_a_library_refuses_is_expanded_or_falls_back(skewed):
    source = """
        import torch.nn.functional as F
        torch.manual_seed(0)
        x = torch.randn(2, 3, 6, 6)
        for compute in (
            lambda x: F.conv2d(x, x[:, :, :2, :2]),
            lambda x: F.avg_pool2d(x, 2),
            lambda x: torch.fft.rfft(x[0, 0, 0, :2]),
            lambda x: torch.linalg.solve_triangular(x[0, 0].exp(), x[0, 1], upper=True),
            torch.tanh,
        ):
            got = compute(x.to("pjrt")).cpu()
            torch.testing.assert_close(got, compute(x), rtol=1e-3, atol=1e-3)
        assert torch.pjrt.route_counts()["fallback"] == {"aten::tanh": 1}
    """
    refused = "convolution", "reduce_window", "fft", "triangular_solve", "tanh"
    done = forked(source, FLAW=",".join(f"op:{name}" for name in refused), **skewed)
    lines = [line for line in done.stderr.splitlines() if "library refused a program" in line]
    assert [name in line for name, line in zip(refused, lines, strict=True)] == [True] * 5


def test_what_is_no_pjrt_library(tmp_path):
    library = plugin(tmp_path / "acme.so")
    assert_first_use_raises("it has no GetPjrtApi", GRAFT_DEVICE="pjrt", PJRT_LIBRARY_PATH=library)
    words = "PJRT_DEVICE is 'TPU', and no plugin has that name"
    assert_first_use_raises(words, "xla_cpu_pjrt", GRAFT_DEVICE="pjrt", PJRT_DEVICE="TPU")


def test_a_failed_start_is_final():
    source = """
        import os, pytest
        assert_cpu_trains()
        os.environ["PJRT_DEVICE"] = "cpu"
        with pytest.raises(RuntimeError, match="no plugin has that name"):
            torch.ones(1, device="pjrt")
        """
    forked(source, GRAFT_DEVICE="pjrt", PJRT_DEVICE="tpu")


@pytest.mark.parametrize("flaw", ["older", "newer"])
def test_another_version_works(skewed, flaw):
    source = """
        x = torch.arange(50_000.0).to("pjrt") * 2
        assert x[7].item() == 14 and x.to("pjrt:1")[-2:].tolist() == [99_996, 99_998]
        """
    forked(source, FLAW=flaw, **skewed)


def test_options_reach_the_client_with_their_types(skewed):
    source = """
        import os
        from torch_graft import plugins

        class Acme(plugins.DevicePlugin):
            def library_path(self):
                return os.environ["PJRT_LIBRARY_PATH"]

            def client_create_options(self):
                return {"a": True, "b": -3, "c": 2.0, "d": " 7, %41=", "e": [1, 2], "f": 0}

        plugins.register_plugin("acme", Acme())
        assert_device("acme")
        """
    settings = skewed | {"GRAFT_DEVICE": "acme", "GRAFT_OPTIONS": "f=0.5,g=gpu"}
    printed = [line.partition(" ")[2] for line in forked(source, **settings).stdout.splitlines()]
    assert printed[:7] == [
        *("a: bool 1", "b: int -3", "c: float 2", "d: text  7, %41="),
        *("e: item 1;item 2;", "f: float 0.5", "g: text gpu"),
    ]


def test_options_as_people_type_them(skewed, skewed_pjrt):
    options = "Preallocate=OFF, memory-fraction=1, visible_devices=0, node_id='3', num_nodes=,"
    options += f"Coordinator=no, LIBRARY=~/{quote(skewed_pjrt.name)}, COMPILER=off"
    settings = skewed | {"PJRT_LIBRARY_PATH": None, "HOME": skewed_pjrt.parent}
    settings["GRAFT_CACHE_DIR"] = bridge_build.cache_folder()
    done = forked("assert_device('pjrt')", GRAFT_OPTIONS=options, **settings)
    assert [line.partition(" ")[2] for line in done.stdout.splitlines()][:5] == [
        *("preallocate: bool 0", "memory_fraction: float 1", "visible_devices: item 0;"),
        *("node_id: int 3", "COMPILER: text off"),
    ]


def test_an_option_of_the_wrong_type_is_named(skewed):
    words = "bad option cpu_device_count=two: expected a whole number"
    assert_first_use_raises(words, GRAFT_DEVICE="pjrt", GRAFT_OPTIONS="cpu_device_count=two")
    words = "given 'cores' as text; 'share' as a real number: the chips are on fire"
    assert_first_use_raises(words, FLAW="client", GRAFT_OPTIONS="cores=two,share=0.5", **skewed)


@pytest.mark.parametrize("flaw", ["", "older"])
def test_only_the_most_recently_used_executables_are_kept(skewed, flaw):
    """An older library cannot save them, so it compiles them again."""
    source = """
        import ctypes, os
        from concurrent.futures import ThreadPoolExecutor

        def double(length):
            assert (torch.ones(length).to("pjrt") * 2).cpu().tolist() == [2] * length

        def made():
            stats = torch.pjrt.program_stats()
            return stats["compiled"] + stats["loaded"]

        for length in range(3, 9):
            double(2)
            double(length)
        library = ctypes.CDLL(os.environ["PJRT_LIBRARY_PATH"])
        destroyed = ctypes.c_int.in_dll(library, "destroyed_executables")
        assert (made(), destroyed.value) == (7, 4)
        loaded = torch.pjrt.program_stats()["loaded"]
        double(3)
        assert torch.pjrt.program_stats()["loaded"] - loaded == (os.environ["FLAW"] != "older")
        assert (made(), destroyed.value) == (8, 5)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(double, [*range(2, 9)] * 3))
        assert made() - destroyed.value == 3
        """
    forked(source, FLAW=flaw, GRAFT_OPTIONS="max_executables=3", **skewed)


def test_kernels_are_kept_for_the_flags_of_other_compilers(tmp_path):
    source = """
        assert (torch.tensor([2.0]).to("pjrt") * 3).item() == 6
        print(torch.pjrt.program_stats()["loaded"])
        """
    for variable in ("LIBTPU_INIT_ARGS", "NEURON_CC_FLAGS"):
        flags = {variable: f"--dump={tmp_path}-{time.time_ns()}"}
        assert forked(source, GRAFT_DEVICE="pjrt", **flags).stdout.split()[0] == "0"


def test_a_second_process_compiles_nothing():
    source = """
        assert (torch.arange(5, device="pjrt") * 3).sum().item() == 30
        stats = torch.pjrt.program_stats()
        print(stats["compiled"], stats["compiled"] + stats["loaded"])
        """
    first, second = (forked(source, GRAFT_DEVICE="pjrt").stdout.split() for _ in range(2))
    assert second[:2] == ["0", first[1]] and int(first[1]) > 0
