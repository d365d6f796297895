"""Redirects where tensors are placed, and which device they report."""

import codecs
from typing import Any

import torch

from torch_graft._redirect.mode import legacy_dtype
from torch_graft._redirect.patcher import Patcher
from torch_graft._redirect.target import Target


def install(patcher: Patcher, target: Target) -> None:
    def cuda(
        self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
    ) -> torch.Tensor:
        place = torch.device(target.placement("cuda" if device is None else device))
        if place.type != target.name:
            raise RuntimeError(f"Invalid device, must be cuda device, but got {device}")
        return self.to(place, non_blocking=non_blocking, **options)

    patcher.replace(torch.Tensor, "cuda", cuda)
    _translate_default_type(patcher, target)
    if target.name != "cpu":  # Or there would be no tensor left that says it is on the CPU.
        _claim_to_be_cuda(patcher, target)


def _translate_default_type(patcher: Patcher, target: Target) -> None:
    real = torch.set_default_tensor_type

    def set_default_tensor_type(kind: Any, /) -> None:
        if dtype := legacy_dtype(kind):
            torch.set_default_dtype(dtype)
            torch.set_default_device(target.name)
        else:
            real(kind)
            torch.set_default_device(None)

    patcher.replace(torch, "set_default_tensor_type", set_default_tensor_type)


def _claim_to_be_cuda(patcher: Patcher, target: Target) -> None:
    """Makes tensors report CUDA. Programs take any other device for the CPU, and do not sync."""

    class BothNames(str):
        __slots__ = ()
        __hash__ = str.__hash__

        def __eq__(self, other: object) -> bool:
            return isinstance(other, str) and str(other) in ("cuda", target.name)

        def __ne__(self, other: object) -> bool:
            return not self == other

        def __reduce__(self) -> tuple[Any, ...]:
            # Of the functions that torch.load allows by default, only this one gives a str.
            return codecs.encode, (codecs.encode("cuda", "rot13"), "rot13")

    cuda = BothNames("cuda")
    real_type = vars(torch.device)["type"].__get__

    def device_type(device: torch.device) -> Any:
        name = real_type(device)
        return cuda if name == target.name and target.is_outsider_asking() else name

    def is_cuda(tensor: torch.Tensor) -> bool:
        name = real_type(tensor.device)
        return bool(name == "cuda" or (name == target.name and target.is_outsider_asking()))

    patcher.replace_in_builtin(torch.device, "type", property(device_type))
    patcher.replace(torch.Tensor, "is_cuda", property(is_cuda))
