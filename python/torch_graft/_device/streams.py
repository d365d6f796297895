"""Streams and events."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator
from typing import Any

import torch

from torch_graft._device._state import NAME, DeviceLike, backend, index_of

URGENT_IDS = range(33, 65)  # As graft_stream_next_id hands them out.


class _StandsFor(type):
    """PyTorch's methods reject subclasses, so these classes create and match torch's own."""

    base: type

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.base) and instance.device.type == NAME  # type: ignore[attr-defined]


class Stream(metaclass=_StandsFor):
    """torch.Stream, with the arguments of torch.cuda.Stream."""

    base = torch.Stream

    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return torch.Stream(**identity)
        return torch.Stream(torch.device(NAME, index_of(device)), priority=priority)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """The lowest and the highest priority. Any other number is clamped to this range."""
        return 0, -1


def add_members(others: dict[str, property]) -> None:
    """Gives torch.Stream the priorities and `others`, unless it has them.

    It refuses setattr, so this adds to its dictionary, as a C extension would.
    """

    def priority(stream: torch.Stream) -> int:
        if stream.device.type != NAME:
            raise AttributeError(f"a torch.Stream of {stream.device} has no priority")
        return -1 if stream.stream_id in URGENT_IDS else 0

    (members,) = gc.get_referents(vars(torch.Stream))
    members.setdefault("priority", property(priority))
    members.setdefault("priority_range", staticmethod(Stream.priority_range))
    for name, member in others.items():
        members.setdefault(name, member)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Stream))


class Event(metaclass=_StandsFor):
    """torch.Event, with the arguments of torch.cuda.Event."""

    base = torch.Event

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        if interprocess:
            raise NotImplementedError(f"{NAME} events cannot be shared between processes")
        return torch.Event(NAME, enable_timing=enable_timing, blocking=blocking)


def current_stream(device: DeviceLike = None) -> torch.Stream:
    return torch.accelerator.current_stream(index_of(device))


def default_stream(device: DeviceLike = None) -> torch.Stream:
    current = current_stream(device)
    return torch.Stream(
        stream_id=0, device_index=current.device_index, device_type=current.device_type
    )


def set_stream(stream: torch.Stream | None) -> None:
    """Also makes the stream's device current. None does nothing."""
    if stream is not None:
        torch.accelerator.set_stream(stream)


class StreamContext:
    """A context in which a stream, and its device, are current. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._outer: list[tuple[torch.Stream, torch.Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._outer.append((current_stream(self.stream.device), current_stream()))
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            for stream in self._outer.pop():
                set_stream(stream)


def stream(stream: torch.Stream | None) -> StreamContext | torch.Stream:
    # Dynamo knows what entering a stream means, and nothing of our context.
    return stream if stream is not None and torch.compiler.is_compiling() else StreamContext(stream)


def is_current_stream_capturing() -> bool:
    stream: Any = current_stream()
    return hasattr(stream, "is_capturing") and bool(stream.is_capturing())


@contextlib.contextmanager
def check_streams(enabled: bool = True) -> Iterator[None]:
    """A context in which a race between streams raises, on any thread, as GRAFT_CHECK_STREAMS=1."""
    previous = backend.check_streams(enabled)
    try:
        yield
    finally:
        backend.check_streams(previous)
