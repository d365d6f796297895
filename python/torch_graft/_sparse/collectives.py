"""The all-reduce of a COO tensor, which DistributedDataParallel does for sparse gradients."""

from typing import Any

import torch
from torch import Tensor

from torch_graft import _ops, _torch
from torch_graft._sparse.entries import Entries, assign, coalesced, entries_of, unflatten
from torch_graft._sparse.table import computes


@computes("c10d::allreduce_")
def _all_reduce(tensors: list[Tensor], boxed_group: Any, *options: Any) -> Any:
    """Gives the tensor an entry wherever any rank has one. The backend then reduces the values as
    it would a dense tensor, so that all ranks get the same bits."""
    if len(tensors) != 1:
        raise RuntimeError(f"expected one tensor or list, but got {len(tensors)}")
    with torch.no_grad():
        group = torch.distributed.ProcessGroup.unbox(boxed_group)
        assign(tensors[0], _on_shared_indices(coalesced(entries_of(tensors[0])), group).as_coo())
    reduce = _torch.caller_by_key(_ops.find("c10d::allreduce_"))
    return reduce(_torch.DispatchKey.PrivateUse1, tensors, boxed_group, *options)


def _gathered(vector: Tensor, lengths: list[int], group: Any) -> Tensor:
    whole = vector.new_empty(sum(lengths))
    group.allgather([list(whole.split(lengths))], [vector]).wait()
    return whole


def _on_shared_indices(own: Entries, group: Any) -> Entries:
    positions, ranks = own.positions(), group.size()
    header = positions.new_tensor([len(positions), len(own.indices), *own.shape])
    headers = _gathered(header, [len(header)] * ranks, group).view(ranks, -1).tolist()
    for rank, (_, sparse_dim, *shape) in enumerate(headers):
        if (sparse_dim, shape) != (len(own.indices), [*own.shape]):
            raise torch.distributed.DistBackendError(
                f"all_reduce got a sparse tensor of sizes {[*own.shape]} with {len(own.indices)} "
                f"sparse dimensions, but on rank {rank} one of sizes {shape} with {sparse_dim}"
            )
    shared = torch.unique(_gathered(positions, [count for count, *_ in headers], group))
    values = own.values.new_zeros(len(shared), *own.values.shape[1:])
    values.index_copy_(0, torch.searchsorted(shared, positions), own.values)
    return Entries(unflatten(shared, own.sparse_shape), values, own.shape, True)
