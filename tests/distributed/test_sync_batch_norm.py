"""SyncBatchNorm on the ranks' parts equals BatchNorm on the joined batch."""

import copy

import torch
from compare import assert_same, noise
from ranks import in_ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def compare(rank, counts, sizes, dtype=torch.float32, layer_dtype=torch.float32, **options):
    device = torch.accelerator.current_accelerator()
    layout = options.pop("layout", torch.contiguous_format)
    tolerance = CLOSE if dtype.itemsize > 2 else {"rtol": 2e-2, "atol": 2e-2}
    whole = {1: nn.BatchNorm1d, 2: nn.BatchNorm1d, 3: nn.BatchNorm2d}[len(sizes)](3, **options)
    for seed, parameter in enumerate(whole.parameters()):
        parameter.data = noise(3, seed=seed).to(layer_dtype).float()
    layer = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to(device, layer_dtype)

    for step in range(2):
        x = (noise(sum(counts), *sizes, seed=step) * 2 + 5).to(dtype).float()
        x[: counts[0]] -= 4  # The ranks' means differ.
        grad = noise(*x.shape, seed=9).to(dtype).float()
        part = x.split(counts)[rank].to(device, dtype, memory_format=layout).requires_grad_()
        got, want = layer(part), whole(x.requires_grad_())
        got.backward(grad.split(counts)[rank].to(device, dtype))
        want.backward(grad)
        assert got.dtype == dtype and got.is_contiguous(memory_format=layout)
        assert_same(got.float(), want.split(counts)[rank], **tolerance)
        if counts[rank]:
            assert_same(part.grad.float(), x.grad.split(counts)[rank], **tolerance)

    for got, want in zip(layer.buffers(), whole.buffers(), strict=True):
        assert_same(got.to(want.dtype), want, **tolerance)
    for got, want in zip(layer.parameters(), whole.parameters(), strict=True):
        total = torch.zeros(3, device=device) if got.grad is None else got.grad.float()
        torch.distributed.all_reduce(total)
        assert_same(total, want.grad, **tolerance)


@in_ranks()
def test_batches_layouts_and_dtypes(rank):
    compare(rank, [4, 4], [3])
    compare(rank, [1, 6], [3], momentum=None)
    compare(rank, [5, 2], [3, 4], affine=False)
    compare(rank, [0, 3], [3, 4], track_running_stats=False)
    compare(rank, [3, 0], [3, 2, 5], layout=torch.channels_last)
    compare(rank, [2, 3], [3, 2, 5], torch.bfloat16, layout=torch.channels_last)
    compare(rank, [0, 3], [3, 4], torch.float16)
    compare(rank, [2, 3], [3, 4], torch.bfloat16, torch.bfloat16)
    compare(rank, [1, 1], [3, 70_000], torch.float16, torch.float16)  # Past float16's range.

    layer = nn.SyncBatchNorm(3).to(device := torch.accelerator.current_accelerator())
    assert layer(torch.empty(0, 3, device=device)).shape == (0, 3)
    assert layer.running_mean.tolist() == [0] * 3 and layer.running_var.tolist() == [1] * 3


@in_ranks()
def test_training_under_ddp(rank):
    torch.manual_seed(0)
    device = torch.accelerator.current_accelerator()
    whole = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 1, 2))
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
    model = DistributedDataParallel(converted.to(device))
    for step in range(3):
        x = noise(6, 2, 4, 4, seed=step)
        for each, batch in ((model, x.chunk(2)[rank].to(device)), (whole, x)):
            each.zero_grad()
            each(batch).square().mean().backward()
            with torch.no_grad():
                for parameter in each.parameters():
                    parameter -= 0.2 * parameter.grad
    torch.testing.assert_close(
        converted.state_dict(), whole.state_dict(), check_device=False, **CLOSE
    )
