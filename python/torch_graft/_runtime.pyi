"""The C runtime. Its failures are RuntimeError, and paths are absolute."""

class Backend:
    """A plugin that has been loaded, checked and probed."""

    def __init__(self, path: bytes, options: bytes, /) -> None: ...
    def name(self) -> str: ...
    def device_count(self) -> int: ...
    def has_streams(self) -> bool: ...
    def has_peer_copy(self) -> bool: ...
    def is_forked(self) -> bool: ...
    def is_open(self, index: int, /) -> bool: ...
    def kernel_rows(self) -> list[tuple[str, str | None]]:
        """Each row's op, and why it is refused if it is."""

    def describe_device(self, index: int, /) -> tuple[str, bool]:
        """Opens the device, and gives its description and whether it is host-visible."""

    def set_memory_limit(self, index: int, limit_bytes: int, /) -> None: ...
    def routes(self) -> list[tuple[str, str, int]]:
        """Op, route and count."""

    def reset_routes(self) -> None: ...
    def set_fallback_policy(self, policy: str, /) -> str:
        """Returns the previous policy."""

    def check_streams(self, enable: bool, /) -> bool:
        """Returns whether the stream checker was on."""

    def pinned_stats(self) -> tuple[tuple[int, int, int, int], ...]:
        """Blocks in use, their bytes, all blocks, their bytes: current, peak, added and freed."""

    def empty_pinned_cache(self) -> None: ...
    def install(self, bridge_path: bytes, /) -> None:
        """Fills PyTorch's device slot, for good."""

def load_bridge(path: bytes, /) -> None:
    """Checks that the bridge loads into this process. Registers nothing."""

def arm_fault(nth: int, persistent: bool, /) -> None:
    """For tests: fails the nth plugin call or heap allocation of the runtime from now."""

def disarm_fault() -> bool:
    """Returns whether a fault was injected."""
