"""The module `torch.<name>`, shaped like torch.cuda."""

from torch_graft._device import amp, memory, random
from torch_graft._device._state import NAME as _NAME
from torch_graft._device._state import backend as _backend
from torch_graft._device.devices import (
    _exchange_device,
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_amp_supported_dtype,
    get_device_capability,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    set_device,
    synchronize,
)
from torch_graft._device.memory import (
    empty_cache,
    empty_host_cache,
    get_per_process_memory_fraction,
    host_memory_stats,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from torch_graft._device.random import (
    default_generators,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from torch_graft._device.routes import (
    fallback_policy,
    program_stats,
    reset_route_counts,
    route_counts,
)
from torch_graft._device.streams import (
    Event,
    Stream,
    StreamContext,
    check_streams,
    current_stream,
    default_stream,
    is_current_stream_capturing,
    set_stream,
    stream,
)

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "amp",
    "can_device_access_peer",
    "check_streams",
    "current_device",
    "current_stream",
    "default_generators",
    "default_stream",
    "device",
    "device_count",
    "device_of",
    "empty_cache",
    "empty_host_cache",
    "fallback_policy",
    "get_amp_supported_dtype",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_per_process_memory_fraction",
    "get_rng_state",
    "get_rng_state_all",
    "host_memory_stats",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "program_stats",
    "random",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "reset_route_counts",
    "route_counts",
    "seed",
    "seed_all",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

# The rest is what PyTorch itself looks for in a device module.

__name__ = f"torch.{_NAME}"  # Dynamo finds the result of get_device_module again by this.
_is_in_bad_fork = _backend.is_forked
_maybe_exchange_device = _exchange_device


def _lazy_init() -> None:
    """Each device opens itself at its first use."""


def __getattr__(name: str) -> bool:
    # Without it, activation checkpointing would skip the generator's state.
    if name == "_initialized":
        return is_initialized()
    raise AttributeError(f"the device module has no attribute {name!r}")
