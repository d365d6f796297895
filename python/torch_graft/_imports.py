"""Runs code at the end of another module's import."""

from collections.abc import Callable
from importlib.machinery import ModuleSpec


def after_import(spec: ModuleSpec, action: Callable[[], None]) -> None:
    """For a module that is being imported now. The action also runs if that import fails.

    Python has no hook for the end of an import, but it marks that moment on the module's spec.
    """
    original = type(spec)

    def watch(self: ModuleSpec, name: str, value: object) -> None:
        original.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            object.__setattr__(self, "__class__", original)
            action()

    spec.__class__ = type("WatchedSpec", (original,), {"__setattr__": watch})
