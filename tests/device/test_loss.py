"""A device that is lost raises at every use, and leaves the process and the other devices well."""

import pytest
from starting import forked
from support import python

SCENE = """
    import concurrent.futures, os, tempfile, pytest, torch, torch.distributed as dist
    store = dist.FileStore(os.path.join(tempfile.mkdtemp(), "store"), 1)
    dist.init_process_group("graft", store=store, rank=0, world_size=1)
    x, sound = torch.tensor([1.0, 2.0]).sim(0), torch.tensor([3.0, 4.0]).sim(1)
    weight, pinned = x.clone().requires_grad_(), torch.zeros(2).pin_memory()
    loss, kept = weight.sin(), x.clone()
    side, event = torch.Stream("sim:0"), torch.sim.current_stream(0).record_event()
    dist.all_reduce(x)
    torch.sim.synchronize(0)
    with pytest.raises(RuntimeError, match="injected loss|sim:0 is lost"):
        (x * x).sim(1).cpu()  # Its kernel is the first, and loses the device.
    with pytest.raises(RuntimeError, match="sim:0 is lost"):
        torch.sim.synchronize(0)

    uses = [
        lambda: x + x, x.sin, x.cpu, x.tolist, lambda: x.sim(1), lambda: sound.sim(0),
        lambda: pinned.copy_(x, non_blocking=True), lambda: torch.empty(2, device="sim:0"),
        lambda: torch.sim.synchronize(0), side.synchronize, side.query, side.record_event,
        event.query, event.synchronize, lambda: torch.sim.current_stream(1).wait_event(event),
        lambda: loss.backward(x), lambda: dist.all_reduce(x), lambda: torch.sim.mem_get_info(0),
    ]
    def message_of(use):
        with pytest.raises(RuntimeError, match="sim:0 is lost.* First cause: sim:0: ") as caught:
            use()
        return str(caught.value).partition("First cause: ")[2].splitlines()[0]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert len({*map(message_of, uses), *pool.map(message_of, uses)}) == 1
    assert pinned.tolist() == [0, 0]

    sound.requires_grad_().square().sum().backward()
    assert sound.grad.tolist() == [6, 8]
    held = torch.sim.memory_allocated(0)
    del kept
    assert torch.sim.memory_allocated(0) < held
    torch.sim.empty_cache()
    dist.destroy_process_group()
"""


@pytest.mark.on("sim")
@pytest.mark.parametrize("when", ["kernel", "fault"])
def test_every_use_raises_and_the_rest_goes_on(dev, when):
    python(SCENE, GRAFT_OPTIONS=f"lose={when}:1", timeout=120)


@pytest.mark.on("sim")
def test_the_exit_waits_for_the_autograd_thread_of_a_lost_device(dev):
    done = python(
        """
        import threading, time, pytest, torch
        is_lost = threading.Event()

        def lose_and_linger(gradient):
            with pytest.raises(RuntimeError, match="is lost"):
                gradient * gradient
            is_lost.set()
            time.sleep(0.5)
            print("it has let go")

        def fail(gradient):
            is_lost.wait()
            raise ValueError

        ones = [torch.ones(1), torch.ones(1).sim()]
        leaves = [one.clone().requires_grad_() for one in ones]
        for leaf, hook in zip(leaves, (fail, lose_and_linger)):
            leaf.register_hook(hook)
        with pytest.raises(ValueError):
            torch.autograd.backward(leaves, ones)
        """,
        GRAFT_OPTIONS="lose=kernel:1",
        timeout=120,
    )
    assert "it has let go" in done.stdout


@pytest.mark.on("sim")
def test_a_program_can_lose_its_device(dev):
    forked(
        """
        import pytest
        x = torch.ones(2).sim()
        with torch.sim.fallback_policy("error"):
            for use in (x.sin, lambda: torch.empty_like(x)):
                with pytest.raises(RuntimeError, match="First cause: sim:0: aten::sin: injected"):
                    use()
        """,
        GRAFT_DEVICE=dev,
        GRAFT_OPTIONS="programs=all,lose=kernel:1",
    )
