"""Bools whose true is a byte other than 1, as in Pillow's one-bit images."""

import torch

from torch_graft._conformance.compare.placement import CopiedStorage, Placement
from torch_graft._conformance.context import Context

# No two are equal, two share no bit, their product wraps to 0, and two are negative if signed.
TRUE_BYTES = (2, 128, 255)

# The database's ops that take a mask beside tensors of another dtype.
MASKED_OPS = {
    *("__getitem__", "index_put", "masked_fill", "masked_scatter", "masked_select", "where"),
    *("_unsafe_masked_index", "_unsafe_masked_index_put_accumulate", "native_dropout_backward"),
}


def may_occur(name: str, dtype: torch.dtype) -> bool:
    return dtype == torch.bool or name in MASKED_OPS


class OddBoolPlacement(Placement):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._chance = torch.Generator().manual_seed(0)

    def move_storage(self, flat: torch.Tensor) -> CopiedStorage:
        if flat.dtype != torch.bool:
            return super().move_storage(flat)
        choices = torch.randint(len(TRUE_BYTES), flat.shape, generator=self._chance)
        odd = torch.tensor(TRUE_BYTES, dtype=torch.uint8)[choices] * flat
        # Copied as bytes, since the CPU's copy of bools may turn them into 1.
        return CopiedStorage(odd.view(torch.bool), odd.clone().view(torch.bool).to(self.device), [])


class OddBoolContext(Context):
    """Compares `device` on odd bools with the CPU on plain ones."""

    def __init__(self, context: Context, device: str) -> None:
        super().__init__(context.description, context.tolerance, context.is_quick, context.limit)
        self.device = device

    def placement(self) -> Placement:
        return OddBoolPlacement(self.device)
