"""The ways to select a Python device, and the devices that are refused."""

import textwrap

import pytest
from scenes import NUMPY, scene, starting, whole_life
from support import python, run

ACME = NUMPY.read_text().replace('"npy"', '"acme"')
TWO = (
    f"{ACME}\nclass First(NumpyDevice): name = 'first'\nclass Second(NumpyDevice): name = 'second'"
)


def test_the_device_api_imports_no_torch_and_torch_imports_none_of_it():
    python(
        """
        import sys, torch_graft
        assert [name for name in sys.modules if name.startswith("torch_graft.")] == [
            "torch_graft._errors"
        ]
        from torch_graft import AsyncDevice, Device, Operand, kernel, use
        assert issubclass(AsyncDevice, Device) and "torch" not in sys.modules
        assert Device.__abstractmethods__ == {"allocate", "write", "read"}
        """
    )
    source = "assert not any('_pydevice' in name for name in sys.modules if 'torch_graft' in name)"
    starting.forked(source, GRAFT_DEVICE="host")


def test_the_device_outlives_every_reference():
    scene(
        """
        import weakref
        def register():
            class Local(NumpyDevice):
                name = "local"
            device = Local()
            assert use(device) == use(device) == use(Local) == "local"
            assert "has taken it" in refusal(use, Local()) + refusal(use, NumpyDevice)
            return weakref.ref(device)
        alive = register()
        from torch_graft._startup import activation
        activation.active = activation.active._replace(device=None)
        gc.collect()
        assert alive() is not None
        assert_device("local")
        """
    )


@pytest.mark.parametrize(
    "target", ["NumpyDevice", "NumpyDevice()", "lambda: NumpyDevice()", "__file__"]
)
def test_an_entry_point(tmp_path, target):
    source = f"{ACME}\nPLUGIN = {target}"
    folder = starting.distribution(
        tmp_path, "acme_py", "graft.devices", "acme = acme_py:PLUGIN", source
    )
    assert starting.forked("assert_device('acme')", PYTHONPATH=tmp_path).stderr == ""
    listing = starting.graft("devices", PYTHONPATH=tmp_path).stdout
    assert f"1 device, kernels for 4 ops\n{'':<10} acme_py: {folder}/__init__.py" in listing


def test_a_file_with_several_devices(tmp_path):
    file = tmp_path / "two devices.py"
    file.write_text(TWO)
    starting.assert_refused("several devices", f"{file}:First or {file}:Second", GRAFT_DEVICE=file)
    starting.assert_refused("did you mean Second?", GRAFT_DEVICE=f"{file}:Secnod")
    starting.forked("assert_device('second')", cwd=tmp_path, GRAFT_DEVICE=f"{file.name}:Second")
    assert "first      1 device" in starting.graft("devices", GRAFT_DEVICE=f"{file}:First").stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "there is no such file"),
        ("", "defines no subclass of torch_graft.Device"),
        ("def (", "SyntaxError"),
        ("import acme_driver", "No module named 'acme_driver'"),
        ("raise SystemExit('no licence')", "SystemExit: no licence"),
        ("import torch_graft\nclass A(torch_graft.Device): pass", "methods: allocate, read, write"),
        (f"{ACME}\nNumpyDevice.probe = lambda self, options: 0", "acme found no device"),
    ],
    ids=["absent", "empty", "syntax", "import", "exit", "abstract", "no hardware"],
)
def test_a_bad_file(tmp_path, source, cause):
    if source is not None:
        (tmp_path / "acme.py").write_text(source)
    starting.assert_refused(cause, GRAFT_DEVICE=tmp_path / "acme.py")


def test_a_file_that_imports_torch_may_be_imported_first(tmp_path):
    (tmp_path / "acme.py").write_text(f"import torch\n{ACME}")
    source = "assert_device('acme'); assert use(acme.NumpyDevice) == 'acme'"
    done = whole_life(source, "import acme", PYTHONPATH=tmp_path, GRAFT_DEVICE=tmp_path / "acme.py")
    assert done.stderr == ""


def test_a_bad_device_is_refused_and_another_can_follow():
    scene(
        """
        def refused(base=NumpyDevice, **members):
            return refusal(use, type("Bad", (base,), members))

        assert "needs a device type" in refused(name=None)
        assert "its name 'Npy2' is invalid" in refused(name="Npy2")
        assert "reserved" in refused(name="cuda_like")
        assert "Bad() failed: ZeroDivisionError" in refused(__init__=lambda self: 1 / 0)
        assert "must take (self, size_bytes, index)" in refused(allocate=lambda self, size: 0)
        assert "subclass torch_graft.AsyncDevice" in refused(synchronize=lambda self, stream: 0)
        assert "without pinned_allocate" in refused(Threaded, pinned_allocate=None)
        assert "Bad.probe gave None" in refused(probe=lambda self, options: None)
        assert "the limit is 127" in refused(probe=lambda self, options: 128)
        assert "expected a name, a path or a torch_graft.Device" in refusal(use, dict)

        class Failing(NumpyDevice):
            def probe(self, options):
                raise OSError(f"no driver for {options}")
        error = raised(GraftError, use, Failing)
        assert "OSError: no driver for {'a': '1', 'b': 'é'}; check" in str(error), error
        assert functions_in(error.__cause__)[-1] == "probe"
        assert_no_device()
        assert_device(use(NumpyDevice))
        """,
        GRAFT_OPTIONS="a=1,b=é",
    )


def test_a_child_forked_before_first_use_opens_the_device_and_a_later_one_is_told():
    scene(
        """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside the watchdog.
        def in_child(check):
            if not (child := os.fork()):
                try:
                    check()
                    os._exit(7)
                finally:
                    os._exit(1)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

        use(Threaded)
        in_child(lambda: assert_device("threaded"))
        x = torch.ones(3, device="threaded")
        def is_told():
            assert "forked after the device had started" in str(raised(RuntimeError, x.cpu))
        in_child(is_told)
        assert x.sum() == 3
        """
    )


def test_a_spawned_process_receives_a_tensor_of_a_device_that_the_program_defines(tmp_path):
    program = """
        import torch, torch_graft

        def double(x):
            return x.device.type, (x + x).tolist()

        if __name__ == "__main__":
            x = torch.ones(2, device=torch_graft.use(Second))
            with torch.multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply_async(double, [x]).get(200))
        """
    (tmp_path / "program.py").write_text(TWO + textwrap.dedent(program))
    done = run(tmp_path / "program.py", GRAFT_DEVICE=None)
    assert done.stdout == "('second', [2.0, 2.0])\n", done.stderr
