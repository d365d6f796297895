"""`ocl` on drivers less forgiving than PoCL, which tests/plugins/quirky_opencl.c mimics."""

import importlib.util

import pytest
from starting import assert_refused, assert_told, forked, graft
from support import ROOT, compile_plugin
from torch_graft._startup import bridge_build

HELPERS = """
def whole(*sizes):
    "Small whole numbers, whose sums are exact in any order."
    return torch.randint(-4, 5, sizes).float()

def assert_same(function, *inputs):
    got = function(*(each.to("ocl") for each in inputs))
    torch.testing.assert_close(got.cpu(), function(*inputs), rtol=0, atol=0, equal_nan=True)
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("quirky") / "quirky.so"
    source = ROOT / "tests/plugins/quirky_opencl.c"
    return compile_plugin(source, library, "-D_GNU_SOURCE", "-Wl,--no-as-needed", "-lOpenCL")


@pytest.fixture
def on(shim, tmp_path):
    """Settings for a process. Its cache is its own, as the quirks are no part of an identity."""
    (tmp_path / bridge_build.ensure().name).symlink_to(bridge_build.ensure())
    return lambda quirks, options="": {
        "before": f"import ctypes; ctypes.CDLL({str(shim)!r}, ctypes.RTLD_GLOBAL)\n{HELPERS}",
        "QUIRKS": quirks,
        "GRAFT_DEVICE": "ocl",
        "GRAFT_OPTIONS": f"clblast=1,{options}",
        "GRAFT_FALLBACK": "error",
        "GRAFT_CACHE_DIR": tmp_path,
        "POCL_WORK_GROUP_SPECIALIZATION": 0,  # Kernels are then saved, as on other drivers.
    }


@pytest.mark.parametrize("shortage", ["small buffers", "full"])
def test_a_product_whose_scratch_buffer_cannot_be_had(on, shortage):
    """Each matrix takes under 1 MiB, and all three padded take more."""
    source = """
        for m, k, n in ((451, 301, 449), (301, 449, 451), (65, 3001, 67)):
            assert_same(torch.mm, whole(m, k), whole(k, n))
            assert_same(lambda a, b: a.t() @ b.t(), whole(k, m), whole(n, k))

        import os
        a, b = torch.randn(65, 3001).to("ocl"), torch.randn(3001, 67).to("ocl")
        in_parts = (a @ b).cpu()
        os.environ["QUIRKS"] = ""
        assert torch.equal((a @ b).cpu(), in_parts)
        """
    forked(source, **on(f"{shortage}, indirect from 64"))


def test_a_batch_at_the_size_where_clblast_ignores_offsets(on):
    source = """
        for m, k, n in ((64, 64, 64), (128, 64, 128), (63, 64, 64)):
            a, b = whole(3, k, m), whole(3, k, n)
            assert_same(lambda a, b: a[1:].mT @ b[1:], a, b)
            assert_same(lambda a, b: torch.bmm(a.mT, b[2].expand(3, k, n)), a, b)
        """
    forked(source, **on("indirect from 64"))


@pytest.mark.parametrize("limit", ["small groups", "small local memory"])
def test_a_kernel_that_does_not_fit_is_made_smaller(on, limit):
    source = """
        x = whole(37, 300)
        assert_same(lambda x: x * 3, x)
        assert_same(lambda x: x.sum(1), x)  # A row has more lanes than the smaller group.
        assert_same(lambda x: x.sum(1), whole(301, 9))
        assert_same(lambda a, b: a[1:] @ b.t(), x, whole(9, 300))  # Nor do CLBlast's fit.
        assert_same(torch.bmm, whole(3, 5, 7), whole(3, 7, 6))
        print(torch.ocl.program_stats()["compiled"] > 0)
        """
    runs = [forked(source, **on(limit, "lanes=64")) for _ in range(2)]
    assert [run.stdout.split()[0] for run in runs] == ["True", "False"]


def test_a_large_gpu_divides_long_rows_among_its_groups(on):
    """On a CPU of a few cores, only a single row is reduced in two stages."""
    source = """
        x = whole(5, 70_001)
        assert_same(lambda x: x.sum(1), x)
        assert torch.ocl.program_stats()["launched"] > 1
        assert_same(lambda x: x.sum(0), x.t().contiguous())
        assert_same(lambda x: torch.stack(x.max(1)), x)

        def normalised(images):
            mean, variance = images.new_zeros(3), images.new_ones(3)
            result = torch.nn.functional.batch_norm(images, mean, variance, training=True)
            return result.float(), mean.float(), variance.float()

        images = whole(64, 3, 33, 33) + 2
        got, want = normalised(images.to("ocl")), normalised(images.double())
        torch.testing.assert_close(got, want, check_device=False)
        """
    forked(source, **on("gpu, many units, backwards"))


def test_no_result_depends_on_the_order_of_lanes_and_groups(on):
    source = """
        rows, table, updates = torch.arange(300) % 7, whole(7, 90), whole(300, 90)
        copied = table.to("ocl").index_copy(0, rows.to("ocl"), updates.to("ocl")).cpu()
        assert not torch.equal(copied, table.index_copy(0, rows, updates)), "the order is as ever"

        def renormed(table, rows):
            return torch.embedding_renorm_(table.clone(), rows, 1.0, 1.0)

        got = renormed(table.to("ocl"), rows.to("ocl"))
        torch.testing.assert_close(got.cpu(), renormed(table, rows))

        def largest(table, places, updates):
            return table.scatter_reduce(0, places, updates, "amax", include_self=False)

        assert_same(largest, table, rows[:, None].repeat(1, 90), updates - 5)
        torch.use_deterministic_algorithms(True)
        assert_same(lambda x, i, new: x.index_copy(0, i, new), table, rows, updates)
        """
    forked(source, **on("gpu, backwards"))


def test_division_and_roots_are_correctly_rounded_where_the_devices_are_not(on):
    source = """
        torch.manual_seed(0)
        edges = [0, 1e-45, 3e-45, 1e-39, 2**-126, 1, 2, 3, 2**127, 3.4028234e38, "inf", "nan"]
        edges = torch.tensor([sign * float(edge) for edge in edges for sign in (1, -1)])
        any_bits = torch.randint(-(2**31), 2**31, (2, 200_000), dtype=torch.int32)
        counts = torch.cartesian_prod(torch.arange(-300.0, 300), torch.arange(1.0, 60)).t()
        a, b = torch.cat([torch.cartesian_prod(edges, edges).t(), any_bits.view(torch.float32)], 1)
        a, b = torch.cat([a, counts[0]]), torch.cat([b, counts[1]])
        assert_same(torch.div, a, b)
        # The CPU's own float32 root need not be correctly rounded.
        roots = a.to("ocl").sqrt().cpu()
        torch.testing.assert_close(roots, a.double().sqrt().float(), rtol=0, atol=0, equal_nan=True)
        a, b = counts.contiguous()
        assert_same(lambda a, b: torch.div(a, b, rounding_mode="trunc"), a, b)
        assert_same(torch.floor_divide, a * 65537, b)
        assert_same(torch.remainder, a, b)
        """
    forked(source, **on("inexact"))


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        ("embedded", "has no 64-bit integers"),
        ("short loops", "ends long loops early"),
        ("no nan", "has no infinities and NaN"),
        ("rounds to zero", "cannot round floats to the nearest"),
    ],
)
def test_a_device_that_cannot_be_right_is_not_offered(on, quirk, reason):
    assert_refused("no OpenCL device; the cpu '", reason, **on(quirk))


def test_an_embedded_profile_with_64_bit_integers_is_offered(on):
    forked("assert_device('ocl')", **on("embedded, int64"))


def test_graft_devices_says_why_and_the_other_devices_stay(on):
    settings = on("embedded, basic only") | {"POCL_DEVICES": "basic pthread"}
    done = graft("devices", **settings)
    assert "ocl        1 device, " in done.stdout
    assert_told(done, "ocl does not offer all devices; the cpu 'basic", "no 64-bit integers")
    forked("assert torch.ocl.get_device_name().startswith('pthread')", **settings)


def test_a_gpu_is_tried_when_it_opens(on):
    source = """
        import pytest
        with pytest.raises(RuntimeError, match="ends long loops early"):
            torch.ones(1, device="ocl")
        """
    forked(source, **on("gpu, short loops"))


def test_triton_loads_after_a_driver_has_made_its_llvm_global():
    if not importlib.util.find_spec("triton"):
        pytest.skip("this PyTorch comes with no Triton")
    source = """
    import ctypes, os, pathlib
    torch.ones(1, device="ocl")
    mapped = pathlib.Path("/proc/self/maps").read_text().split()
    ctypes.CDLL(next(path for path in mapped if "/libLLVM" in path), os.RTLD_GLOBAL)
    assert "triton" not in sys.modules
    import triton
    """
    forked(source, GRAFT_DEVICE="ocl")
