"""Forks, exits and long runs."""

import pytest
from support import python

EXIT_IN_A_MESS = """
    import sys, threading, torch
    dev = torch.accelerator.current_accelerator()
    kept = torch.ones(300, 300, device=dev, requires_grad=True)
    sys.cycle = [kept * 2, torch.Event(), torch.ones(9).pin_memory(), torch.Generator(dev)]
    sys.cycle.append(sys.cycle)
    (kept * kept).sum().backward()
    with torch.Stream(dev), torch.no_grad():
        x = torch.zeros(300, 300, device=dev)
        for _ in range(20):
            x = x @ x
        pending = x.to("cpu", non_blocking=True)
        sys.cycle[1].record()
    kept.record_stream(torch.Stream(dev))
"""


# One import serves all exits: each child loads the device, runs on, and exits as any process does.
IN_TURN = """
    import os, signal, torch
    for _ in range({exits} - 1):
        if not os.fork():
            signal.alarm(300)
            break
        assert os.wait()[1] == 0
    torch._import_device_backends()
"""


def test_exit_with_live_tensors_and_queued_work(dev, pytestconfig):
    exits = pytestconfig.getoption("exits")
    source = IN_TURN.format(exits=exits) + EXIT_IN_A_MESS
    done = python(source, TORCH_DEVICE_BACKEND_AUTOLOAD=0, timeout=600 + 10 * exits)
    assert done.stderr == "" and done.stdout.count("reached the end") == exits


def test_child_forked_after_first_use_gets_a_clear_error(dev):
    python(
        f"""
        import os, pytest, torch
        x, event, pinned = torch.ones(3, device="{dev}"), torch.Event(), torch.ones(1).pin_memory()
        event.record()
        if not (child := os.fork()):
            uses = (x.cpu, x.sin, x.clone, event.synchronize, torch.ones(1).pin_memory,
                    lambda: x + x, lambda: torch.ones(1, device="{dev}"))
            for use in uses:
                with pytest.raises(RuntimeError, match="forked after the device had started"):
                    use()
            torch.manual_seed(0)
            del x, event, pinned, uses, use
            os._exit(7 if torch.rand(3).sum() > 0 else 1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert (x + x).sum().item() == 6
        """
    )


@pytest.mark.on("sim", "host")
def test_resident_memory_is_flat_over_a_million_ops(dev):
    python(
        f"""
        import itertools, pathlib, torch

        def resident_mib():
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20

        shapes = itertools.cycle(itertools.product(range(1, 400), range(1, 17), range(1, 5)))

        def run(op_count):
            for shape in itertools.islice(shapes, op_count // 5):
                x = torch.empty(shape, device="{dev}").fill_(1)
                (x + x).mul_(x).neg()[0, 0].sin()

        run(130_000)  # Every shape once, which fills the caches.
        before = resident_mib()
        run(1_000_000)
        assert resident_mib() - before < 2, resident_mib() - before
        """
    )
