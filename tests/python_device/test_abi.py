"""A Python device's entry function serves a host that is not Graft's runtime."""

from scenes import scene
from support import ROOT, compile_plugin


def test_another_host_drives_the_tables_from_its_own_threads(tmp_path):
    host = [ROOT / "contract/fixture/services.c", ROOT / "runtime/device/loader.c"]
    host += [ROOT / "runtime/base" / name for name in ("status.c", "fault.c")]
    flags = ["-pthread", "-D_GNU_SOURCE", "-fvisibility=hidden", "-I", ROOT, *host]
    library = compile_plugin(ROOT / "tests/python_device/drive.c", tmp_path / "drive.so", *flags)
    scene(
        f"""
        import ctypes
        from torch_graft._startup import activation, discovery
        closed = []
        class Counted(Threaded):
            def stream_release(self, stream):
                self.count("stream_release")
            def close(self, index):
                closed.append((index, self.calls["free"], self.calls["stream_release"]))

        plugin = activation.load(discovery.find(Counted))
        other = activation.load(discovery.find(NumpyDevice))
        assert other.entry_address != plugin.entry_address
        assert activation.load(discovery.find("host")).entry_address is None
        drive = ctypes.CDLL("{library}").drive
        failed_line = drive(ctypes.c_void_p(plugin.entry_address))
        assert (failed_line, closed) == (0, [(1, 4, 4)]), (failed_line, closed)
        """
    )
