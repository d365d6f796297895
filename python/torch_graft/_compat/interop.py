"""Hands tensors and streams to other libraries, by DLPack and by CUDA's protocols.

PyTorch knows only one DLPack type for the device, kDLExtDev. Where the plugin names another, the
capsule is made by PyTorch and then given that name. PyTorch itself still gets kDLExtDev, so that
`torch.from_dlpack` does not turn the device's tensor into one of CUDA.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils import dlpack
from torch.utils.dlpack import DLDeviceType

from torch_graft import _requests, _torch
from torch_graft._device._state import NAME, backend

# The `stream` of DLPack, if it is no handle.
_NO_ORDERING, _ANY_STREAM = -1, 0

# Where the DLDevice lies in a DLManagedTensor, and in a DLManagedTensorVersioned of version 1.
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_DEVICE_OFFSETS = {b"dltensor": _POINTER_BYTES, b"dltensor_versioned": 16 + 3 * _POINTER_BYTES}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def install() -> None:
    tensor: Any = torch.Tensor
    tensor.__dlpack__ = _overridable(tensor.__dlpack__, _export)
    tensor.__dlpack_device__ = _overridable(tensor.__dlpack_device__, _exported_device)
    tensor.__cuda_array_interface__ = _array_interface_over(tensor.__cuda_array_interface__.fget)
    torch.from_dlpack = dlpack.from_dlpack = _keeping_the_device(dlpack.from_dlpack)
    # Newer PyTorch has a subclass that refuses all but these two, which it knows by identity.
    if wrapper := getattr(dlpack, "ReadOnlyTensorWrapper", None):
        allowed: frozenset[Any] = getattr(wrapper, _torch.DLPACK_METHODS, frozenset())
        methods = {tensor.__dlpack__, tensor.__dlpack_device__}
        setattr(wrapper, _torch.DLPACK_METHODS, allowed | methods)


def _overridable(original: Callable[..., Any], body: Callable[..., Any]) -> Callable[..., Any]:
    """Dispatches to modes and subclasses first, or `original` would call us again for them."""

    @functools.wraps(original)
    def method(self: torch.Tensor, **options: Any) -> Any:
        if has_torch_function_unary(self):
            return handle_torch_function(method, (self,), self, **options)
        return body(original, self, **options)

    return method


def _pytorchs_device(index: int) -> tuple[int, int]:
    return DLDeviceType.kDLExtDev, index


def _dlpack_device(index: int) -> tuple[int, int]:
    kind, number = backend.dlpack_device(index)
    if not kind:
        return _pytorchs_device(index)
    return next((known for known in DLDeviceType if known == kind), kind), number


def _is_cudas(device: torch.device) -> bool:
    return device.type == NAME and _dlpack_device(device.index)[0] == DLDeviceType.kDLCUDA


# ---------------------------------------------------------------------------------- DLPack


def _exported_device(original: Callable[..., Any], tensor: torch.Tensor) -> Any:
    """Replaces __dlpack_device__, which lacks our device and reports pinned memory as CUDA's."""
    if tensor.device.type == NAME:
        return _dlpack_device(tensor.device.index)
    kind, index = original(tensor)
    return DLDeviceType.kDLCPU if tensor.is_cpu else kind, index


def _export(original: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> Any:
    if tensor.device.type != NAME:
        return original(tensor, **options)
    offered = _dlpack_device(tensor.device.index)
    wanted = tuple(options.get("dl_device") or offered)
    if wanted != offered or offered == _pytorchs_device(tensor.device.index):
        return original(tensor, **options)
    if tensor.is_neg():
        raise BufferError("Can't export tensors with the negative bit set, use resolve_neg()")

    source = tensor.clone() if options.get("copy") else tensor
    capsule = original(source, **{**options, "dl_device": None, "copy": None})
    # With no stream, a consumer uses the legacy default stream, which is none of the device's.
    stream = options.get("stream")
    if stream is not None and stream < _NO_ORDERING:
        raise ValueError(f"stream must be None, -1 or a stream's handle, but got {stream}")
    _requests.send("lend_tensor", source, _ANY_STREAM if stream is None else stream)

    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name]
    (ctypes.c_int32 * 2).from_address(address)[:] = list(offered)
    return capsule


