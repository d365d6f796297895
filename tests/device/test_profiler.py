"""torch.profiler sees the device."""

import json

import torch
from compare import noise
from torch.profiler import ProfilerActivity, profile

BOTH = [ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]


def test_ops_have_device_times(dev):
    x = noise(256, 256).to(dev).requires_grad_()
    with profile(activities=BOTH, profile_memory=True) as profiler:
        (x @ x).sum().backward()
        torch.accelerator.synchronize()
    averages = {event.key: event for event in profiler.key_averages()}
    assert (
        averages["aten::mm"].self_device_time_total > 0 < averages["MmBackward0"].device_time_total
    )
    assert averages["aten::mm"].device_memory_usage == 3 * x.nbytes
    assert averages["aten::t"].device_time_total == 0
    assert dev.upper() in profiler.key_averages().table()


def test_trace_has_a_track_for_each_stream(dev, module, tmp_path):
    last = module.device_count() - 1
    x, side = noise(8, 8).to(f"{dev}:{last}"), torch.Stream(f"{dev}:{last}")
    with profile(activities=BOTH) as profiler:
        x + x
        with side:
            x.sin().cpu()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    on_device = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy")]
    found = {(e["name"], e["pid"], e["tid"]) for e in on_device}
    route = "host fallback" if dev == "minimal" else "kernel"
    assert (f"{route}: aten::add.Tensor", last, 0) in found
    assert {
        (name, last, side.stream_id) for name in ("host fallback: aten::sin", "Memcpy DtoH")
    } <= found
    titles = {(e["pid"], e["args"].get("name", "").strip()) for e in events if e["ph"] == "M"}
    assert {(last, f"{dev}:{last}"), (last, f"stream {side.stream_id}")} <= titles

    # The device's clock is placed on the host's: nothing ran before it was asked for.
    asked = min(e["ts"] for e in events if e.get("name") == "aten::add")
    assert all(e["ts"] >= asked for e in on_device)


def test_cpu_only_profile_has_no_device_activity(dev):
    x = noise(8).to(dev)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        x + x
    assert {event.device_type.name for event in profiler.events()} == {"CPU"}


def test_profiler_without_kineto(dev):
    x = noise(256, 256).to(dev)
    with torch.autograd.profiler.profile(use_device=dev) as profiler:
        x @ x
    assert sum(e.device_time_total for e in profiler.key_averages() if e.key == "aten::mm") > 0
