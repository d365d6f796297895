"""Mock packages that are laid out as vendors' are. Each library in them is the shim."""

import importlib
import os
import shutil
from pathlib import Path

import pytest
import shim
from starting import distribution, forked
from torch_graft import GraftError, plugins
from torch_graft._startup import pjrt, pjrt_vendors, starting

RAISES = "raise RuntimeError('it was imported')"
LIBRARIES = {
    "tpu": "libtpu/libtpu.so",
    "tt": "pjrt_plugin_tt/pjrt_plugin_tt.so",
    "iree_cpu": "iree/_pjrt_libs/cpu/pjrt_plugin_iree_cpu.so",
    "xla_cuda13": "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
}
COMPILER = "iree/compiler/_mlir_libs/libIREECompiler.so"
DIVISION = "--xla_backend_extra_options=-nvptx-prec-divf32=2"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    distribution(site, "jax_plugin_tt", "jax_plugins", "pjrt_plugin_tt = jax_plugin_tt", RAISES)
    distribution(site, "iree_plugin", "jax_plugins", "iree-cpu = jax_plugins.iree_cpu")
    distribution(site, "cuda_plugin", "jax_plugins", "xla_cuda13 = jax_plugins.xla_cuda13")
    for library in LIBRARIES.values():
        write((site / library).with_name("__init__.py"), RAISES)
        shutil.copy(shim.build(), site / library)
    write(site / "jax_plugins/iree_cpu/__init__.py", RAISES)
    write(site / COMPILER)
    write(site / "nvidia/cu13/nvvm/libdevice/libdevice.10.bc")
    (site / "pjrt_plugin_tt/tt-metal").mkdir()
    return site


@pytest.fixture
def configure(site, tmp_path, monkeypatch):
    """Gives the options and the variables that a library gets. `tmp_path` stands for /sys."""
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(pjrt_vendors, "SYSFS", tmp_path)
    importlib.invalidate_caches()

    def run(name, options="", settings=None, **variables):
        given = {key: str(value) for key, value in variables.items()}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(given))
            settings = settings or next(each for each in pjrt.installed() if each.is_called(name))
            made = starting.configure(settings, options, for_pjrt=True).split(",")
            changed = {key: value for key, value in os.environ.items() if given.get(key) != value}
        return (
            [item for item in made if not item.startswith(("library=", "coordinator="))],
            {key: value for key, value in changed.items() if not key.startswith("PJRT_LOCAL")},
        )

    return run


