"""Whatever is wrong, `import torch` works, and the user is told once of the cause and the cure."""

import json
import os

import pytest
from starting import assert_refused, assert_told, forked, fresh, plugin, rival, vendor
from support import compile_plugin

FAULTS = {
    "newer major": ({"MAJOR": 2}, "built for ABI 2.", "upgrade Graft"),
    "older major": ({"MAJOR": 0}, "built for ABI 0.", "rebuild it"),
    "no table": ({"IN_ENTRY": "return NULL"}, "does not work with ABI 1.", "upgrade Graft or"),
    "no read": ({"IN_ENTRY": "memory.read = NULL"}, "lacks the required memory.read", "set that"),
    "no probe": ({"IN_ENTRY": "plugin.probe = NULL"}, "lacks the required plugin.probe"),
    "no name": ({"IN_ENTRY": "plugin.name = NULL"}, "lacks the required plugin.name"),
    "no size": ({"IN_ENTRY": "memory.struct_size = 0"}, "memory.allocate", "struct_size"),
    "no driver": (
        {"IN_PROBE": "void driver_start(void); driver_start()"},
        "undefined symbol: driver_start",
        "install the libraries it needs",
    ),
    "probe fails": (
        {"IN_PROBE": 'FAIL("load the kernel module")'},
        "probing for acme devices failed: load the kernel module",
    ),
    "probe declines": ({"IN_PROBE": "return GRAFT_DECLINED"}, "probing for acme", "declined"),
    "negative count": ({"DEVICES": -1}, "reports -1 devices", "the limit is 127"),
    "huge count": ({"DEVICES": 128}, "reports 128 devices", "the limit is 127"),
}

INVALID_NAMES = ["", "npu2", "my-npu", "Acme", "a b", "acme:0", "größe", "a" * 32]
RESERVED_NAMES = [
    *("cpu", "cuda", "mps", "meta", "xla", "lazy", "opencl", "mkldnn", "privateuseone"),
    *("cpu_x", "cudax", "metal"),  # torch.load would take these for another device.
    *("nn", "onnx", "_dynamo", "float", "version"),  # Members of torch, loaded or not.
    *("type", "to", "leaf", "train", "filename", "batch_sizes"),  # Of tensors, modules and so on.
    *("weight", "bias", "class", "__class__"),
]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_plugin(tmp_path, fault):
    macros, *phrases = FAULTS[fault]
    library = plugin(tmp_path / "acme.so", **macros)
    assert_refused(library, *phrases, GRAFT_DEVICE=library)


def test_a_faulty_plugin_that_a_vendor_installed(tmp_path):
    library = vendor(tmp_path, IN_PROBE='FAIL("load the kernel module")')
    assert_refused(library, "load the kernel module", start=fresh, PYTHONPATH=tmp_path)


def test_a_newer_minor_version_and_odd_but_valid_names_work(tmp_path):
    for name in ("my_npu", "_", "a" * 31):
        library = plugin(tmp_path / f"{name}.so", name, MINOR=99)
        assert forked(f"assert_device({name!r})", GRAFT_DEVICE=library).stderr == ""


def test_a_missing_library(tmp_path):
    library = tmp_path / 'it\'s "nowhere" %s größe.so'
    assert_refused(library, "No such file", "check the path", GRAFT_DEVICE=library)
    assert_refused("~no_such_user/a.so", "an absolute path", GRAFT_DEVICE="~no_such_user/a.so")


def test_files_that_are_no_library(tmp_path):
    (tmp_path / "empty.so").touch()
    (tmp_path / "text.so").write_text("int main(void) { return 0; }\n")
    os.mkfifo(tmp_path / "pipe.so")
    for file in ("empty.so", "text.so"):
        assert_refused("not a shared library", "cc -shared", GRAFT_DEVICE=tmp_path / file)
    for path in (tmp_path, tmp_path / "pipe.so"):
        assert_refused("not a file", "name the plugin's shared library", GRAFT_DEVICE=path)


def test_a_library_that_is_no_plugin(tmp_path):
    (tmp_path / "other.c").write_text("int answer = 42;\n")
    library = compile_plugin(tmp_path / "other.c", tmp_path / "other.so")
    assert_refused(library, "not a Graft plugin", "graft_plugin_entry", GRAFT_DEVICE=library)


@pytest.mark.parametrize(("size", "start"), [(20, forked), (100, forked), (5000, fresh)])
def test_a_truncated_library(tmp_path, size, start):
    library = plugin(tmp_path / "acme.so")
    os.truncate(library, size)
    assert_refused(f"truncated at {size} bytes", "reinstall", start=start, GRAFT_DEVICE=library)


