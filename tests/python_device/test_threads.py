"""The GIL, the runtime's locks, the garbage collector and the end of the interpreter."""

import pytest
from scenes import scene, whole_life

# torch.tensor keeps the GIL all the way into the runtime, while the other thread is inside a
# method, under one of the runtime's locks, and needs the GIL to go on.
HELD_UP = """
        import time
        inside, armed = threading.Event(), set()
        def stall(name):
            if name in armed:
                armed.clear()
                inside.set()
                time.sleep(0.3)

        class Slow(NumpyDevice):
            def open(self, index):
                stall("open")
            def read(self, src):
                stall("read")
                return super().read(src)
            def add(self, out, a, b):
                stall("add")
                super().add(out, a, b)

        def meet(name, slow, holding_the_gil):
            armed.add(name)
            inside.clear()
            thread = threading.Thread(target=slow)
            thread.start()
            inside.wait()
            holding_the_gil()
            thread.join()

        use(Slow)
"""


def test_a_thread_that_holds_the_gil_waits_for_each_lock():
    scene(
        HELD_UP
        + """
        meet("open", torch.npy.init, lambda: torch.UntypedStorage(8, device="npy"))
        grid, column = torch.zeros(500, 2, device="npy"), torch.ones(500)
        storage = torch.zeros(4, dtype=torch.uint8, device="npy").untyped_storage()
        meet("read", lambda: grid[:, 0].copy_(column), lambda: storage.resize_(9))
        meet("read", lambda: grid[:, 1].copy_(column), lambda: storage.__setitem__(0, 3))
        assert grid.sum() == 1000 and storage[0] == 3
        """
    )


@pytest.mark.parametrize(
    ("device", "options"), [("NumpyDevice", ""), ("Threaded", ""), ("Threaded", "pooled=0")]
)
def test_eight_threads_and_the_collector(device, options):
    scene(
        f"""
        from concurrent.futures import ThreadPoolExecutor
        name = use({device})
        grid, start = [], threading.Barrier(8, lambda: grid.append(torch.zeros(300, 8).to(name)))

        def work(number):
            storage = torch.UntypedStorage(8, device=name)
            start.wait()
            side = torch.Stream(name)
            for step in range(1, 41):
                x = torch.tensor([float(step)] * 300, device=name, requires_grad=True)
                y = x + x
                y.record_stream(side)
                garbage = [y, torch.Event(), torch.ones(2).pin_memory()]
                garbage[1].record()
                garbage.append(garbage)
                y.sum().backward()
                grid[0][:, number].copy_(y.detach().cpu())
                storage.resize_(8 + step)
                storage[0] = step
                assert x.grad[0] == 2 and storage[0] == step
                if step % 10 == number:
                    torch.accelerator.empty_cache()

        gc.freeze()
        gc.set_threshold(10, 2, 2)
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        assert grid.pop().cpu().unique().tolist() == [80]
        gc.collect()
        torch.accelerator.empty_cache()
        assert torch.accelerator.memory_reserved() == 0
        """,
        GRAFT_OPTIONS=options,
    )


def test_collecting_under_the_authors_lock_calls_none_of_the_device():
    scene(
        """
        device = Threaded()
        x = torch.ones(4, device=use(device))
        device.go.clear()
        garbage = [x + x, torch.Event()]
        garbage[0].record_stream(torch.Stream()), garbage[1].record(), garbage.append(garbage)
        before = device.calls.copy()
        with device.lock:
            del garbage
            gc.collect()
        assert device.calls == before
        device.go.set()
        torch.accelerator.synchronize()
        assert device.calls["free"] == device.calls["allocate"] - 1
        """,
        GRAFT_OPTIONS="pooled=0",
    )


def test_exit_with_threads_inside_the_device_and_late_users():
    done = whole_life(
        """
        import atexit, os, time
        atexit.register(lambda: print("at exit", (x + x).tolist()))  # Runs after Graft's own.
        inside = threading.Semaphore(0)
        class Busy(Threaded):
            @kernel("aten::tanh")
            def tanh(self, out, x):
                inside.release()
                while True:
                    time.sleep(0.001)

        class Late:
            def __del__(self, write=os.write, sleep=time.sleep):
                sleep(0.1)  # Python ends the other threads meanwhile.
                try:
                    self.x.cpu()
                except RuntimeError as error:
                    write(1, str(error).encode())

        x = torch.ones(2, device=use(Busy))
        sys.late = Late()
        sys.late.x, sys.late.event = x + x, torch.Event()
        sys.late.event.record()
        for _ in range(3):
            threading.Thread(target=x.tanh, daemon=True).start()
            inside.acquire()
        """,
        GRAFT_OPTIONS="pooled=0",
    )
    assert "at exit [2.0, 2.0]" in done.stdout and "Python, which is shutting down" in done.stdout
    assert done.stderr == ""