SECOND_OF_FOUR = {"LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 4}


def test_each_is_found_once(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    found = [(each.name, each.path) for each in pjrt.installed() if site in each.path.parents]
    assert sorted(found) == sorted((name, site / path) for name, path in LIBRARIES.items())
    monkeypatch.setenv("TPU_LIBRARY_PATH", "~/nightly.so")
    (tpu,) = (each for each in pjrt.installed() if each.is_called("TPU"))
    assert tpu.path == Path.home() / "nightly.so"


@pytest.mark.parametrize(
    ("name", "flaws"),
    [
        ("TPU", "one,tiled,variable:TPU_LIBRARY_PATH,variable:TPU_VISIBLE_CHIPS"),
        ("tt", "one,events,variable:TT_PJRT_PLUGIN_DIR,variable:TT_METAL_RUNTIME_ROOT"),
        ("iree_cpu", "one,option:COMPILER_LIB_PATH"),
        ("cuda", "one,option:visible_devices,variable:XLA_FLAGS"),
    ],
)
def test_each_starts_as_a_rank_with_no_import_of_its_package(site, name, flaws):
    source = """
        torch.accelerator.set_device_index(1)
        assert torch.tensor([1.0, 2.0]).to("pjrt").tolist() == [1, 2]
        assert torch.accelerator.device_count() == 4
        """
    settings = shim.variables(flaws) | {"PJRT_LIBRARY_PATH": None, "PJRT_DEVICE": name}
    forked(source, PYTHONPATH=site, **settings, **SECOND_OF_FOUR)


def test_a_chip_with_several_devices_serves_one_rank(site):
    source = """
        from torch_graft import plugins

        assert torch.accelerator.device_count() >= COUNT
        assert plugins.default().physical_chip_count() == 1
        """
    settings = shim.variables("") | {"PJRT_LIBRARY_PATH": None, "PJRT_DEVICE": "tpu"}
    settings |= {"PYTHONPATH": site, "TPU_VISIBLE_CHIPS": 3}
    forked(source.replace("COUNT", "2"), **settings)
    forked(source.replace("COUNT", "9"), **settings, LOCAL_RANK=8, LOCAL_WORLD_SIZE=9)


@pytest.mark.parametrize(
    ("name", "variable"), [("tpu", "TPU_VISIBLE_CHIPS"), ("tt", "TT_VISIBLE_DEVICES")]
)
def test_ranks_do_not_share_a_chip_that_one_process_holds(configure, name, variable):
    with pytest.raises(GraftError, match=f"{variable} lists 2 chips for 4 ranks"):
        configure(name, **{variable: "0,1"}, **SECOND_OF_FOUR)


def test_libtpu_asks_no_server_on_a_machine_with_no_chip(configure, tmp_path):
    for slot, device in enumerate(["0x0042", "0x0063"]):  # A network card, and then a chip.
        assert configure("tpu")[1]["TPU_SKIP_MDS_QUERY"] == "1"
        assert "TPU_SKIP_MDS_QUERY" in configure("tpu", TPU_LIBRARY_PATH="/opt/nightly.so")[1]
        write(tmp_path / f"bus/pci/devices/{slot}/vendor", "0x1ae0\n")
        write(tmp_path / f"bus/pci/devices/{slot}/device", f"{device}\n")
    assert configure("tpu")[1].keys() == {"TPU_LIBRARY_PATH", "GRPC_VERBOSITY"}


def test_each_rank_gets_one_tpu(configure):
    options, variables = configure("tpu", **SECOND_OF_FOUR)
    assert options == ["aliases=4"]
    assert variables["TPU_PROCESS_BOUNDS"] == variables["TPU_CHIPS_PER_PROCESS_BOUNDS"] == "1,1,1"
    assert variables["TPU_VISIBLE_CHIPS"] == "1"
    assert variables["TPU_PROCESS_ADDRESSES"] == "localhost:8477"
    among = configure("tpu", TPU_VISIBLE_CHIPS="4, 5,6,7", **SECOND_OF_FOUR)[1]
    assert among["TPU_VISIBLE_CHIPS"] == "5"
    for users in ({"TPU_VISIBLE_CHIPS": 3}, {"TPU_PROCESS_BOUNDS": "2,2,1"}):
        changed = configure("tpu", **users, **SECOND_OF_FOUR)[1]
        assert not changed.keys() & {"TPU_VISIBLE_CHIPS", *users}


def test_tenstorrents_folders_and_chips(configure, site, tmp_path):
    package = site / "pjrt_plugin_tt"
    folders = {"TT_PJRT_PLUGIN_DIR": str(package), "TT_METAL_RUNTIME_ROOT": f"{package}/tt-metal"}
    assert configure("tt") == ([], folders)
    assert configure("tt", TT_METAL_RUNTIME_ROOT=site)[1].keys() == {"TT_PJRT_PLUGIN_DIR"}
    with pytest.raises(GraftError, match="/gone; set TT_METAL_RUNTIME_ROOT"):
        configure("tt", TT_METAL_RUNTIME_ROOT="/gone")

    for number, address in enumerate(["0000:c1:00.0", "0000:01:00.0"]):
        (node := tmp_path / f"class/tenstorrent/tenstorrent!{number}").mkdir(parents=True)
        (tmp_path / address).mkdir()
        (node / "device").symlink_to(tmp_path / address)
    assert configure("tt", **SECOND_OF_FOUR)[1]["TT_VISIBLE_DEVICES"] == "0000:c1:00.0"
    assert configure("tt", TT_VISIBLE_DEVICES=0)[1]["TT_VISIBLE_DEVICES"] == "0000:01:00.0"
    assert configure("tt", TT_VISIBLE_DEVICES=7)[1] == folders
    assert pjrt_vendors.chip_count(site / LIBRARIES["tt"], device_count=4) == 2


def test_irees_compiler(configure, site):
    options = ['LOG_LEVEL="error"', f'COMPILER_LIB_PATH="{site / COMPILER}"']
    assert configure("iree_cpu") == (options, {})
    users = {"IREE_PJRT_COMPILER_LIB_PATH": "/opt/own.so", "IREE_PJRT_LOG_LEVEL": "debug"}
    assert configure("iree_cpu", **users) == ([], {})
    assert configure("iree_cpu", "COMPILER_LIB_PATH=own")[0][1:] == ["COMPILER_LIB_PATH=own"]


def test_cudas_memory_and_ranks(configure):
    jax = {"XLA_PYTHON_CLIENT_MEM_FRACTION": " .5", "XLA_PYTHON_CLIENT_ALLOCATOR": "Platform"}
    jax["XLA_PYTHON_CLIENT_PREALLOCATE"] = "FALSE"
    options = ['allocator="platform"', "preallocate=false", "memory_fraction=0.5"]
    assert configure("cuda", **jax)[0] == options
    assert configure("cuda", "Memory-Fraction=1", **jax)[0] == [*options[:2], "Memory-Fraction=1"]
    with pytest.raises(GraftError, match="in XLA_CLIENT_MEM_FRACTION: 'half'"):
        configure("cuda", XLA_CLIENT_MEM_FRACTION="half")

    assert configure("cuda", **SECOND_OF_FOUR)[0] == ["visible_devices=[1]", "aliases=4"]
    assert "visible_devices=[0]" in configure("cuda", CUDA_VISIBLE_DEVICES=6, **SECOND_OF_FOUR)[0]
    assert not configure("cuda", LOCAL_RANK=0, LOCAL_WORLD_SIZE=1)[0]


def test_cudas_flags_join_the_users(configure, site, tmp_path):
    flags = f"{DIVISION} --xla_gpu_cuda_data_dir='{site}/nvidia/cu13'"
    assert configure("cuda")[1] == {"XLA_FLAGS": flags}
    assert configure("cuda", XLA_FLAGS=flags)[1] == {}
    assert configure("cuda", CUDA_ROOT="/opt/a b")[1]["XLA_FLAGS"].endswith("='/opt/a b'")
    users = "--xla_backend_extra_options=-nvptx-prec-divf32=1 --xla_gpu_cuda_data_dir=/opt"
    assert configure("cuda", XLA_FLAGS=users)[1] == {}
    write(tmp_path / "flags", "--a\n--b\n")
    assert configure("cuda", XLA_FLAGS=tmp_path / "flags")[1]["XLA_FLAGS"] == f"{flags} --a --b"
    # XLA reads no further than the first word that is no flag.
    write(tmp_path / "flags", "--a\n# A comment\n")
    assert configure("cuda", XLA_FLAGS=tmp_path / "flags")[1]["XLA_FLAGS"].startswith(flags)
    with pytest.raises(GraftError, match="in XLA_FLAGS: 'gone'"):
        configure("cuda", XLA_FLAGS="gone")


def test_a_library_is_known_however_it_is_named(configure, site):
    class Own(plugins.DevicePlugin):
        def library_path(self):
            return site / LIBRARIES["xla_cuda13"]

    options, variables = configure(None, settings=Own(), **SECOND_OF_FOUR)
    assert not options and DIVISION in variables["XLA_FLAGS"]
    assert DIVISION in configure("cpu", f"library={Own().library_path()}")[1]["XLA_FLAGS"]
