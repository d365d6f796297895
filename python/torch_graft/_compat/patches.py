"""The only changes that Graft makes to PyTorch's Python code, for what has no hook."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar

import torch

from torch_graft import _requests, _torch
from torch_graft._compat import fft, layers, sharing, tracing, triton

SYMBOL_OF_LIBTORCH = "aoti_torch_device_type_cpu"


def apply(name: str, plugin_path: str) -> None:
    from torch_graft._compat import data_parallel, interop
    from torch_graft._device import streams

    interop.install()
    fft.install()
    setattr(torch.nn.Module, name, _MethodUnlessChild(name, getattr(torch.nn.Module, name)))
    sharing.register(name, plugin_path)
    _patch_default_compiler(name)
    _keep_dynamo_unimported()
    _print_without_float64(name)
    when_imported(_torch.INTERFACES, functools.partial(_register_with_dynamo, name))
    tracing.follow_eager_layouts(name)
    layers.accumulate_as_the_cpu_does(name)
    layers.zero_padding_as_the_cpu_does(name)
    when_imported(_torch.JAGGED_OPS, functools.partial(_patch_jagged_attention, name))
    _patch_kernel_registration(name)
    _patch_library_loading()
    triton.bind_to_its_own_llvm()
    data_parallel.install()
    streams.add_members(interop.STREAM_MEMBERS)
    mend_template_filter()
    if torch.distributed.is_available() and torch.__version__ < "2.14":
        _patch_group_maker(name)


def _patch_jagged_attention(name: str, jagged_ops: Any) -> None:
    from torch_graft._compat import jagged

    jagged.attend_when_padded(name, jagged_ops)


def _patch_group_maker(name: str) -> None:
    """Older PyTorch records a default backend as Gloo, and DDP then cannot find it."""
    c10d = torch.distributed.distributed_c10d
    original = getattr(c10d, _torch.MAKE_GROUP)

    @functools.wraps(original)
    def make_group(*args: Any, **keywords: Any) -> Any:
        group, store = original(*args, **keywords)
        is_member = isinstance(group, c10d.ProcessGroup)
        if is_member and torch.device(name) in _torch.devices_of_group(group):
            _torch.default_backend_setter(group)(c10d.ProcessGroup.BackendType.CUSTOM)
        return group, store

    setattr(c10d, _torch.MAKE_GROUP, make_group)


def _patch_kernel_registration(name: str) -> None:
    """Reports each new kernel to the bridge, for a capture or a shared tensor to see its calls."""
    register, load = torch.library.Library.impl, type(torch.ops).load_library

    @functools.wraps(register)
    def impl(
        self: Any, op_name: Any, fn: Any, dispatch_key: str = "", *args: Any, **keywords: Any
    ) -> None:
        register(self, op_name, fn, dispatch_key, *args, **keywords)
        if (dispatch_key or self.dispatch_key).lower() in ("privateuse1", name.lower()):
            op = op_name if isinstance(op_name, str) else op_name.name()
            _requests.send("expose_new_kernels", op if "::" in op else f"{self.ns}::{op}")

    @functools.wraps(load)
    def load_library(self: Any, path: Any) -> None:
        load(self, path)
        _requests.send("expose_new_kernels", "")

    torch.library.Library.impl = impl  # type: ignore[method-assign]
    type(torch.ops).load_library = load_library  # type: ignore[method-assign]


def _patch_library_loading() -> None:
    """A library that is linked with PyTorch may register kernels as it loads."""
    open_library, run_module = ctypes.CDLL.__init__, ExtensionFileLoader.exec_module

    @functools.wraps(open_library)
    def init(self: ctypes.CDLL, *args: Any, **keywords: Any) -> None:
        open_library(self, *args, **keywords)
        if hasattr(self, SYMBOL_OF_LIBTORCH):  # The search goes on into its dependencies.
            _requests.send("expose_new_kernels", "")

    @functools.wraps(run_module)
    def exec_module(self: ExtensionFileLoader, module: ModuleType) -> None:
        run_module(self, module)
        with contextlib.suppress(OSError):  # It is loaded already. This only triggers `init`.
            ctypes.CDLL(self.path, os.RTLD_NOLOAD)

    ctypes.CDLL.__init__ = init  # type: ignore[method-assign]
    ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign]


def _patch_default_compiler(name: str) -> None:
    """`set_default_backend` would import Dynamo now, and take the graphs of all devices."""
    original = _torch.InductorWrapper.__call__

    @functools.wraps(original)
    def compile_graph(self: Any, module: Any, inputs: Any, **settings: Any) -> Any:
        from torch_graft._compile import backend

        if self.compiler_name == "inductor" and backend.uses_device(module, name):
            return backend.compile_graph(module, inputs)
        return original(self, module, inputs, **settings)

    _torch.InductorWrapper.__call__ = compile_graph


def _keep_dynamo_unimported() -> None:
    """Many shape functions, such as that of `where`, import Dynamo only to turn it off, which
    takes seconds. Their wrapper first asks `getattr` for a version in which it is off. Until
    Dynamo has been imported, the function itself is one."""

    def find_attribute(owner: Any, name: str, *default: Any) -> Any:
        if name == _torch.WITHOUT_DYNAMO and _torch.DYNAMO_PACKAGE not in sys.modules:
            return owner
        return getattr(owner, name, *default)

    _torch.dynamo_wrappers.getattr = find_attribute


def _print_without_float64(name: str) -> None:
    """`print` chooses its format in float64, which on some devices would count as a fallback."""
    widen = _torch.widen_for_printing

    @functools.wraps(widen)
    def widen_anywhere(tensor: torch.Tensor) -> Any:
        return widen(tensor.cpu() if tensor.device.type == name else tensor)

    setattr(_torch.printing, widen.__name__, widen_anywhere)


def _register_with_dynamo(name: str, interfaces: Any) -> None:
    from torch_graft._compile.interface import extend_rng_ops, interface_for

    # Its function for this imports much of Dynamo, which is what is being imported.
    interfaces.device_interfaces[name] = interface_for(interfaces.DeviceInterface)
    extend_rng_ops(name)


class _MethodUnlessChild:
    """Module.<name>, which must not hide a layer of that name: many models have a `self.sim`."""

    def __init__(self, name: str, method: Any) -> None:
        self.name, self.method = name, method

    def __get__(self, module: torch.nn.Module | None, owner: type | None = None) -> Any:
        if module is not None and self.name in vars(module).get(_torch.CHILDREN, ()):
            return vars(module)[_torch.CHILDREN][self.name]
        return self.method.__get__(module, owner)


@functools.cache
def mend_template_filter() -> None:
    """Older PyTorch renames the device's test base at its first use, and then cannot find it."""
    if torch.__version__ < "2.16":
        when_imported(_torch.TEMPLATES, _patch_template_filter)


