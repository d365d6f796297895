"""Gives each side of a comparison its own copy of the arguments."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from torch_graft import _torch
from torch_graft._conformance.compare import trees

WIDEST = {
    **dict.fromkeys([torch.float16, torch.bfloat16, torch.float32], torch.float64),
    **dict.fromkeys([torch.complex32, torch.complex64], torch.complex128),
}


class CopiedStorage(NamedTuple):
    """A storage and its copy, as flat tensors, and the copies of the tensors that lie in it."""

    original: torch.Tensor
    copy: torch.Tensor
    views: list[torch.Tensor]


class Placement:
    """Copies what is on `source` to `device`, with strides, offsets, signs and sharing intact.

    It moves only whole storages, so that no kernel of the device prepares its own test.
    """

    def __init__(self, device: torch.device | str, source: str = "cpu") -> None:
        self.device = torch.device(device)
        self.source = source
        self.storages: dict[torch.UntypedStorage, CopiedStorage] = {}
        self.irregular: list[torch.Tensor] = []  # Those that are not dense.

    def __call__(self, tree: Any) -> Any:
        return trees.map_leaves(self._rename, trees.map_tensors(self._tensor, tree))

    def module(self, module: torch.nn.Module) -> torch.nn.Module:
        return copy.deepcopy(module).to(self.device)

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The code under test, as this side runs it."""
        return function

    def _rename(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return self.device if leaf.type == self.source else leaf
        return self.device if isinstance(leaf, str) and leaf == self.source else leaf

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device.type != self.source:
            return tensor
        return self._copy(tensor).requires_grad_(tensor.requires_grad)

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if not trees.is_dense(tensor):
            self.irregular.append(tensor)
            return tensor.detach().to(self.device, copy=True)
        storage = tensor.untyped_storage()
        if storage not in self.storages:
            unit = torch.uint8 if storage.nbytes() % tensor.itemsize else tensor.dtype
            flat = torch.empty(0, dtype=unit, device=tensor.device).set_(storage)
            self.storages[storage] = self.move_storage(flat)
        copied = self.storages[storage]
        moved = torch.empty(0, dtype=tensor.dtype, device=self.device)
        moved.set_(
            copied.copy.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        copied.views.append(moved)
        moved = moved.conj() if tensor.is_conj() else moved
        return _torch.neg_view(moved) if tensor.is_neg() else moved

    def move_storage(self, flat: torch.Tensor) -> CopiedStorage:
        return CopiedStorage(flat, flat.to(self.device, copy=True), [])


class NudgedPlacement(Placement):
    """On the CPU, with floats perturbed by about one ulp. A seed of 0 leaves them unchanged."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__("cpu")
        self.chance = torch.Generator().manual_seed(seed) if seed else None

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        copied = super()._copy(tensor)
        if not (self.chance and tensor.is_floating_point() and tensor.dtype in WIDEST):
            return copied
        steps = torch.randint(-1, 2, tensor.shape, generator=self.chance).double()
        return (copied * (1 + steps * torch.finfo(tensor.dtype).eps)).to(tensor.dtype)


class ExactPlacement(NudgedPlacement):
    """The same in double precision: the reference for results that differ by rounding."""

    def module(self, module: torch.nn.Module) -> torch.nn.Module:
        widened: torch.nn.Module = _torch.tensor_mapper(copy.deepcopy(module))(self._widen)
        return widened

    def _rename(self, leaf: Any) -> Any:
        return WIDEST.get(leaf, leaf) if isinstance(leaf, torch.dtype) else super()._rename(leaf)

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        copied = super()._copy(tensor)
        if not trees.is_dense(copied) or copied.dtype not in WIDEST:
            return self._widen(copied)
        # Ops such as as_strided read the storage around it.
        whole = copied.as_strided([copied.untyped_storage().nbytes() // copied.itemsize], [1], 0)
        layout = copied.shape, copied.stride(), copied.storage_offset()
        return self._widen(whole).as_strided(*layout).detach()

    @staticmethod
    def _widen(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(WIDEST.get(tensor.dtype, tensor.dtype))
