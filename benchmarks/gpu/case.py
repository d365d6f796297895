"""What a benchmark of this folder is made of."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # A worker has to choose its device before it imports PyTorch.
    import torch


class Work(NamedTuple):
    """One call, on a device. Its result is compared with the peer's."""

    call: "Callable[[], torch.Tensor]"
    least_bytes: int = 0  # That a memory-bound call has to read and write.
    flops: int = 0


class Case(NamedTuple):
    name: str
    make: Callable[[str], Work]  # From a device's name.
    tolerance: float  # Of the distance between the two sides' results, relative to their norm.
    process: str = ""  # Cases of different processes are prepared at the same time.
