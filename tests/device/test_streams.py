"""Devices, streams and events, through torch.accelerator and torch.<name>."""

import threading

import pytest
import torch
from compare import assert_same, backlog, noise, ramp
from starting import forked


def test_it_is_the_accelerator(dev, module):
    assert torch.accelerator.is_available() and module.is_available()
    assert torch.accelerator.device_count() == module.device_count() == (2 if dev == "sim" else 1)
    assert torch.get_device_module() is module is getattr(torch, dev)
    x = getattr(ramp(2), dev)()
    assert getattr(x, f"is_{dev}") and x.device == torch.device(dev, 0) and module.is_initialized()
    assert repr(x) == f"tensor([1., 2.], device='{dev}:0')"
    assert torch.ones(1, device=0).device == x.device == ramp(1).type(x.type()).device


def test_description(dev, module):
    properties = module.get_device_properties()
    assert properties.name == module.get_device_name(0) != ""
    assert properties.total_memory == module.mem_get_info()[1] > 0
    assert properties.is_host_visible == (dev == "host")
    assert {torch.double, torch.bfloat16} <= module.get_device_capability()["supported_dtypes"]
    assert module.is_bf16_supported()
    with pytest.raises(ValueError, match=f"Expected a {dev} device"):
        module.synchronize("cpu")


@pytest.mark.on("sim")
def test_missing_dtype_is_an_error(dev):
    forked(
        """
        import pytest
        assert torch.half not in torch.accelerator.get_device_capability()["supported_dtypes"]
        x = torch.ones(2, device="sim")
        for make in (x.half, lambda: x.sum(dtype=torch.half), lambda: x.cpu().half().sim(),
                     lambda: x[0].int() * torch.tensor(2.0, dtype=torch.half)):
            with pytest.raises(NotImplementedError, match="sim:0 does not have the dtype float16"):
                make()
        assert (x * 0.5).sum().item() == 1
        """,
        GRAFT_DEVICE=dev,
        GRAFT_OPTIONS="missing_dtypes=float16",
    )


@pytest.mark.on("sim")
def test_current_device_is_per_thread(module):
    elsewhere = []
    with module.device(1):
        x = torch.ones(1, device="sim")
        thread = threading.Thread(target=lambda: elsewhere.append(module.current_device()))
        thread.start()
        thread.join()
        with torch.accelerator.device_index(0), module.device(None), module.device(-1):
            assert module.current_device() == 0
    assert (x.device.index, elsewhere, module.current_device()) == (1, [0], 0)
    with module.device_of(x):
        assert module.current_device() == 1


def test_streams_are_distinct_and_current_per_thread(dev, module):
    default, side, urgent = module.current_stream(), module.Stream(), module.Stream(dev, -1)
    assert len({default, side, urgent, torch.Stream(dev)}) == 4
    elsewhere = []
    with module.stream(side):
        thread = threading.Thread(target=lambda: elsewhere.append(module.current_stream()))
        thread.start()
        thread.join()
        with urgent, module.stream(None):
            assert torch.accelerator.current_stream() == urgent
        assert module.current_stream() == side and module.default_stream() == default
    assert elsewhere == [default] == [module.current_stream()]


@pytest.mark.on("sim")
def test_stream_of_another_device_is_undone_whole(module):
    with module.stream(torch.Stream("sim:1")):
        assert module.current_device() == 1 and module.current_stream().stream_id
    assert module.current_device() == 0 and not module.current_stream(1).stream_id


def test_events_order_and_time(dev, module):
    start, end = module.Event(enable_timing=True), module.Event(True)
    assert (
        start.query() and isinstance(start, module.Event) and not isinstance(start, module.Stream)
    )
    side = module.Stream()
    with side:
        start.record()
        product = backlog(dev)
        side.record_event(end)
    end.wait()
    assert_same(product * 256, torch.ones(256, 256))
    end.synchronize()
    assert end.query() and side.query() and start.elapsed_time(end) > 0
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        side.record_event().elapsed_time(end)


