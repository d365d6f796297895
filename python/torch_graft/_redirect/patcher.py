"""Changes to PyTorch that are undone when the redirect ends."""

import contextlib
import ctypes
import gc
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any
from unittest import mock

from torch_graft._compat import patches
from torch_graft._redirect.target import Target


class Patcher(contextlib.ExitStack):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target
        self.is_active = True
        self.callback(setattr, self, "is_active", False)

    def replace(self, owner: object, name: str, value: object) -> None:
        self.enter_context(mock.patch.object(owner, name, value))

    def replace_in_builtin(self, owner: type, name: str, value: object) -> None:
        """For a type that is defined in C, and so refuses setattr."""
        (members,) = gc.get_referents(vars(owner))

        def assign(member: object) -> None:
            members[name] = member
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

        self.callback(assign, members[name])
        assign(value)

    def disguise(self, module: ModuleType, members: Mapping[str, object]) -> None:
        """Give these members to code outside PyTorch that looks them up."""
        own = vars(module)
        views = {k: self._view(k, own[k], v) for k, v in members.items() if k in own}
        self.callback(setattr, module, "__class__", type(module))
        module.__class__ = type("module", (type(module),), views)

    def _view(self, name: str, real: object, disguised: object) -> property:
        target = self._target

        def get(module: ModuleType) -> Any:
            if name not in vars(module):
                raise AttributeError(name)
            value = vars(module)[name]
            # A test's own mock outranks us.
            return disguised if value is real and target.is_outsider_looking_up(name) else value

        def put(module: ModuleType, value: object) -> None:
            # A mock ends by putting back what it saw.
            vars(module)[name] = real if value is disguised else value

        return property(get, put, lambda module: vars(module).__delitem__(name))

    def when_imported(self, name: str, patch: Callable[[Any], None]) -> None:
        patches.when_imported(name, lambda module: patch(module) if self.is_active else None)