def test_a_plugins_message_stays_one_harmless_line(tmp_path):
    library = plugin(tmp_path / "acme.so", IN_PROBE=r'FAIL("one\ntwo\r\033[2J \377 größe %s\n")')
    assert_refused(r"failed: one\ntwo\r\x1b[2J \xff größe %s", GRAFT_DEVICE=library)


@pytest.mark.parametrize("stderr", ["sys.stderr = None", "sys.stderr.close()"])
def test_a_process_with_no_stderr_still_imports_torch(stderr):
    assert forked("assert_no_device()", stderr, GRAFT_DEVICE="absent").stderr == ""


def test_an_unknown_name():
    phrases = (
        "no device named 'smi'",
        "choose one of host, nv, ocl, pjrt, sim",
        "the path of a plugin",
    )
    assert_refused(*phrases, start=fresh, GRAFT_DEVICE="smi")
    assert_refused("no device named 'sim:1'", "an index belongs in the", GRAFT_DEVICE="sim:1")
    assert_refused("no device named 'cuda'", GRAFT_DEVICE="cuda")
    assert_refused("no device named 'cpu'", GRAFT_DEVICE="cpu")  # Though xla_cpu_pjrt is there.


@pytest.mark.parametrize(
    ("names", "cause", "cure"),
    [
        (INVALID_NAMES, "its name '{}' is invalid", "lower-case letters and underscores"),
        (RESERVED_NAMES, "the name '{}' is reserved", "rename the plugin"),
    ],
    ids=["invalid", "reserved"],
)
def test_a_bad_name(tmp_path, names, cause, cure):
    paths = [str(plugin(tmp_path / f"{number}.so", name)) for number, name in enumerate(names)]
    source = f"""
        import json, torch_graft
        print(json.dumps([refusal(torch_graft.use, path) for path in {paths}]))
        assert_no_device()
        assert_cpu_trains()
        """
    done = forked(source, GRAFT_DEVICE=paths[1])
    assert_told(done, cause.format(names[1]), cure)
    for name, message in zip(names, json.loads(done.stdout.splitlines()[0]), strict=True):
        assert cause.format(name) in message and cure in message


def test_a_plugin_whose_entry_point_has_another_name(tmp_path):
    vendor(tmp_path, NAME='"zenith"')
    assert_refused("as 'acme'", "calls itself 'zenith'", "the same name", PYTHONPATH=tmp_path)


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        (":PLUGIN", "", "AttributeError"),
        (":PLUGIN", "import acme_driver", "No module named 'acme_driver'"),
        (":PLUGIN", "raise SystemExit('no licence')", "SystemExit: no licence"),
        (":PLUGIN", "def PLUGIN(): raise OSError('no\\ndriver')", r"OSError: no\ndriver"),
        (":PLUGIN", "PLUGIN = None", "not NoneType"),
        ("_gone:plugin.so", "", "No package named 'acme_graft_gone'"),
    ],
)
def test_a_broken_entry_point(tmp_path, target, source, cause):
    vendor(tmp_path, target=target, source=source)
    phrases = (f"'acme = acme_graft{target}' of acme_graft is broken", cause, "reinstall")
    assert_refused(*phrases, PYTHONPATH=tmp_path)


@pytest.mark.parametrize("selection", [None, "acme"])
def test_two_plugins_with_one_name(tmp_path, selection):
    vendor(tmp_path, package="first")
    library = vendor(tmp_path, package="second")
    phrases = ("2 plugins are named 'acme'", "first", "second", "uninstall one", "by the path")
    assert_refused(*phrases, PYTHONPATH=tmp_path, GRAFT_DEVICE=selection)
    forked("assert_device('acme')", PYTHONPATH=tmp_path, GRAFT_DEVICE=library)


def test_a_vendor_with_a_bundled_name(tmp_path):
    vendor(tmp_path, "sim")
    assert_refused("named 'sim' (from bundled and sim_graft)", PYTHONPATH=tmp_path)


@pytest.mark.parametrize(
    ("placing", "cause"),
    [
        ("sys.path.insert(0, {!r})", "'rival' has taken it"),
        ("sys.path.append({!r})", "the backend 'rival' loads after Graft"),
    ],
    ids=["before", "after"],
)
def test_another_backend_keeps_the_slot(tmp_path, placing, cause):
    rival(tmp_path)
    source = """
        assert torch._C._get_privateuse1_backend_name() == "rival" and not hasattr(torch, "sim")
        assert (torch.ones(2) * 2).tolist() == [2, 2]
        """
    done = fresh(source, placing.format(str(tmp_path)), GRAFT_DEVICE="sim")
    assert_told(done, cause, "one slot", "TORCH_DEVICE_BACKEND_AUTOLOAD=0", "torch_graft.use")