def test_polling_a_stream_ends(dev, module):
    backlog(dev)
    while not module.current_stream().query():
        pass
    assert module.current_stream().query()


def test_recorded_memory_is_not_reused_early(dev, module):
    main, side = module.current_stream(), module.Stream()
    with side:
        produced = torch.full((1 << 16,), 3.0, device=dev)
    main.wait_stream(side)
    backlog(dev)
    doubled = produced * 2
    produced.record_stream(main)
    del produced
    with side:
        scribbles = [torch.full((1 << 16,), -1.0, device=dev) for _ in range(8)]
    torch.accelerator.synchronize()
    assert (doubled == 6).all() and all((s == -1).all() for s in scribbles)


def test_backward_runs_on_the_streams_of_forward(dev, module):
    x, side, seen = noise(8).to(dev).requires_grad_(), module.Stream(), []
    with module.check_streams():
        y = x * 2
        side.wait_stream(module.current_stream())
        with side:
            z = y.sin()
            z.grad_fn.register_hook(lambda *_: seen.append(module.current_stream()))
        y.record_stream(side)
        module.current_stream().wait_stream(side)
        z.sum().backward()
        assert_same(x.grad, 2 * (2 * noise(8)).cos())
    assert seen == [side]


def test_backward_has_a_thread_of_its_own_only_where_that_can_help(dev):
    y, threads = torch.ones(2, device=dev, requires_grad=True) * 2, []
    y.register_hook(lambda _: threads.append(threading.get_ident()))
    y.sum().backward()
    assert (threads == [threading.get_ident()]) == (dev != "sim")


def test_exception_in_a_backward_hook_reaches_the_caller(dev):
    y = torch.ones(2, device=dev, requires_grad=True) * 2
    y.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()


@pytest.mark.on("sim")
def test_peer_copy_is_ordered_with_both_streams(module):
    assert module.can_device_access_peer(0, 1) and not module.can_device_access_peer(0, 0)
    source = backlog("sim:0")
    module.reset_route_counts()
    copied = source.to("sim:1")
    source.zero_()
    assert module.route_counts()["transfer"] == {"aten::copy_": 1}
    assert_same(copied * 256, torch.ones(256, 256))


@pytest.mark.on("sim")
def test_queued_failure_surfaces_at_the_next_wait_and_names_the_op(module):
    x, beyond = ramp(3).to("sim"), torch.tensor([3], device="sim")
    waits = (module.synchronize, x.cpu, x.sin, lambda: module.current_stream().synchronize())
    for wait in (*waits, lambda: module.current_stream().record_event().synchronize()):
        x.index_select(0, beyond)
        with pytest.raises(RuntimeError, match="aten::index_select"):
            wait()
        assert_same(x + x, 2 * ramp(3))


@pytest.mark.on("sim")
def test_threads_on_streams_with_random_delays(dev):
    forked(
        """
        from concurrent.futures import ThreadPoolExecutor

        def work(number):
            device = torch.device("sim", number % 2)
            first, second = torch.Stream(device), torch.Stream(device)
            for step in range(40):
                host = torch.full((64, 64), float(number + step)).pin_memory()
                with first:
                    x = host.to(device, non_blocking=True) * 2
                second.wait_stream(first)
                x.record_stream(second)
                with second:
                    y = (x.t() + x).abs().to("cpu", non_blocking=True)
                del x, host
                second.synchronize()
                assert (y == 4 * (number + step)).all()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        """,
        GRAFT_DEVICE=dev,
        GRAFT_OPTIONS="delay_us=200",
        GRAFT_CHECK_STREAMS="1",
    )


def test_a_stream_tells_its_priority(dev, module):
    assert module.Stream.priority_range() == module.Stream().priority_range() == (0, -1)
    for asked, given in ((0, 0), (-1, -1), (-5, -1), (2, 0)):
        assert {module.Stream(priority=asked).priority for _ in range(40)} == {given}
    with module.stream(module.Stream(priority=-1)):
        assert module.current_stream().priority == -1
    assert module.default_stream().priority == 0
    assert not hasattr(torch.Stream("cpu"), "priority")
