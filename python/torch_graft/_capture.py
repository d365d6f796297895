"""Turns the calls that torch.accelerator.Graph captures into a graph, as a trace would be.

bridge/graph/capture.cpp reports each call. The ops do run while they are captured, since only that
tells their results' sizes in all cases. What they wrote to memory that was there before is put back
at the end.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.multiprocessing.reductions import StorageWeakRef

from torch_graft import _device, _runtime, _torch


class _View(NamedTuple):
    buffer: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class _Result(NamedTuple):
    """It is the graph's own to place, unless the program still has it when the capture ends."""

    storage: weakref.ref[UntypedStorage]
    whole: _View
    dtype: torch.dtype
    size_bytes: int


class _Recording:
    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        self._buffers: list[tuple[Any, ...]] = []
        self._nodes: list[tuple[Any, ...]] = []
        self._results: dict[StorageWeakRef, _Result] = {}

        # By storage, and then by the dtype and the size with which it was read.
        self._input_buffers: dict[StorageWeakRef, dict[tuple[torch.dtype, int], int]] = {}
        self._inputs: dict[int, Tensor] = {}  # By buffer.

        self._originals: dict[StorageWeakRef, tuple[Tensor, Tensor]] = {}  # Memory, and its bytes.
        self._first_states = {generator: generator.get_state() for generator in generators}

    def before(self, written: Sequence[Tensor], generator: torch.Generator | None) -> None:
        if generator is not None and generator not in self._first_states:
            self._first_states[generator] = generator.get_state()
        for tensor in written:
            key = _key_of(tensor)
            if key not in self._results and key not in self._originals:
                memory = _all_of(tensor.untyped_storage(), torch.uint8)
                self._originals[key] = memory, memory.clone()

    def after(self, call: Any, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        # Ahead of all reads, or an earlier argument would be written in an abandoned buffer.
        for tensor in arguments:
            if not self._result_under(tensor):
                self._settle(_key_of(tensor))
        reads = tuple(map(self._read, arguments))
        makes = tuple(map(self._add_buffer, results))
        self._nodes.append((call, reads, makes))
        for tensor, whole in zip(results, makes, strict=True):
            self._adopt(tensor, whole)

    def finish(self) -> tuple[Any, tuple[Tensor, ...]]:
        """The compiled graph, and the tensors that each replay takes."""
        self._undo()
        for key in [*self._results]:
            self._settle(key)
        description = tuple(self._buffers), tuple(self._nodes), tuple(self._inputs), ()
        return torch.classes.graft_graphs.Graph(*description), tuple(self._inputs.values())

    def _undo(self) -> None:
        for memory, saved in self._originals.values():
            memory.copy_(saved)
        # The copies may be in another stream's memory, which is free for reuse once they are gone.
        for device in {memory.device for memory, _ in self._originals.values()}:
            if device.type != "cpu":
                torch.accelerator.current_stream(device).synchronize()
        # The first comes last, since generators may share their state.
        for generator, state in reversed(self._first_states.items()):
            generator.set_state(state)

    def _add_buffer(self, like: Tensor) -> _View:
        geometry = tuple(like.shape), like.stride()
        self._buffers.append((like.device, like.dtype, *geometry))
        return _View(len(self._buffers) - 1, *geometry, 0)

    def _result_under(self, tensor: Tensor) -> _Result | None:
        """The result that the tensor is a view of, if any."""
        result = self._results.get(_key_of(tensor))
        form = tensor.dtype, tensor.untyped_storage().nbytes()
        is_view = result and (result.dtype, result.size_bytes) == form and _is_plain(tensor)
        return result if is_view else None

    def _read(self, tensor: Tensor) -> _View | Tensor:
        """A tensor is a constant of the graph."""
        key = _key_of(tensor)
        is_number = tensor.is_cpu and not tensor.dim() and not tensor.is_pinned()
        if is_number and key not in self._originals:
            return tensor.clone()
        if not (result := self._result_under(tensor)):
            self._settle(key)
        if not _is_plain(tensor):
            return tensor
        buffer = result.whole.buffer if result else self._input_for(tensor)
        return _View(buffer, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def _input_for(self, tensor: Tensor) -> int:
        storage = tensor.untyped_storage()
        known = self._input_buffers.setdefault(_key_of(tensor), {})
        form = tensor.dtype, storage.nbytes()
        if form not in known:
            whole = _all_of(storage, tensor.dtype)
            known[form] = self._add_buffer(whole).buffer
            self._inputs[known[form]] = whole
        return known[form]

    def _adopt(self, tensor: Tensor, whole: _View) -> None:
        key = _key_of(tensor)
        is_shared = key in self._results or key in self._input_buffers
        if not is_shared and _is_plain(tensor) and _fills_storage(tensor):
            storage = weakref.ref(tensor.untyped_storage())
            self._results[key] = _Result(storage, whole, tensor.dtype, tensor.nbytes)
        else:
            self._copy_out(tensor, whole)

    def _settle(self, key: StorageWeakRef) -> None:
        """From here on, the result is where the capture left it."""
        if not (result := self._results.pop(key, None)):
            return
        storage = result.storage()
        if storage is not None and storage.nbytes() >= result.size_bytes:
            whole = result.whole
            self._copy_out(_tensor_on(storage, result.dtype, whole.sizes, whole.strides), whole)

    def _copy_out(self, tensor: Tensor, whole: _View) -> None:
        self._nodes.append(("aten::copy_", (self._read(tensor), whole, False), (None,)))


def _key_of(tensor: Tensor) -> StorageWeakRef:
    if tensor.layout != torch.strided:
        raise RuntimeError("a capture cannot record an op that makes a sparse tensor of dense ones")
    return StorageWeakRef(tensor.untyped_storage())


def _is_plain(tensor: Tensor) -> bool:
    return not tensor.is_conj() and not tensor.is_neg()


def _fills_storage(tensor: Tensor) -> bool:
    """With no gaps and no repeats, in any order of dimensions."""
    covered = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != covered and tensor.numel():
            return False
        covered *= size
    return tensor.nbytes == tensor.untyped_storage().nbytes()


def _tensor_on(
    storage: UntypedStorage, dtype: torch.dtype, sizes: Sequence[int], strides: Sequence[int]
) -> Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, 0, sizes, strides)


def _all_of(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return _tensor_on(storage, dtype, [storage.nbytes() // dtype.itemsize], [1])


_recording: _Recording | None = None


def _handle(event: str, args: tuple[Any, ...]) -> Any:
    global _recording
    recording = _recording  # None if another thread has ended the capture during this one's call.
    if event in ("finish", "abandon"):
        _recording = None
    with _torch.DisableTorchFunction():
        if event == "begin":
            _recording = _Recording(_device.default_generators)
        elif recording and event != "abandon":
            return getattr(recording, event)(*args)
    return None


@functools.cache
def serve_bridge() -> Any:
    """The cache keeps the kernel."""
    library = _torch.dispatch_library("IMPL", "graft", "", __file__, 0)
    library.impl("graft::_record", _torch.DispatchKey.CPU, _runtime.untraced(_handle), False)
    return library