def _patch_template_filter(templates: Any) -> None:
    original = templates.filter_desired_device_types

    def filter_bases(bases: Sequence[Any], except_for: Any = None, only_for: Any = None) -> Any:
        def is_wanted(base: Any) -> bool:
            if base.device_type == _torch.slot_name():
                base = SimpleNamespace(device_type="privateuse1")
            return bool(original([base], except_for, only_for))

        return list(filter(is_wanted, bases))

    templates.filter_desired_device_types = filter_bases


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    """Patch a module now or right after its import, for those too slow or intrusive to import."""
    if name in sys.modules:
        patch(sys.modules[name])
        return
    if _ImportWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatcher)
    _ImportWatcher.waiting.setdefault(name, []).append(patch)


class _ImportWatcher:
    waiting: ClassVar[dict[str, list[Callable[[Any], None]]]] = {}
    searches: ClassVar[set[tuple[str, int]]] = set()

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in cls.waiting or (search := (name, threading.get_ident())) in cls.searches:
            return None
        # An editable install may have a finder of its own. Other watchers ask this one in turn.
        cls.searches.add(search)
        try:
            finders = [each.find_spec for each in sys.meta_path if hasattr(each, "find_spec")]
            spec = next(filter(None, (find(name, path, target) for find in finders)), None)
        finally:
            cls.searches.remove(search)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                for patch in cls.waiting.pop(name, ()):
                    patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