class _AsPyTorchs:
    """Wraps a device tensor so that it exports kDLExtDev, which PyTorch maps back to the device."""

    def __init__(self, tensor: torch.Tensor, index: int) -> None:
        self._tensor, self._device = tensor, _pytorchs_device(index)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, **options: Any) -> Any:
        options.setdefault("dl_device", self._device)
        return self._tensor.__dlpack__(**options)


def _keeping_the_device(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def from_dlpack(ext_tensor: Any, **options: Any) -> Any:
        if isinstance(ext_tensor, torch.Tensor):
            with _torch.DisableTorchFunction():
                device = ext_tensor.device
            target = options.get("device")
            wants_cuda = target is not None and torch.device(target).type == "cuda"
            if device.type == NAME and not (wants_cuda and _is_cudas(device)):
                ext_tensor = _AsPyTorchs(ext_tensor, device.index)
        return original(ext_tensor, **options)

    return from_dlpack


# ---------------------------------------------------------------------------------- CUDA's


def _array_interface_over(original: Callable[[torch.Tensor], Any]) -> property:
    @functools.wraps(original)
    def describe(self: torch.Tensor) -> Any:
        if has_torch_function_unary(self):
            return handle_torch_function(attribute.__get__, (self,), self)
        if self.layout != torch.strided or not _is_cudas(self.device):
            return original(self)
        return _array_interface(self)

    attribute = property(describe)
    return attribute


def _array_interface(tensor: torch.Tensor) -> dict[str, Any]:
    """__cuda_array_interface__, version 3. It synchronizes, as old consumers ignore `stream`."""
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        raise RuntimeError(
            "Can't get __cuda_array_interface__ of a tensor that requires grad, or has the "
            "conjugate or negative bit set; use detach(), resolve_conj() or resolve_neg()"
        )
    try:
        typestr = _torch.typestr_of(tensor.dtype)
    except KeyError:
        raise TypeError(f"__cuda_array_interface__ has no name for {tensor.dtype}") from None
    _requests.send("lend_tensor", tensor, _ANY_STREAM)
    strides_bytes = tuple(stride * tensor.itemsize for stride in tensor.stride())
    return {
        "version": 3,
        "shape": tuple(tensor.shape),
        "typestr": typestr,
        "strides": None if tensor.is_contiguous() else strides_bytes,
        "data": (tensor.data_ptr() if tensor.numel() else 0, False),
        "stream": _lend(torch.accelerator.current_stream(tensor.device)) or None,
    }


# ---------------------------------------------------------------------------------- Streams


def _lend(stream: torch.Stream) -> int:
    """The stream's native handle, or 0 if it has none."""
    return int(_requests.send("lend_stream", stream.device_index, stream.stream_id))


def _native_handle(stream: torch.Stream) -> int:
    """Stream.native_handle, for versions of PyTorch that lack it."""
    if stream.device.type != NAME:
        raise AttributeError(f"a torch.Stream of {stream.device} has no native_handle")
    if handle := _lend(stream):
        return handle
    raise RuntimeError(f"the streams of {NAME} have no native handle")


def _cuda_stream(stream: torch.Stream) -> int:
    if _is_cudas(stream.device) and (handle := _lend(stream)):
        return handle
    raise AttributeError(f"a torch.Stream of {stream.device} has no cuda_stream")


def _cuda_stream_protocol(stream: torch.Stream) -> Callable[[], tuple[int, int]]:
    """A property, so that the streams of other devices lack the method."""
    version, handle = 0, _cuda_stream(stream)
    return lambda: (version, handle)


STREAM_MEMBERS = {
    "native_handle": property(_native_handle),
    "cuda_stream": property(_cuda_stream),
    "__cuda_stream__": property(_cuda_stream_protocol),
}
