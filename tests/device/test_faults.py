"""Every plugin call and host allocation of a short training run fails in turn."""

import gc
import itertools
import time

import pytest
import torch
from compare import noise
from starting import forked
from torch_graft import _runtime


def train(device):
    weight = noise(4, 40).to(device).requires_grad_()
    inputs = noise(3, 4, seed=1).pin_memory().to(device, non_blocking=True)
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.5)
    side = torch.Stream(device)
    for _ in range(2):
        optimizer.zero_grad()
        side.wait_stream(torch.accelerator.current_stream())
        with side:
            target = (inputs + inputs)[:, :1]
        torch.accelerator.current_stream().wait_stream(side)
        target.record_stream(torch.accelerator.current_stream())
        hidden = (inputs @ weight).tanh().repeat(1, 30)
        hidden[:, ::2] = 0.5
        loss = (hidden * target).square().mean()
        loss.backward()
        optimizer.step()
    # Asynchronous failures are due by the next wait.
    torch.accelerator.synchronize()
    return [loss.item(), *weight.flatten().tolist()]


def held_bytes(module):
    module.synchronize()
    module.empty_cache()
    module.empty_host_cache()
    return module.memory_reserved(), module.host_memory_stats()["allocated_bytes.current"]


def settled_bytes(module, want):
    """A failed `backward()` raises before autograd's thread has let go of the graph's tensors."""
    deadline = time.monotonic() + 10
    while (held := held_bytes(module)) != want and time.monotonic() < deadline:
        time.sleep(0.01)
    return held


@pytest.mark.parametrize("persistent", [False, True])
def test_each_fault_raises_and_leaves_nothing_behind(dev, module, persistent):
    want = train(dev)
    gc.collect()
    before, unnoticed = held_bytes(module), []
    for nth in itertools.count(1):
        _runtime.arm_fault(nth, persistent)
        try:
            got = train(dev)
        except RuntimeError as error:
            assert "injected fault" in str(error) or "host is out of memory" in str(error)
            got = None
        finally:
            has_fired = _runtime.disarm_fault()
        assert got in (None, want)
        # A fault in freeing memory is reported by a later wait.
        try:
            module.synchronize()
        except RuntimeError as error:
            assert "injected fault" in str(error)
        else:
            unnoticed += [nth] * (has_fired and got is not None)
        assert settled_bytes(module, before) == before, f"fault {nth} leaked"
        if not has_fired:
            break
    assert got == want and nth > 5 and not unnoticed


@pytest.mark.on("sim")
def test_sims_own_injection(dev):
    forked(
        """
        import pytest
        x = torch.ones(4).sim()
        x + x
        x * x
        with pytest.raises(RuntimeError, match="aten::mul"):
            torch.accelerator.synchronize()
        assert (x + x).tolist() == [2] * 4
        """,
        GRAFT_DEVICE=dev,
        GRAFT_OPTIONS="fail=fault:2",
    )
