"""A device that has no 64-bit types holds int64 tensors, and computes with them.

`sim` refuses each span, operand and source that has a dtype which it was told to lack. tests/npu
has whole models, and random_test.c the edge values.
"""

import re
import textwrap

import pytest
import shim
from starting import forked
from support import ROOT, bundled_plugin, compile_plugin

CHIP = {"GRAFT_DEVICE": "sim", "GRAFT_OPTIONS": "missing_dtypes=int64+float64+complex128"}
PROGRAMS = {
    "GRAFT_DEVICE": "sim",
    "GRAFT_OPTIONS": CHIP["GRAFT_OPTIONS"] + ",programs=all",
    "GRAFT_FALLBACK": "error",
}


def test_int64_is_held_and_falls_back():
    source = """
        import io, pytest
        values = torch.tensor([[2**40 + 1, -3, 0], [5, -(2**62), 7]])
        x = values.to("sim")
        assert torch.equal(x.t().contiguous().cpu(), values.t())
        assert torch.equal(x.to("sim:1").cpu(), values)
        assert torch.equal(x.view(torch.uint64).cpu(), values.view(torch.uint64))
        assert torch.full_like(x, 2**33).sum().item() == 6 * 2**33
        assert x.clone().zero_().tolist() == [[0] * 3] * 2
        assert (x > 0).nonzero().tolist() == (values > 0).nonzero().tolist()
        rows = torch.eye(3, device="sim").index_select(0, torch.tensor([2], device="sim"))
        assert rows.tolist() == [[0, 0, 1]]

        norm = torch.nn.BatchNorm1d(3).to("sim")
        norm(torch.randn(4, 3).to("sim"))
        torch.save(norm.state_dict(), file := io.BytesIO())
        count = torch.load(io.BytesIO(file.getvalue()))["num_batches_tracked"]
        assert count.device.type == "sim" and count.item() == 1

        with torch.sim.fallback_policy("error"), pytest.raises(RuntimeError, match="fill_"):
            x.fill_(1)
    """
    forked(source, **CHIP)


@pytest.mark.parametrize(("missing", "given"), [("float64", "cdouble"), ("complex128", "double")])
def test_eigenvalues_fall_back_if_they_need_a_missing_dtype(missing, given):
    source = f"""
        matrix = torch.tensor([[1, 2], [-3, 1]], dtype=torch.{given})
        values = torch.linalg.eigvals(matrix.to("sim"))
        assert torch.equal(values.cpu(), torch.linalg.eigvals(matrix))
    """
    forked(source, GRAFT_DEVICE="sim", GRAFT_OPTIONS=f"programs=all,missing_dtypes={missing}")


def test_a_python_device_meets_no_int64(tmp_path):
    device = """
        from torch_graft import Device, kernel

        class Chip(Device):
            name, missing_dtypes = "chip", ["int64"]

            def allocate(self, size_bytes, index):
                return bytearray(size_bytes)

            def write(self, dst, data):
                assert dst.dtype != "int64"
                dst.storage[dst.byte_range] = data

            def read(self, src):
                assert src.dtype != "int64"
                return src.storage[src.byte_range]

            @kernel("aten::neg")
            def neg(self, out, x):
                print("offered", x.dtype)
                return NotImplemented
    """
    (tmp_path / "chip.py").write_text(textwrap.dedent(device))
    source = """
        assert torch.tensor([2**40], device="chip").neg().item() == -(2**40)
        assert torch.tensor([2], dtype=torch.int32, device="chip").neg().item() == -2
    """
    done = forked(source, GRAFT_DEVICE=tmp_path / "chip.py")
    assert re.findall(r"offered (\w+)", done.stdout) == ["int32"]


def test_only_scatters_that_could_mix_halves_are_ordered():
    source = """
        x, index = torch.tensor([2**32 - 1, -(2**32)], device="sim"), torch.tensor([0, 0]).to("sim")
        assert x.scatter(0, index, x).tolist() == [-(2**32)] * 2
        print("=====", file=sys.stderr)
        assert x.scatter_reduce(0, index, x, "amin").tolist() == [-(2**32)] * 2
        print("=====", file=sys.stderr)
        assert x.index_add(0, index, x).tolist() == [2**32 - 2, -(2**32)]
        assert x.scatter(0, index, 5).tolist() == [5, -(2**32)]
    """
    logs = forked(source, **PROGRAMS, GRAFT_PRINT_PROGRAMS=1).stderr.split("=====")
    assert ["schedule ordered" in log for log in logs] == [True, True, False]


def test_elements_past_32_bits_are_reached():
    """It touches only a few pages of the allocation."""
    source = """
        whole = torch.empty(2**32 + 64, dtype=torch.uint8, device="sim")
        whole[:8], whole[2**32 : 2**32 + 8] = 0, 5
        apart = whole[1 :: 2**31]
        apart.copy_(torch.tensor([1, 2, 3], dtype=torch.uint8))
        whole[torch.tensor([2**32 + 2], device="sim")] = 7
        assert whole[:4].tolist() == [0, 1, 0, 0]
        assert (whole[2**32 : 2**32 + 4] + 1).tolist() == [6, 4, 8, 6]
        assert apart.flip(0).tolist() == [3, 2, 1]
        assert whole[torch.tensor([2**32 + 1, 1], device="sim")].tolist() == [3, 1]
    """
    options = PROGRAMS["GRAFT_OPTIONS"] + ",poison=0,memory_mb=8192"
    forked(source, **PROGRAMS | {"GRAFT_OPTIONS": options})


def test_a_plugin_built_for_1_0_keeps_its_entry_point(tmp_path):
    """That has 64-bit parameters, so this also shows that sim refuses Graft's usual sources."""
    source = """
        import pytest
        with pytest.raises(RuntimeError, match="'long' needs int64, which the device lacks"):
            torch.ones(3, device="watched").exp()
    """
    watched = compile_plugin(ROOT / "tests/plugins/watched.c", tmp_path / "watched.so")
    inner = {"WATCHED_PLUGIN": bundled_plugin("sim"), "WATCHED_AS_1_0": 1}
    forked(source, **PROGRAMS | {"GRAFT_DEVICE": watched}, **inner)


def test_a_translator_built_for_1_0_gets_no_int32_index(tmp_path):
    """Nor is it given padded programs, whose masks have such indices."""
    source = """
        import pytest
        x = torch.tensor([2**32 - 1, 1], device="watched")
        for size in range(20, 30):
            assert torch.ones(size).to("watched").sum().item() == size
        assert (x + 1).tolist() == [2**32, 2]
        with pytest.raises(RuntimeError, match="falls back"):
            x.index_select(0, x[1:])
    """
    watched = compile_plugin(ROOT / "tests/plugins/watched.c", tmp_path / "watched.so")
    inner = {"WATCHED_PLUGIN": bundled_plugin("pjrt"), "WATCHED_AS_1_0": 1}
    chip = shim.variables("int64")
    chip |= {"GRAFT_DEVICE": watched, "GRAFT_OPTIONS": f"library={chip['PJRT_LIBRARY_PATH']}"}
    done = forked(source, **chip, **inner, GRAFT_FALLBACK="error", GRAFT_PRINT_PROGRAMS=1)
    assert "Kernel for aten::sum" in done.stderr and ", padded" not in done.stderr
