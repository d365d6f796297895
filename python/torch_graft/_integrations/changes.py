"""What an integration has changed in its library, kept so that all of it can be undone."""

import functools
import inspect
import sys
from collections.abc import Callable, MutableMapping
from types import ModuleType
from typing import Any

Wrapper = Callable[..., Any]


class Changes:
    def __init__(self, device: str) -> None:
        self.device = device
        self._undoings: list[Callable[[], object]] = []

    @property
    def count(self) -> int:
        return len(self._undoings)

    def record(self, undoing: Callable[[], object]) -> None:
        """For a change that was made through the library's own extension point."""
        self._undoings.append(undoing)

    def undo(self) -> None:
        while self._undoings:
            self._undoings.pop()()

    def add(self, table: MutableMapping[Any, Any], key: Any, value: Any) -> None:
        """Adds an entry, unless the library or the user has made one."""
        if key not in table:
            table[key] = value
            self.record(lambda: table.pop(key, None))

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """Sets an attribute that the module or class must have.

        A module's function or class is replaced also where it has been imported by that name.
        """
        original = require(owner, name)
        if isinstance(owner, ModuleType) and callable(original):
            _rebind(name, original, value)
            self.record(lambda: _rebind(name, value, original))
            return
        is_own = name in vars(owner)
        setattr(owner, name, value)
        self.record(lambda: setattr(owner, name, original) if is_own else delattr(owner, name))

    def wrap(self, owner: Any, name: str, *parameters: str) -> Callable[[Wrapper], Wrapper]:
        """A decorator. Its function is called in place of `name`, with the original in front.

        The original is a function, a method of any kind or a property's getter, and must have
        these parameters.
        """
        member = require(owner, name, *parameters)
        original = _function_of(member)

        def install(wrapper: Wrapper) -> Wrapper:
            @functools.wraps(original)
            def wrapped(*args: Any, **keywords: Any) -> Any:
                return wrapper(original, *args, **keywords)

            if isinstance(member, property):
                self.replace(owner, name, member.getter(wrapped))
            elif isinstance(member, functools.cached_property):
                cached = functools.cached_property(wrapped)
                cached.__set_name__(owner, name)
                self.replace(owner, name, cached)
            elif isinstance(member, staticmethod | classmethod):
                self.replace(owner, name, type(member)(wrapped))
            else:
                self.replace(owner, name, wrapped)
            return wrapper

        return install


def require(owner: Any, name: str, *parameters: str) -> Any:
    """The attribute as it is stored. Raises if it is gone, or lacks one of these parameters."""
    title = f"{owner.__name__}.{name}"
    try:
        member = inspect.getattr_static(owner, name)
    except AttributeError:
        raise AttributeError(f"{title} is gone") from None
    for parameter in parameters:
        if parameter not in inspect.signature(_function_of(member)).parameters:
            raise TypeError(f"{title} has no parameter '{parameter}'")
    return member


def _rebind(name: str, old: object, new: object) -> None:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            members = object.__getattribute__(module, "__dict__")  # vars would load a lazy module.
            if members.get(name) is old:
                members[name] = new


def _function_of(member: Any) -> Wrapper:
    function: Any = member.fget if isinstance(member, property) else member
    function = function.func if isinstance(function, functools.cached_property) else function
    function = function.__func__ if isinstance(function, staticmethod | classmethod) else function
    if not callable(function):
        raise TypeError(f"{member!r} is not a function")
    return function  # type: ignore[no-any-return]
