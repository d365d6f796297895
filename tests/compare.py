"""Comparing a device with the CPU."""

import torch
from torch.utils._pytree import tree_leaves


def ramp(*shape, dtype=torch.float32):
    """1, 2, 3, ...: no two alike and none zero, so that a wrong address shows."""
    return torch.arange(1, torch.Size(shape).numel() + 1).reshape(shape).to(dtype)


def noise(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def assert_same(got, want, **tolerance):
    torch.testing.assert_close(got.detach().cpu(), want.detach(), equal_nan=True, **tolerance)


def assert_like_cpu(dev, compute, **tolerance):
    """compute(device) returns tensors, which must be on the device and equal the CPU's."""
    results = tree_leaves(compute(dev))
    assert results
    for got, want in zip(results, tree_leaves(compute("cpu")), strict=True):
        assert got.device.type == torch.device(dev).type
        assert_same(got, want, **tolerance)


class Mover:
    """Copies CPU tensors to a device with their strides, offsets, signs and sharing intact."""

    def __init__(self, device):
        self.device = device
        self.storages = {}

    def __call__(self, tensor):
        storage = tensor.untyped_storage()
        if storage not in self.storages:
            self.storages[storage] = torch.UntypedStorage(storage.nbytes(), device=self.device)
            self.storages[storage].copy_(storage)
        moved = torch.empty(0, dtype=tensor.dtype, device=self.device)
        moved.set_(self.storages[storage], tensor.storage_offset(), tensor.shape, tensor.stride())
        moved = moved.conj() if tensor.is_conj() else moved
        return torch._neg_view(moved) if tensor.is_neg() else moved


def backlog(device):
    """Queues enough work for an asynchronous device to fall behind. Every element ends as 1/256."""
    product = torch.full((256, 256), 1 / 256, device=device)
    for _ in range(20):
        product = product @ product
    return product
