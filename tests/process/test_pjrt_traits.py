"""What `pjrt` finds out about a library, and how it works round what that lacks.

The library is XLA's CPU plugin behind tests/plugins/skewed_pjrt.c, which explains each flaw.
"""

import textwrap

import pytest
import shim
from starting import forked

HELPERS = """
import ctypes, os, pytest

def count(name, kind=ctypes.c_int):
    return kind.in_dll(ctypes.CDLL(os.environ["PJRT_LIBRARY_PATH"]), name).value
"""


def behind_shim(flaws, source, **variables):
    settings = shim.variables(flaws) | {"GRAFT_FALLBACK": "error"} | variables
    return forked(HELPERS + textwrap.dedent(source), **settings)


def test_a_complete_library_is_asked_with_one_program():
    source = """
        values = torch.tensor([2.0**300], dtype=torch.float64)
        assert torch.equal(values.to("pjrt").cpu(), values)
        assert count("compiled_probes") == 1
        """
    behind_shim("", source)


def identities(cache):
    return {path.read_bytes().partition(b"\0")[0] for path in cache.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("flaws", "lacks"),
    [
        ("float64,rounds", ["float64", "truncation"]),
        ("narrows", ["int64", "float64"]),
        ("int64,op:reduce_precision", ["int64", "float64", "reduce_precision"]),
    ],
)
def test_what_a_library_lacks_is_missing_and_in_the_identity(flaws, lacks, tmp_path):
    source = f"""
        from torch_graft._startup import activation
        activation.active.backend.configure_programs({bytes(tmp_path)!r}, 2**30, False, False)
        assert torch.tensor([1.0, 2.0]).to("pjrt").neg().tolist() == [-1, -2]
        supported = torch.accelerator.get_device_capability()["supported_dtypes"]
        assert not {{torch.float64, torch.complex128}} & set(supported)
        """
    behind_shim(flaws, source)
    (identity,) = identities(tmp_path)
    assert identity.decode().split("; no ")[1:] == lacks


def test_a_library_that_is_briefly_full_is_not_taken_to_lack_anything():
    source = """
        with pytest.raises(RuntimeError, match="out of memory or busy"):
            torch.ones(1, device="pjrt")
        assert (torch.tensor([2.0**300], dtype=torch.float64).to("pjrt") * 2).item() == 2.0**301
        """
    behind_shim("full", source)


def test_a_library_with_no_devices_is_an_error():
    source = """
        with pytest.raises(RuntimeError, match="found 0 devices"):
            torch.ones(1, device="pjrt")
        """
    forked(
        HELPERS + textwrap.dedent(source), GRAFT_DEVICE="pjrt", GRAFT_OPTIONS="cpu_device_count=0"
    )


def test_a_library_that_compiles_nothing_says_why():
    source = """
        with pytest.raises(RuntimeError, match="cannot open pjrt.*the compiler is not installed"):
            torch.ones(1, device="pjrt")
        """
    behind_shim("broken", source)


def test_one_unknown_override_leaves_the_others(tmp_path):
    source = f"""
        from torch_graft._startup import activation
        activation.active.backend.configure_programs({bytes(tmp_path)!r}, 2**30, False, False)
        assert torch.tensor([1.0]).to("pjrt").neg().item() == -1
        """
    behind_shim("override:xla_cpu_enable_fast_min_max", source)
    (identity,) = identities(tmp_path)
    flags = (b"allow_excess_precision", b"fast_min_max", b"deterministic_ops")
    assert [flag.hex() in identity.decode() for flag in flags] == [True, False, True]


# The second device comes first, and the first op there has no input.
ON_TWO_DEVICES = """
    assert torch.eye(2, device="pjrt:1").tolist() == [[1, 0], [0, 1]]
    x = torch.arange(300.0).to("pjrt:1")
    for _ in range(100):
        x = x.neg()
    moved = x.to("pjrt:0").neg()
    assert moved.tolist() == [-i for i in range(300)] and moved[7].item() == -7
    """


@pytest.mark.parametrize("flaws", ["iree", "first_device,events,raw"])
def test_the_calls_that_a_library_lacks_are_worked_round(flaws):
    behind_shim(flaws, ON_TWO_DEVICES)


def test_the_size_of_memory_without_statistics():
    source = """
        assert torch.pjrt.mem_get_info()[1] == 2**30
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(2**29, device="pjrt")
        """
    behind_shim("statistics", source)


def test_partial_reads_on_a_tiled_layout():
    source = """
        def downloads(values, *parts):
            there, before = values.to("pjrt"), count("downloaded_bytes", ctypes.c_long)
            for part in parts:
                assert torch.equal(there[part].cpu(), values[part])
            return count("downloaded_bytes", ctypes.c_long) - before

        torch.manual_seed(0)
        parts = [5, slice(130, 400), slice(-3, None)]
        assert downloads(torch.randn(1000).bfloat16(), *parts) == 3 * 2000
        large = torch.randn(2**20 + 3).half()
        assert downloads(large, *parts, slice(77, 5000)) == 2 * (3 * 4096 + 8192)
        assert downloads(large.view(torch.int16), slice(1, None)) == large.nbytes
        odd_bytes = large.to("pjrt").view(torch.uint8)[9:12]
        assert torch.equal(odd_bytes.cpu(), large.view(torch.uint8)[9:12])
        assert count("raw_reads") == 2  # The samples of two types.
        assert downloads(large.float(), *parts) == 0
        """
    behind_shim("tiled", source)


def test_aliases_of_the_one_device():
    source = """
        assert torch.pjrt.device_count() == 3
        assert torch.tensor([1.0, 2.0]).to("pjrt:2").neg().to("pjrt:0").tolist() == [-1, -2]
        """
    behind_shim("one", source, GRAFT_OPTIONS="aliases=3")
