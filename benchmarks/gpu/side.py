"""One side of a comparison: these functions run in a process that has one device."""

import gc
import importlib
import os
import time
from typing import Any, NamedTuple

from gpu.case import Case, Work

WARM_CALLS = 3
SAMPLE_SIZE = 4096
ROUND_SECONDS = 0.03  # Far more than an event costs.

_device = ""
_cases: list[Case] = []
_work: Work | None = None
_calls = 1


class Prepared(NamedTuple):
    sample: list[float]  # Of the result, spread over it.
    fallbacks: list[str]
    least_bytes: int
    flops: int


def start(device: str, group: str, is_tiny: bool) -> None:
    global _device, _cases
    os.environ["GRAFT_DEVICE"] = device if device == "nv" else ""
    import torch

    # cuDNN would round float32 to TF32, which nv does only when it is asked to.
    torch.backends.cudnn.allow_tf32 = False
    _device, _cases = device, [*importlib.import_module(f"gpu.{group}").cases(is_tiny)]


def _module() -> Any:
    import torch

    return torch.get_device_module(_device)


def describe() -> tuple[str, list[tuple[str, float, str]]]:
    """The hardware, and each case's name, tolerance and process."""
    import torch

    hardware = "the CPU" if _device == "cpu" else _module().get_device_name()
    listed = [(case.name, case.tolerance, case.process) for case in _cases]
    return f"{hardware}, PyTorch {torch.__version__}", listed


def release() -> None:
    """Gives back the memory that is cached, since other processes share the card."""
    gc.collect()
    if _device != "cpu":
        _module().empty_cache()


def prepare(number: int) -> Prepared:
    """Makes a case the current one, and compiles all that it needs."""
    global _work
    _work = None
    release()
    _work = _cases[number].make(_device)
    if _device == "nv":
        _module().reset_route_counts()
    for _ in range(WARM_CALLS):
        result = _work.call()
    fallbacks = [*_module().route_counts()["fallback"]] if _device == "nv" else []
    flat = result.flatten()
    sample = flat[:: flat.numel() // SAMPLE_SIZE | 1].cpu().double().tolist()
    release()
    return Prepared(sample, fallbacks, _work.least_bytes, _work.flops)


def calibrate() -> tuple[float, int]:
    """Chooses the length of a round. Returns a call's seconds, and the peak of allocated bytes."""
    global _calls
    _calls = 1
    seconds()
    if _device != "cpu":
        _module().reset_peak_memory_stats()
    while (each := seconds()) * _calls < ROUND_SECONDS:
        _calls *= 4
    return each, 0 if _device == "cpu" else _module().max_memory_allocated()


def seconds() -> float:
    """Of one call, between two events on the device."""
    import torch

    assert _work
    if _device == "cpu":
        begun = time.perf_counter()
        for _ in range(_calls):
            _work.call()
        return (time.perf_counter() - begun) / _calls
    first, last = (torch.Event(_device, enable_timing=True) for _ in range(2))
    first.record()
    for _ in range(_calls):
        _work.call()
    last.record()
    last.synchronize()
    return first.elapsed_time(last) / 1e3 / _calls