def test_use_gets_past_a_later_backend_that_needs_no_slot(tmp_path):
    rival(tmp_path, takes_slot=False)
    source = "import torch_graft; torch_graft.use('sim'); assert_device('sim')"
    done = forked(source, f"sys.path.append({str(tmp_path)!r})", GRAFT_DEVICE="sim")
    assert_told(done, "call torch_graft.use('sim')")


def test_a_backend_that_took_the_slot_without_naming_it():
    before = """
        from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
        _setup_privateuseone_for_python_backend()
        """
    done = forked("assert not hasattr(torch, 'sim')", before, GRAFT_DEVICE="sim")
    assert_told(done, "another backend has taken PyTorch's one slot")


@pytest.mark.parametrize(
    ("variable", "text", "phrases"),
    [
        ("GRAFT_OPTIONS", "devices", ["GRAFT_OPTIONS", "'devices' is not of the form key=value"]),
        ("GRAFT_OPTIONS", "=1", ["GRAFT_OPTIONS", "key=value"]),
        ("GRAFT_OPTIONS", "devices=1, devices=2", ["GRAFT_OPTIONS", "'devices' is given twice"]),
        ("GRAFT_OPTIONS", "colour=red", ["colour", "memory_mb"]),
        ("GRAFT_OPTIONS", "devices=many", ["devices", "many", "127"]),
        ("GRAFT_OPTIONS", "devices=0", ["sim found no device"]),
        ("GRAFT_OPTIONS", "\udcff", [r"'\xff' is not of the form"]),
        ("GRAFT_FALLBACK", "never", ["GRAFT_FALLBACK", "never", "allow", "warn", "error"]),
        ("GRAFT_CHECK_STREAMS", "maybe", ["GRAFT_CHECK_STREAMS", "'maybe'", "0 or 1"]),
        ("GRAFT_CACHE_MB", "-1", ["GRAFT_CACHE_MB", "'-1'", "whole number"]),
    ],
)
def test_a_bad_variable(variable, text, phrases):
    assert_refused(*phrases, GRAFT_DEVICE="sim", **{variable: text})


def test_variables_forgive_spaces_and_case():
    source = """
        assert torch.sim.device_count() == 3
        try:
            torch.ones(2, device="sim").erfinv()
        except RuntimeError as error:
            print(error)
        """
    variables = {"GRAFT_OPTIONS": " devices = 3 ,,", "GRAFT_FALLBACK": " Error "}
    assert "erfinv" in forked(source, GRAFT_DEVICE="sim", **variables).stdout


@pytest.mark.parametrize(
    ("fallback", "switch", "expected"),
    [
        ("Warning", "true", "warn True"),
        ('"raise"', " ON\r", "error True"),
        ("0", "No", "error False"),
        ("yes", "''", "allow False"),
    ],
)
def test_variables_take_the_ordinary_spellings(fallback, switch, expected):
    source = """
        from torch_graft._startup import activation
        backend = activation.active.backend
        print(backend.fallback_policy(), backend.check_streams(False), torch.sim.device_count())
        """
    variables = {"GRAFT_FALLBACK": fallback, "GRAFT_CHECK_STREAMS": switch}
    variables |= {"GRAFT_DEVICE": '"sim"', "GRAFT_OPTIONS": "'Devices=3,poison=off,seed='"}
    assert forked(source, **variables).stdout.startswith(f"{expected} 3\n")


def test_a_device_that_fails_to_open_raises_at_each_use_until_it_opens(tmp_path):
    failing = 'static int calls; if (calls++ < 2) FAIL("the card is asleep")'
    source = """
        assert torch.acme.is_available()
        assert_cpu_trains()
        for use in (lambda: torch.empty(2, device="acme"), lambda: torch.ones(2).to("acme")):
            try:
                use()
            except RuntimeError as error:
                assert "acme:0" in str(error) and "the card is asleep" in str(error), error
            else:
                raise AssertionError("it opened")
            assert not torch.acme.is_initialized()
        assert_device("acme")
        """
    assert fresh(source, GRAFT_DEVICE=plugin(tmp_path / "acme.so", IN_OPEN=failing)).stderr == ""
