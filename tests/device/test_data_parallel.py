"""nn.DataParallel. A plugin with one device is listed twice, which makes two replicas too."""

import copy

import pytest
import torch
from compare import assert_same, noise
from torch import nn
from torch.nn.parallel import comm


@pytest.fixture
def ids(module):
    return [0, module.device_count() - 1]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, shift):
        self.calls += 1
        return {"y": self.layers(x) + shift}


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("source", ["cpu", "device"])
def test_it_trains_like_the_model_itself(dev, module, ids, count, source):
    plain = Model()
    model = copy.deepcopy(plain).to(dev)
    x, shift = noise(5, 3).requires_grad_(), noise(5, 2)
    given = x.detach().to("cpu" if source == "cpu" else dev).requires_grad_()
    parallel = nn.DataParallel(model, ids[:count])
    with module.check_streams():
        got, want = parallel(given, shift=shift)["y"], plain(x, shift)["y"]
        got.square().sum().backward()
    want.square().sum().backward()
    assert got.device == torch.device(dev, 0) and model.calls.item() == 1
    assert_same(got, want)
    for mine, theirs in zip([given, *model.parameters()], [x, *plain.parameters()], strict=True):
        assert_same(mine.grad, theirs.grad)
    with torch.no_grad():
        assert_same(parallel(given[:1], shift[:1])["y"], want[:1])


def test_replicas_run_on_their_devices_and_in_the_callers_autocast(dev, ids):
    layer, seen = nn.Linear(3, 2).to(dev), []
    layer.register_forward_hook(lambda _, __, y: seen.append((y.device.index, y.dtype)))
    with torch.autocast(dev, torch.bfloat16):
        y = nn.DataParallel(layer, ids, output_device=ids[1])(noise(4, 3))
    assert sorted(seen) == [(index, torch.bfloat16) for index in ids]
    assert y.device.index == ids[1]
    assert_same(nn.DataParallel(layer)(noise(4, 3)), layer(noise(4, 3).to(dev)).cpu())


def test_the_functions_of_comm(dev, ids):
    x = noise(4, 6)
    parts = comm.scatter(x.to(dev), ids, chunk_sizes=[1, 5], dim=1)
    assert [(part.device.index, part.size(1)) for part in parts] == [(ids[0], 1), (ids[1], 5)]
    assert torch.equal(comm.gather(parts, 1, "cpu"), x)
    comm.scatter(2 * x, dim=1, out=parts)
    assert torch.equal(comm.gather(parts, 1, out=torch.empty(4, 6)), 2 * x)
    copies = comm.broadcast(x, ids)
    assert [each.device.index for each in copies] == ids
    assert_same(comm.reduce_add(copies, ids[1]), 2 * x)
    with pytest.raises(RuntimeError, match="'out' has sizes"):
        comm.broadcast(x[0], out=copies)
