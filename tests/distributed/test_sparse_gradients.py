"""The all-reduce of sparse tensors, by itself and under DistributedDataParallel."""

import pytest
import torch
import torch.distributed as dist
from compare import assert_same, noise
from ranks import in_ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel

ROWS = [[4, 0, 4], [], [0, 7]]  # By rank.


def share_of(rank, size=8):
    indices = torch.tensor([ROWS[rank]], dtype=torch.int64)
    values = noise(len(ROWS[rank]), 2, seed=rank)
    return torch.sparse_coo_tensor(indices, values, (size, 2), check_invariants=True)


@in_ranks(3)
def test_all_reduce(rank):
    shares = torch.stack([share_of(each).to_dense() for each in range(3)])
    for op, want in ((dist.ReduceOp.SUM, shares.sum(0)), (dist.ReduceOp.MAX, shares.amax(0))):
        tensor = share_of(rank).to("sim")
        (result,) = dist.all_reduce(tensor, op, async_op=True).get_future().wait()
        assert result is tensor and tensor.indices().tolist() == [[0, 4, 7]]
        assert_same(tensor.to_dense(), want)
    dist.all_reduce(empty := share_of(1).to("sim"))
    assert empty.values().shape == (0, 2)
    with pytest.raises(dist.DistBackendError, match=r"on rank \d one of sizes"):
        dist.all_reduce(share_of(rank, size=8 + rank).to("sim"))


@in_ranks()
def test_sparse_embeddings_train_as_in_one_process(rank):
    tokens = torch.tensor([[1, 4, 1], [2, 0, 4]])

    def trained(device, table, optimizer):
        torch.manual_seed(0)
        model = nn.Sequential(table(6, 3, sparse=True), nn.Linear(3, 2)).to(device)
        whole = model if device == "cpu" else DistributedDataParallel(model)
        steps = optimizer(model[0].parameters(), lr=0.1)
        for step in range(3):
            whole.zero_grad()
            batch = (tokens if device == "cpu" else tokens[rank : rank + 1]) + step % 2
            whole(batch.to(device)).square().mean().backward()
            steps.step()
        return model[0].weight

    for choice in ((nn.Embedding, torch.optim.SGD), (nn.EmbeddingBag, torch.optim.SparseAdam)):
        assert_same(trained("sim", *choice), trained("cpu", *choice))
