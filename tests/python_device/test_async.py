"""A Python device with streams, events and pinned memory."""

from scenes import scene

START = """
        device = Threaded()
        use(device)
        module = torch.threaded
        x = torch.ones(4, device="threaded")
"""


def test_work_is_queued_and_ordered_by_events():
    scene(
        START
        + """
        assert module.device_count() == 2 and module.get_device_name(1) == "Threads 1"
        first, second = torch.Stream("threaded"), torch.Stream("threaded", priority=-1)
        start, end = (torch.Event(enable_timing=True) for _ in range(2))
        pinned = torch.zeros(4).pin_memory()
        assert pinned.is_pinned() and pinned.data_ptr() % 64 == 0
        module.synchronize()

        device.go.clear()
        with first:
            start.record()
            y = x + 1
            end.record()
        with second:
            second.wait_event(end)
            pinned.copy_(y, non_blocking=True)
            z = pinned.to("threaded", non_blocking=True)
        assert not (end.query() or first.query() or second.query()) and pinned.sum() == 0
        assert device.calls["read_pinned"] == 1 and device.calls["write memoryview"] >= 1
        device.go.set()
        second.synchronize()
        assert pinned.tolist() == z.tolist() == [2] * 4 and end.query()
        assert start.elapsed_time(end) > 0

        assert (x + 2).to("threaded:1").tolist() == [3] * 4 and device.calls["peer_copy"] == 1
        del pinned, start, end
        module.synchronize(0), module.synchronize(1), module.empty_host_cache()
        assert device.calls["pinned_free"] == device.calls["pinned_allocate"] > 0
        assert device.calls["event_release"] == device.calls["event_record"]
        """
    )


def test_only_the_required_methods():
    scene(
        """
        class Least(Threaded):
            wait, peer_copy = AsyncDevice.wait, AsyncDevice.peer_copy
            event_elapsed = pinned_allocate = pinned_free = read_pinned = copy = None
        use(Least)
        x, side = torch.ones(4).pin_memory().to("threaded", non_blocking=True) + 1, torch.Stream()
        side.wait_stream(torch.accelerator.current_stream())
        with side:
            assert (x + x).clone().to("threaded:1").tolist() == [4] * 4
        events = [torch.Event(enable_timing=True) for _ in range(2)]
        for event in events:
            event.record(), event.synchronize()
        assert "cannot time events" in str(raised(RuntimeError, events[0].elapsed_time, events[1]))
        """
    )


def test_a_failure_of_queued_work_is_raised_once():
    scene(
        START
        + """
        for wait in (module.synchronize, x.cpu):
            x.neg()
            assert functions_in(raised(ZeroDivisionError, wait))[-2:] == ["serve", "<lambda>"]
            assert (x + x).tolist() == [2] * 4
        """
    )


def test_an_interrupted_wait_still_waits():
    scene(
        """
        interrupts = []
        class Interrupted(Threaded):
            def synchronize(self, stream):
                if interrupts:
                    raise interrupts.pop()
                self.go.set()
                super().synchronize(stream)
        device = Interrupted()
        x = torch.ones(4, device=use(device))
        for kind, count in [(KeyboardInterrupt, 3), (TimeoutError, 1)]:
            device.go.clear()
            pinned = (x + x).to("cpu", non_blocking=True)
            interrupts += [kind] * count
            raised(kind, torch.accelerator.current_stream().synchronize)
            assert pinned.tolist() == [2] * 4
        """
    )


def test_memory_is_freed_behind_queued_work_with_no_wait():
    scene(
        START
        + """
        x + x  # The shape function's first run allocates too.
        module.synchronize()
        device.calls.clear()
        device.go.clear()
        for _ in range(50):
            x + x
        assert device.calls["free"] == 0
        device.go.set()
        for _ in range(3):  # Each allocation polls, and no wait tells the runtime of progress.
            device.synchronize(device.streams[0])
            torch.empty(1, device="threaded")
        assert device.calls["free"] >= 50, device.calls
        """,
        GRAFT_OPTIONS="pooled=0",
    )


def test_a_failure_of_named_work_spares_other_threads_on_its_stream():
    scene(
        """
        from concurrent.futures import ThreadPoolExecutor
        class Naming(Threaded):
            names_failed_work = True
            @kernel("aten::neg", dtypes=["float32"])
            def neg(self, out, x):
                work = self.current_work()
                def job():
                    try:
                        self.go.wait() / 0
                    except ZeroDivisionError as error:
                        self.fail_work(work, error)
                self.call.stream.jobs.put(job)
        use(device := Naming())
        x, culprit = torch.ones(4, device="threaded"), ThreadPoolExecutor(1)
        device.go.clear()
        spoilt = culprit.submit(torch.neg, x).result()
        good = x + x
        device.go.set()
        assert good.tolist() == [2] * 4
        error = culprit.submit(spoilt.cpu).exception()
        assert isinstance(error, ZeroDivisionError) and functions_in(error)[-1] == "job"
        assert culprit.submit(good.tolist).result() == [2] * 4
        assert "names_failed_work = True" in str(raised(Exception, Threaded().current_work))
        """
    )


def test_a_failure_of_unknown_work_is_raised_to_each_thread_on_its_stream():
    scene(
        START
        + """
        from concurrent.futures import ThreadPoolExecutor
        culprit, apart = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        module.synchronize()
        side = torch.Stream("threaded")
        apart.submit(module.set_stream, side).result()
        elsewhere = apart.submit(lambda: x + x).result()
        spoilt = culprit.submit(torch.neg, x).result()
        assert "division by zero" in str(raised(Exception, x.cpu))
        assert "division by zero" in str(raised(Exception, spoilt.cpu))
        assert "division by zero" in str(culprit.submit(spoilt.cpu).exception())
        assert apart.submit(elsewhere.tolist).result() == (x + x).tolist()
        """
    )
