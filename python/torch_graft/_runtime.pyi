"""The C runtime. Its failures are RuntimeError, and paths are absolute."""

from collections.abc import Callable
from typing import Any, TypeVar, final

_Result = TypeVar("_Result")

class Backend:
    """A plugin that has been loaded, checked and, unless it probes late, probed."""

    def __init__(self, path: bytes, options: bytes, python_entry: int = 0, /) -> None:
        """With the entry function of a Python device, `path` only names it in errors."""

    def name(self) -> str: ...
    def defer(self, name: str, starter: Callable[[], None], /) -> None:
        """Names a plugin that probes late. `starter` has to call `probe`, or raise."""

    def probe(self, options: bytes, /) -> None: ...
    def count_in_child(self, options: bytes, /) -> int:
        """Probes in a child process, which may call no Python. -1 if that fails."""

    def is_probed(self) -> bool: ...
    def start(self) -> None:
        """Calls the starter, unless the plugin has been probed."""

    def device_count(self) -> int:
        """Starts the plugin, and gives 0 if that fails."""

    def has_streams(self) -> bool: ...
    def has_collectives(self) -> bool:
        """The plugin's own, and not an add-on's."""

    def has_peer_copy(self) -> bool: ...
    def is_forked(self) -> bool: ...
    def is_open(self, index: int, /) -> bool: ...
    def kernel_entries(self) -> list[tuple[str, str | None]]:
        """Each entry's op, and why it is refused if it is."""

    def describe_entries(self) -> list[tuple[str, str, str, bool, int, str | None]]:
        """Each entry, even a removed one: schema, origin, route, is_rule, owner and refusal."""

    def load_addon(self, path: bytes, owner: int, /) -> bool:
        """`owner`, which is not 0, names what it adds. Tells whether that includes collectives."""

    def remove_addon(self, owner: int, /) -> None: ...
    def describe_device(self, index: int, /) -> tuple[str, bool]:
        """Opens the device, and gives its description and whether it is host-visible."""

    def dlpack_device(self, index: int, /) -> tuple[int, int]:
        """Opens the device, and gives its DLDeviceType, or else 0, and its id."""

    def set_memory_limit(self, index: int, limit_bytes: int, /) -> None: ...
    def routes(self) -> list[tuple[str, str, int]]:
        """Op, route and count."""

    def costs(self) -> list[tuple[str, str, int, int, int]]:
        """What the meter has measured: op, route, count, nanoseconds and bytes moved."""

    def reset_routes(self) -> None: ...
    def fallback_policy(self) -> str: ...
    def set_fallback_policy(self, policy: str, /) -> str:
        """Returns the previous policy."""

    def note_sparse_fallback(self, name: str, /) -> None:
        """Counts a fallback, and warns or raises as the policy says."""

    def check_streams(self, enable: bool, /) -> bool:
        """Returns whether the stream checker was on."""

    def add_programs(self) -> None:
        """Gives their formulas to the ops that a library has just defined."""
    def has_programs(self) -> bool: ...
    def configure_programs(
        self, cache_folder: bytes, cache_bytes: int, prints: bool, solve_saves_transpose: bool, /
    ) -> None:
        """Before any device is opened."""

    def time_tiling(
        self, device: str, key: str, tiling: tuple[int, ...], budget_s: float, /
    ) -> float: ...
    def program_stats(self) -> tuple[int, int, int]:
        """Kernels compiled, loaded from disk and launched."""

    def pinned_stats(self) -> tuple[tuple[int, int, int, int], ...]:
        """Blocks in use, their bytes, all blocks, their bytes: current, peak, added and freed."""

    def empty_pinned_cache(self) -> None: ...
    def install(self, bridge_path: bytes, /) -> None:
        """Fills PyTorch's device slot, for good."""

def load_bridge(path: bytes, /) -> None:
    """Checks that the bridge loads into this process. Registers nothing."""

def lend_store(store: object, /) -> None:
    """Gives plugins a starting.Store, for good."""

def set_tiling(device: str, key: str, tiling: tuple[int, ...], /) -> None: ...
def record_tunables() -> None: ...
def tunables() -> list[tuple[str, str, int]]: ...
def enable_meter(enable: bool, /) -> bool:
    """For the process. Returns whether it was on."""

def pause_stream_check(pause: bool, /) -> bool:
    """For this thread. Returns whether it was paused."""

def pause_meter(pause: bool, /) -> bool:
    """For this thread. Returns whether it was paused."""

def print_on_success(line: bytes, /) -> None:
    """To stderr, as the process exits, if its status is 0."""

def create_memory_file(name: str, /) -> int:
    """As os.memfd_create, which a Python that was built for an old glibc lacks, as conda's is."""

def arm_fault(nth: int, persistent: bool, /) -> None:
    """For tests: fails the nth plugin call or heap allocation of the runtime from now."""

def disarm_fault() -> bool:
    """Returns whether a fault was injected."""

# For devices written in Python.

DTYPE_NAMES: tuple[str, ...]  # By graft_dtype.

@final
class Operand:
    """Where a tensor lies in a storage. The operand of a copy has one dimension, and no gaps.

    It may be kept, and keeps its storage alive; the bytes are the call's only until it has run.
    """

    @property
    def storage(self) -> Any:
        """What `allocate` returned, or None for a tensor with no elements."""

    @property
    def stream(self) -> Any:
        """The stream on which the call's work belongs, or None on a device without streams."""

    @property
    def dtype(self) -> str:
        """PyTorch's name, such as "float32". The same bytes may have another dtype later."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, and never negative."""

    @property
    def strides_bytes(self) -> tuple[int, ...]: ...
    @property
    def offset_bytes(self) -> int: ...
    @property
    def size_bytes(self) -> int:
        """From the start of the first element to the end of the last."""

    @property
    def byte_range(self) -> slice:
        """Those bytes, as a slice of the storage's."""

    @property
    def is_read(self) -> bool: ...
    @property
    def is_written(self) -> bool: ...
    @property
    def replaces_storage(self) -> bool:
        """Whether it is written over a whole tensor's memory: all of an unpooled storage."""

def make_plugin(
    name: str,
    adapter: object,
    array: Callable[[Operand], Any],
    reuses_arrays: bool,
    names_failed_work: bool,
    methods: dict[str, Any],
    entries: tuple[tuple[Any, ...], ...],
    /,
) -> int:
    """Builds a plugin's tables, with the optional slots that `methods` has. Keeps all for good."""

def enter_plugin(plugin: int, host: int, /) -> int | None:
    """The body of its graft_plugin_entry."""

def current_work(plugin: int) -> tuple[int, int]: ...
def fail_work(plugin: int, work: tuple[int, int], error: BaseException) -> None: ...
def memory_at(address: int, size_bytes: int, /) -> memoryview: ...
def current_call() -> tuple[str, int, Any, int, int, bool, str]: ...
def allocate_result(position: int, dtype: int, shape: tuple[int, ...], /) -> Any: ...
def note_exit() -> None:
    """Tells that this thread is about to end the interpreter."""

def keep_place(callback: Callable[[Any], _Result], origin: int, /) -> Callable[[Any], _Result]:
    """Wraps a future's callback, for one call. Its collectives count as started now."""

def untraced(function: Callable[..., _Result], /) -> Callable[..., _Result]:
    """Dynamo traces neither it nor what it calls."""
