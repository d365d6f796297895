"""What the author of a device subclasses. Each method stands for a slot of graft/plugin.h."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from types import NotImplementedType
from typing import TYPE_CHECKING, Any, NamedTuple

from torch_graft import _runtime
from torch_graft._errors import GraftError
from torch_graft._pydevice.dtypes import dtype_number
from torch_graft._runtime import Operand

if TYPE_CHECKING:
    import torch


class Call(NamedTuple):
    """What a kernel may need besides its arguments."""

    name: str  # The op as it was called, "aten::add_.Tensor".
    device_index: int
    stream: Any  # None without streams.
    seed: int  # For random ops: key a counter-based generator with both.
    offset: int
    is_deterministic: bool  # Equal inputs must give equal bits. If they may not, decline.
    matmul_precision: str  # As torch.get_float32_matmul_precision() names it.


class Device(ABC):
    """A device whose methods have finished their work when they return.

    One instance serves all of the plugin's devices, and any thread may call it at any time. Its
    methods and kernels may use PyTorch, but not this device.
    """

    name: str
    """Required. The device type in PyTorch: at most 31 lower-case letters and underscores."""

    reuses_arrays: bool = False
    """Whether what `array` returns may serve again for an equal operand, as a view can."""

    # These are read after each `open`, which may set them.
    description: str = ""
    missing_dtypes: Collection["str | torch.dtype"] = ()
    alignment_bytes: int = 64
    max_allocation_bytes: int | None = None
    is_pooled: bool = True
    """Whether Graft asks for large storages, and divides them. Otherwise each has one tensor's."""

    def probe(self, options: Mapping[str, str]) -> int:
        """Count the devices: 0 if the hardware is absent. `options` is GRAFT_OPTIONS.

        Like `__init__`, it runs during `import torch`: be quick, and start no thread.
        """
        return 1

    def open(self, index: int) -> None:  # noqa: B027
        """Prepare a device at its first use."""

    def close(self, index: int) -> None:  # noqa: B027
        """Undo `open`. Test programs call it; PyTorch exits without."""

    @abstractmethod
    def allocate(self, size_bytes: int, index: int) -> Any:
        """Return a storage, which is any object but None, or raise MemoryError."""

    def free(self, storage: Any) -> None:  # noqa: B027
        """Called just before Graft drops its reference, and never from a destructor."""

    @abstractmethod
    def write(self, dst: Operand, data: bytes | memoryview) -> None:
        """Store `dst.size_bytes` bytes. `data` may be kept, unless it is pinned memory."""

    @abstractmethod
    def read(self, src: Operand) -> Any:
        """Return `src.size_bytes` bytes, as bytes, a NumPy array or any other buffer."""

    def copy(self, dst: Operand, src: Operand) -> None:
        """Copy within one device. Default: through the host, which counts as a fallback."""
        raise NotImplementedError

    def query(self, index: int) -> tuple[int, int]:
        """Return the free and the total bytes. Default: those of the host."""
        raise NotImplementedError

    def array(self, operand: Operand) -> Any:
        """Return what kernels get for a tensor. Default: the operand itself."""
        return operand

    @property
    def call(self) -> Call:
        """The call of the kernel that is running on this thread."""
        return Call(*_runtime.current_call())

    def allocate_result(
        self, shape: Iterable[int], dtype: "str | torch.dtype", position: int = 0
    ) -> Any:
        """For a kernel that `sizes_results`: make a result, or append to one that is a list."""
        sizes = tuple(map(operator.index, shape))
        return _runtime.allocate_result(position, dtype_number(dtype), sizes)


# By the id of each device that names failed work, the address of its plugin. Neither ever dies.
naming_plugins: dict[int, int] = {}


def _naming_plugin(device: Device) -> int:
    if id(device) not in naming_plugins:
        raise GraftError(f"{type(device).__name__} names work, so set `names_failed_work = True`")
    return naming_plugins[id(device)]


class AsyncDevice(Device):
    """A device whose `write`, `copy` and kernels may queue their work on a stream, and return.

    The stream is `dst.stream` or `self.call.stream`. `read` is called once its stream is idle.
    When queued work fails, the stream goes on. The device calls `fail_work`, or else the first wait
    or query that finds the work finished raises, once.
    """

    names_failed_work: bool = False
    """Whether each failure of queued work goes to `fail_work`. If not, Graft cannot tell whose it
    is, and raises it in every thread that has unfinished work on the stream."""

    def current_work(self) -> Any:
        """Name the work that is being queued. Call it in the method or kernel that queues it."""
        return _runtime.current_work(_naming_plugin(self))

    def fail_work(self, work: Any, error: BaseException) -> None:
        """Report, from any thread, that this work has failed, before any wait for it returns."""
        _runtime.fail_work(_naming_plugin(self), work, error)

    @abstractmethod
    def stream_create(self, index: int, urgent: bool) -> Any:
        """Return a stream, which is any object but None. Its work runs in order."""

    def stream_release(self, stream: Any) -> None:
        """The stream is idle, and the device is about to close."""

    @abstractmethod
    def synchronize(self, stream: Any) -> None:
        """Block until all that is queued on the stream has finished."""

    @abstractmethod
    def event_record(self, stream: Any, timed: bool) -> Any:
        """Return an event, any object but None, that completes after all that is queued now."""

    def event_release(self, event: Any) -> None:
        """Like `free`. The event may be incomplete, and streams may still wait for it."""

    @abstractmethod
    def event_query(self, event: Any) -> bool:
        """Tell whether the event has completed, without blocking."""

    @abstractmethod
    def event_synchronize(self, event: Any) -> None:
        """Block until the event has completed."""

    def wait(self, stream: Any, event: Any) -> NotImplementedType | None:
        """Hold back the stream's later work until the event. Default: the host waits for it."""
        return NotImplemented  # type: ignore[no-any-return]

    def event_elapsed(self, start: Any, end: Any) -> int:
        """Return the nanoseconds between two completed, timed events. Default: no timing."""
        raise NotImplementedError

    def pinned_allocate(self, size_bytes: int) -> Any:
        """Return a writable buffer of host memory, or raise MemoryError. Default: ordinary memory.

        `write` gets a view of it in place of a copy, which is lent until the stream has passed.
        """
        raise NotImplementedError

    def pinned_free(self, buffer: Any) -> None:
        """Called just before Graft drops its reference."""

    def read_pinned(self, dst: memoryview, src: Operand) -> None:
        """Queue a copy into memory from `pinned_allocate`. Default: wait, and `read`."""
        raise NotImplementedError

    def peer_copy(self, dst: Operand, src: Operand) -> NotImplementedType | None:
        """Queue a copy from another device on `dst.stream`. Default: through the host."""
        return NotImplemented  # type: ignore[no-any-return]
