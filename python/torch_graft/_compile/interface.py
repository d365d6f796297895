"""What Dynamo asks of a device, so that it can trace the use of streams and device contexts."""

from typing import Any

from torch_graft import _device

SHARED = (
    "Event",
    "Stream",
    "current_device",
    "current_stream",
    "device",
    "device_count",
    "get_device_properties",
    "is_available",
    "is_bf16_supported",
    "memory_allocated",
    "set_device",
    "set_stream",
    "stream",
    "synchronize",
)


def interface_for(base: Any) -> type:
    """`base` is Dynamo's DeviceInterface."""
    members = {name: getattr(_device, name) for name in SHARED}
    members |= dict.fromkeys(("exchange_device", "maybe_exchange_device"), _device._exchange_device)
    members["get_compute_capability"] = lambda device=None: ""
    members = {
        name: member if isinstance(member, type) else staticmethod(member)
        for name, member in members.items()
    }
    worker = {name: members[name] for name in vars(base.Worker) if name in members}
    return type("GraftInterface", (base,), members | {"Worker": type("Worker", (), worker)})
