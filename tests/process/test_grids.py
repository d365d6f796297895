"""A grid that exceeds graft_target.max_groups is divided among launches."""

import pytest
from starting import forked
from support import ROOT, bundled_plugin, compile_plugin

# Elements, rows, columns, a list, a scatter in any order and in a fixed one, draws, and a check.
SOURCE = """
    import ctypes, os, pytest

    def sample(device):
        torch.manual_seed(0)
        x = torch.randint(-9, 9, (300, 700)).float().to(device)
        index = torch.randint(5, (300,)).to(device)
        results = [x.t() + 1, x.clone().mul_(3), x.amax(1), x.sum(0)]
        results += torch._foreach_mul([x[0, :5], x[1, :40], x[2, :9], x[:99], x[3]], 3)
        for is_ordered in (False, True):
            torch.use_deterministic_algorithms(is_ordered)
            results.append(x[:5].index_add(0, index, x))
        return results

    torch.testing.assert_close(sample("watched"), sample("cpu"), check_device=False)
    with pytest.raises(RuntimeError, match="out of range"):
        last_is_bad = (torch.arange(200_000) // 199_999).to("watched")
        torch.ones(1).to("watched")[last_is_bad].cpu()

    launches = ctypes.c_int.in_dll(ctypes.CDLL(os.environ["GRAFT_DEVICE"]), "watched_launch_count")
    assert launches.value > torch.watched.program_stats()["launched"]
"""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    library = tmp_path_factory.mktemp("watched") / "watched.so"
    return compile_plugin(ROOT / "tests/plugins/watched.c", library)


@pytest.mark.parametrize(
    ("device", "options", "max_groups", "more_lanes"),
    [("sim", "programs=all", 1, 1), ("ocl", "lanes=8", 7, 4)],
    ids=["loops", "lanes that the plugin lowers"],
)
def test_every_kind_of_kernel_is_divided(watched, device, options, max_groups, more_lanes):
    forked(
        SOURCE,
        GRAFT_DEVICE=watched,
        GRAFT_OPTIONS=options,
        GRAFT_FALLBACK="error",
        WATCHED_PLUGIN=bundled_plugin(device),
        WATCHED_MOST_GROUPS=max_groups,
        WATCHED_MORE_LANES=more_lanes,
    )
