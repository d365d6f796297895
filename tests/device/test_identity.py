"""Tensors stay the objects that they were, on the devices where they belong."""

import copy
import itertools

import pytest
import torch
from compare import assert_like_cpu, assert_same, ramp
from torch import nn


def tied_network():
    net = nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 6, bias=False))
    net[1].weight = net[0].weight
    return net


def test_moving_a_module_keeps_ties_references_and_gradients(dev):
    net = tied_network()
    held = net[0].weight
    optimizer = torch.optim.SGD(net.parameters(), lr=1.0)
    net(torch.tensor([1])).sum().backward()
    want = (held - held.grad).detach()
    for move in (lambda: net.to(dev), net.cpu, getattr(net, dev), net.double, net.float):
        move()
        assert net[0].weight is net[1].weight is held and held.grad.device == held.device
    optimizer.step()
    assert held.device.type == dev
    assert_same(held, want)


def test_layer_may_have_the_devices_name(dev):
    net, layer = nn.Module(), nn.Linear(1, 1)
    setattr(net, dev, layer)
    assert getattr(net, dev) is layer and getattr(layer, dev)().weight.device.type == dev


def test_data_can_be_swapped_across_devices(dev):
    parameter = nn.Parameter(ramp(3))
    parameter.data = parameter.data.to(dev)
    (parameter * parameter).sum().backward()
    assert_same(parameter.grad, 2 * ramp(3))


def test_in_place_ops_return_self_and_count_a_version(dev):
    x = ramp(4).to(dev)
    for write in (x.sin_, x.neg_, x.zero_, lambda: x.add_(x), lambda: x.copy_(ramp(4))):
        version, address = x._version, x.data_ptr()
        assert write() is x and x._version > version and x.data_ptr() == address
    assert x.to(dev) is x and x.contiguous() is x


def test_foreach_ops_count_a_version_of_what_they_write(dev):
    x, out = ramp(4).to(dev), torch.empty(4, device=dev)
    version = x._version
    torch.ops.aten._foreach_neg.out([x], out=[out])
    assert x._version == version
    assert_same(out, -ramp(4))
    torch._foreach_neg_([x])
    assert x._version > version


def test_deepcopy_keeps_sharing_within_and_none_without(dev):
    base = ramp(2, 3).to(dev)
    twin, twin_row = copy.deepcopy([base, base[1]])
    base.zero_()
    twin_row.neg_()
    assert twin.device == base.device and twin.tolist() == [[1, 2, 3], [-4, -5, -6]]
    net = copy.deepcopy(tied_network().to(dev))
    assert net[0].weight is net[1].weight


def test_lazy_clone_is_independent(dev, module):
    def compute(device):
        x = ramp(4).to(device)
        clones = [x._lazy_clone() for _ in range(4)]
        before = clones[3] + clones[3].sin()
        clones[0].add_(1), clones[1].sin_(), clones[2].copy_(-ramp(4))
        return x, clones, before, torch.complex(x, x).conj()._lazy_clone()

    assert_like_cpu(f"{dev}:{module.device_count() - 1}", compute)


def test_addresses_are_unique_and_add_up(dev):
    tensors = [torch.empty(size, device=dev) for size in (1, 1, 1000, 1_000_000)]
    ranges = sorted((t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors)
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(ranges))
    assert tensors[2][5:].data_ptr() == tensors[2].data_ptr() + 20


def test_storages(dev):
    storage = torch.arange(8, dtype=torch.uint8, device=dev).untyped_storage()
    storage[2:4].fill_(9)
    storage[0] = 7
    assert storage.clone().cpu().tolist() == [7, 1, 9, 9, 4, 5, 6, 7]
    assert storage.clone().device == storage.device


def test_inference_mode(dev):
    x = ramp(3).to(dev)
    with torch.inference_mode():
        results = x + x, x.sin(), x.abs()
        assert all(result.is_inference() for result in results)
    assert not (results[0] * x).is_inference() and not results[1].cos().is_inference()


MIXES = {
    "add": lambda a, b: a + b,
    "in place": lambda a, b: b.add_(a),
    "out": lambda a, b: torch.sin(a, out=b),
    "mm": lambda a, b: a @ b,
    "cat": lambda a, b: torch.cat([a, b]),
    "optional": lambda a, b: torch.nn.functional.layer_norm(a, (2,), b[0]),
    "convolution": lambda a, b: torch.nn.functional.conv1d(a, b[..., None]),
    "index_select": lambda a, b: a.index_select(0, b[0].long()),
    "indexed": lambda a, b: b[a[0].long()],
    "written number": lambda a, b: b[0, 0].add_(a[0, 0]),
}


@pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)
def test_mixing_devices_raises(dev, module, mix):
    others = ["cpu", *(f"{dev}:{index}" for index in range(1, module.device_count()))]
    for other in others:
        if mix is MIXES["indexed"] and other != "cpu":
            continue  # Python's indexing moves the indices, on CUDA too.
        with pytest.raises(RuntimeError, match="same device"):
            mix(torch.ones(2, 2, device=dev), torch.ones(2, 2, device=other))


def test_numbers_and_indices_may_come_from_the_cpu(dev):
    def compute(device):
        x, two = ramp(3, 3).to(device), torch.tensor(2.0)
        x[torch.tensor([True, False, False])] = two
        return x * two, two - x, x[torch.tensor([2, 0])], x.masked_fill(x > 5, two)

    assert_like_cpu(dev, compute)


def test_fill_value_may_come_from_any_device(dev, module):
    two = torch.tensor(2.0, device=f"{dev}:{module.device_count() - 1}")
    for device in ("cpu", dev):
        x = ramp(3).to(device)
        assert x.masked_fill_(x > 2, two).tolist() == [1, 2, 2] and x.fill_(two).sum() == 6


def test_index_out_of_range_raises(dev, module):
    beyond = torch.device(dev, module.device_count())
    for use in (
        lambda: torch.empty(0, device=beyond),
        lambda: torch.tril_indices(2, 2, device=beyond),
        lambda: torch.ones(2).to(beyond),
        lambda: module.set_device(beyond),
        lambda: torch.accelerator.set_device_index(beyond.index),
        lambda: torch.Generator(beyond),
        lambda: torch.Stream(beyond),
    ):
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            use()
    assert module.current_device() == 0


@pytest.mark.on("sim")
def test_results_land_on_their_operands_device(dev):
    x = ramp(3).to("sim:1")
    assert {t.device for t in (x + x, x.sin(), x.abs(), x.sum(), x.clone(), x.nonzero())} == {
        x.device
    }
