"""The handles that registering a rule or an add-on returns."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Self = TypeVar("Self", bound="Handle")


class _Lock:
    """Held to register or remove, and never to dispatch.

    A finalizer may remove a rule in the middle of that, so removals wait for its end.
    """

    def __init__(self) -> None:
        self.removals: list[Callable[[], None]] = []
        self._lock, self._depth = threading.RLock(), 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        try:
            while self._depth == 1 and self.removals:
                self.removals.pop()()
        finally:
            self._depth -= 1
            self._lock.release()


lock = _Lock()


class Handle:
    """Rules or kernels that hold until `remove`, or the end of a `with` block on the handle.

    Dropping the handle removes nothing. `ops` names the overloads that it covers.
    """

    def __init__(self, ops: Iterable[str], undo: Callable[[], None]) -> None:
        self.ops = tuple(ops)
        self._undo: Callable[[], None] | None = undo

    def remove(self) -> None:
        """Calls that are under way finish as they began. Removing again does nothing."""
        with lock:
            if self._undo:
                lock.removals.append(self._undo)
                self._undo = None

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<{'handle' if self._undo else 'removed handle'} for {', '.join(self.ops)}>"


class RuleHandle(Handle):
    """Stands in for the rule's function too, as it is what the decorator leaves in its place."""

    def __init__(
        self, function: Callable[..., Any], ops: Iterable[str], undo: Callable[[], None]
    ) -> None:
        super().__init__(ops, undo)
        self._function = function
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)
