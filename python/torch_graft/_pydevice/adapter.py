"""Stands between the C trampolines and a Device, and checks all that the device returns.

The host's memory comes here as an address, and the device never sees it: a view that it kept, or
that a traceback kept for it, would dangle.
"""

import operator
import os
import reprlib
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from torch_graft._errors import DeviceLostError, GraftError, summary
from torch_graft._pydevice import errors
from torch_graft._pydevice.dtypes import dtype_set
from torch_graft._pydevice.pinned import ALIGNMENT_BYTES, PinnedBuffers
from torch_graft._runtime import Operand, memory_at

# GRAFT_CODE_*
OUT_OF_MEMORY, FAILED, DEVICE_LOST = 2, 4, 5

Handle = tuple[Any, Callable[[Any], None]]  # An object, and what releases it.


class _ExhaustedError(Exception):
    """An allocation failed in the way that the runtime may mend by emptying its cache."""


class Adapter:
    def __init__(self, device: Any, methods: dict[str, Any]) -> None:
        """`methods` are those that the device overrides."""
        self._device, self._methods = device, methods
        self._pinned = PinnedBuffers()
        self._descriptions: dict[bytes, bytes] = {}  # C points into them.

    def report(self, error: BaseException) -> tuple[int, bytes]:
        """The code and the text of the status for an exception."""
        if isinstance(error, _ExhaustedError):
            code, text = OUT_OF_MEMORY, str(error)
        elif isinstance(error, DeviceLostError):
            code, text = DEVICE_LOST, summary(error)
        else:
            code, text = FAILED, errors.keep(error)
        return code, text.encode(errors="backslashreplace")

    def refuse_result(self, result: object) -> NoReturn:
        raise GraftError(
            f"the kernel returned {_brief(result)}; it must write its result into `out`, and "
            "return None, or NotImplemented to decline"
        )

    # ------------------------------------------------------------------ Start-up

    def probe(self, pairs: list[tuple[bytes, bytes]]) -> int:
        options = {os.fsdecode(key): os.fsdecode(value) for key, value in pairs}
        return self._integer("probe", self._device.probe(options), range(2**31))

    def open(self, index: int) -> tuple[bytes, int, int, int, bool]:
        device = self._device
        self._nothing("open", device.open(index))
        try:
            text = str(device.description or device.name).encode(errors="backslashreplace")
            largest = device.max_allocation_bytes
            return (
                self._descriptions.setdefault(text, text),
                dtype_set(device.missing_dtypes),
                self._size("alignment_bytes", device.alignment_bytes),
                0 if largest is None else self._size("max_allocation_bytes", largest),
                bool(device.is_pooled),
            )
        except BaseException:
            device.close(index)
            raise

    def close(self, index: int) -> None:
        self._device.close(index)

    # ------------------------------------------------------------------ Memory

    def allocate(self, size_bytes: int, index: int) -> Handle:
        storage = _allocated(self._device.allocate, size_bytes, index)
        return self._something("allocate", storage), self._device.free

    def write(self, dst: Operand, address: int) -> None:
        size_bytes = dst.size_bytes
        data = self._pinned_view(address, size_bytes) or memory_at(address, size_bytes).tobytes()
        self._nothing("write", self._device.write(dst, data))

    def read(self, address: int, src: Operand) -> None:
        size_bytes = src.size_bytes
        if "read_pinned" in self._methods and (dst := self._pinned_view(address, size_bytes)):
            return self._nothing("read_pinned", self._device.read_pinned(dst, src))
        if src.stream is not None:
            self.synchronize(src.stream)
        data = self._view("read", self._device.read(src))
        if data.nbytes != size_bytes:
            raise GraftError(f"{self._title('read')} gave {data.nbytes} bytes, not {size_bytes}")
        memory_at(address, size_bytes)[:] = data.cast("B") if data.c_contiguous else data.tobytes()

    def copy(self, dst: Operand, src: Operand) -> None:
        self._nothing("copy", self._device.copy(dst, src))

    def query(self, index: int) -> tuple[int, ...]:
        sizes = self._device.query(index)
        if not isinstance(sizes, tuple | list) or len(sizes) != 2:
            self._refuse("query", sizes, "the free and the total bytes")
        return tuple(self._integer("query", size, range(2**63)) for size in sizes)

    # ------------------------------------------------------------------ Streams

    def stream_create(self, index: int, urgent: bool) -> Handle:
        stream = self._device.stream_create(index, urgent)
        return self._something("stream_create", stream), self._device.stream_release

    def synchronize(self, stream: Any) -> None:
        self._nothing("synchronize", self._device.synchronize(stream))

    def event_record(self, stream: Any, timed: bool) -> Handle:
        event = self._device.event_record(stream, timed)
        return self._something("event_record", event), self._device.event_release

    def event_query(self, event: Any) -> bool:
        answer = self._device.event_query(event)
        if answer not in (True, False):
            self._refuse("event_query", answer, "True or False")
        return bool(answer)

    def event_synchronize(self, event: Any) -> None:
        self._nothing("event_synchronize", self._device.event_synchronize(event))

    def wait(self, stream: Any, event: Any) -> Any:
        return self._may_decline("wait", self._device.wait(stream, event))

    def event_elapsed(self, start: Any, end: Any) -> int:
        elapsed = self._device.event_elapsed(start, end)
        return self._integer("event_elapsed", elapsed, range(-(2**63), 2**63))

    def pinned_allocate(self, size_bytes: int) -> int:
        size_bytes += ALIGNMENT_BYTES - 1
        buffer = _allocated(self._device.pinned_allocate, size_bytes)
        view = self._view("pinned_allocate", buffer)
        if view.readonly or not view.c_contiguous or view.nbytes < size_bytes:
            self._refuse("pinned_allocate", buffer, f"{size_bytes} writable, contiguous bytes")
        return self._pinned.add(buffer, view.cast("B"))

    def pinned_free(self, address: int) -> None:
        self._device.pinned_free(self._pinned.remove(address))

    def peer_copy(self, dst: Operand, src: Operand) -> Any:
        return self._may_decline("peer_copy", self._device.peer_copy(dst, src))

    def _pinned_view(self, address: int, size_bytes: int) -> memoryview | None:
        has_any = "pinned_allocate" in self._methods
        return self._pinned.view(address, size_bytes) if has_any else None

    # ------------------------------------------------------------------ Checks

    def _title(self, member: str) -> str:
        return f"{type(self._device).__name__}.{member}"

    def _refuse(self, member: str, result: object, wanted: str) -> NoReturn:
        raise GraftError(f"{self._title(member)} gave {_brief(result)}; it must give {wanted}")

    def _nothing(self, method: str, result: object) -> None:
        """Requires None: a returned array or coroutine means that the work was not done."""
        if result is not None:
            self._refuse(method, result, "None")

    def _may_decline(self, method: str, result: object) -> object:
        if result is not None and result is not NotImplemented:
            self._refuse(method, result, "None, or NotImplemented to decline")
        return result

    def _something(self, method: str, result: object) -> object:
        if result is None or result is NotImplemented:
            self._refuse(method, result, "the object that it made")
        return result

    def _integer(self, member: str, result: Any, valid: range) -> int:
        if not hasattr(result, "__index__") or operator.index(result) not in valid:
            least = f" of at least {valid.start}" * (valid.start >= 0)
            self._refuse(member, result, f"an integer{least}")
        return operator.index(result)

    def _size(self, attribute: str, value: object) -> int:
        return self._integer(attribute, value, range(1, 2**63))

    def _view(self, method: str, result: Any) -> memoryview:
        try:
            return memoryview(result)
        except (TypeError, ValueError, BufferError) as error:
            self._refuse(method, result, f"a buffer, such as bytes ({error})")


def _allocated(allocate: Callable[..., Any], size_bytes: int, *others: int) -> Any:
    if size_bytes > sys.maxsize:  # Libraries would raise anything but MemoryError.
        raise _ExhaustedError(f"no Python object can hold {size_bytes} bytes")
    try:
        return allocate(size_bytes, *others)
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise _ExhaustedError(summary(error)) from None


def _brief(value: object) -> str:
    is_plain = value is None or value is NotImplemented or type(value) in (bool, int, float, str)
    return reprlib.repr(value) if is_plain else f"a value of type {type(value).__name__}"
