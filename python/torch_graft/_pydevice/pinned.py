"""A device's pinned buffers, which the runtime knows by address."""

import bisect
import ctypes
import threading
from typing import Any

ALIGNMENT_BYTES = 64


class PinnedBuffers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._addresses: list[int] = []  # Sorted.
        self._blocks: dict[int, tuple[memoryview, Any]] = {}

    def add(self, buffer: Any, view: memoryview) -> int:
        """Return the first aligned address in a buffer, of which `view` has the bytes."""
        start = ctypes.addressof(ctypes.c_char.from_buffer(view))
        skipped = -start % ALIGNMENT_BYTES
        with self._lock:
            self._blocks[start + skipped] = view[skipped:], buffer
            bisect.insort(self._addresses, start + skipped)
        return start + skipped

    def remove(self, address: int) -> Any:
        with self._lock:
            self._addresses.remove(address)
            return self._blocks.pop(address)[1]

    def view(self, address: int, size_bytes: int) -> memoryview | None:
        """These bytes, if they are pinned. The view keeps them alive."""
        with self._lock:
            position = bisect.bisect_right(self._addresses, address)
            if not position:
                return None
            start = self._addresses[position - 1]
            view = self._blocks[start][0][address - start :][:size_bytes]
        return view if len(view) == size_bytes else None
