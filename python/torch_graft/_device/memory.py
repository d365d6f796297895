"""The caching allocator's statistics and settings."""

from typing import Any

import torch

from torch_graft._device._state import NAME, DeviceLike, backend, index_of

_fractions: dict[int, float] = {}


def _opened(device: DeviceLike) -> int:
    index = index_of(device)
    backend.describe_device(index)
    return index


def empty_cache() -> None:
    torch.accelerator.empty_cache()


def memory_stats(device: DeviceLike = None) -> dict[str, Any]:
    """With the keys of torch.cuda.memory_stats. Empty until the device's first use."""
    index = index_of(device)
    return torch.accelerator.memory_stats(index) if backend.is_open(index) else {}


def memory_allocated(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("allocated_bytes.all.current", 0))


def max_memory_allocated(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("allocated_bytes.all.peak", 0))


def memory_reserved(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("reserved_bytes.all.current", 0))


def max_memory_reserved(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("reserved_bytes.all.peak", 0))


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_peak_memory_stats(index_of(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_accumulated_memory_stats(index_of(device))


def host_memory_stats() -> dict[str, int]:
    """Of the cache of pinned memory, with the keys of torch.cuda.host_memory_stats."""
    gauges = ("active_requests", "active_bytes", "allocations", "allocated_bytes")
    return {
        f"{gauge}.{field}": value
        for gauge, values in zip(gauges, backend.pinned_stats(), strict=True)
        for field, value in zip(("current", "peak", "allocated", "freed"), values, strict=True)
    }


def empty_host_cache() -> None:
    backend.empty_pinned_cache()


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The free and the total bytes of the device, as its driver sees them."""
    return torch.accelerator.get_memory_info(index_of(device))


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    """Past this share of the device's memory, allocating raises torch.OutOfMemoryError."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    index = index_of(device)
    # An unlimited process may go past a total that is only an estimate.
    limit_bytes = 2**64 - 1 if fraction == 1 else int(fraction * mem_get_info(index)[1])
    backend.set_memory_limit(index, limit_bytes)
    _fractions[index] = float(fraction)


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    return _fractions.get(index_of(device), 1.0)


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    """The statistics as a table. Unless it is abbreviated, each pool has its own rows."""
    index = _opened(device)
    stats = memory_stats(index)
    pools = (
        {"": "all"} if abbreviated else {"": "all", "large": "large_pool", "small": "small_pool"}
    )
    columns = {"current": "Current", "peak": "Peak", "allocated": "Added", "freed": "Freed"}
    lines = [
        f"Memory of {NAME}:{index}: {stats['num_ooms']} out-of-memory errors, "
        f"{stats['num_alloc_retries']} retries",
        f"{'':<28}" + "".join(f"{title:>14}" for title in columns.values()),
    ]
    for key, title in (
        ("allocated_bytes", "Allocated memory (KiB)"),
        ("active_bytes", "Active memory (KiB)"),
        ("requested_bytes", "Requested memory (KiB)"),
        ("reserved_bytes", "Reserved memory (KiB)"),
        ("inactive_split_bytes", "Non-releasable memory (KiB)"),
        ("allocation", "Allocations"),
        ("segment", "Reserved segments"),
    ):
        unit = 1024 if key.endswith("bytes") else 1
        for label, pool in pools.items():
            cells = (-(-stats[f"{key}.{pool}.{column}"] // unit) for column in columns)
            heading = f"  {label} pool" if label else title
            lines.append(f"{heading:<28}" + "".join(f"{cell:>14,}" for cell in cells))
    return "\n".join(lines)
