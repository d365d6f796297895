"""Saving, loading and handing over tensors."""

import ctypes
import io
import pickle

import pytest
import safetensors.torch
import torch
from compare import assert_same, ramp


@pytest.mark.parametrize("zipped", [True, False])
def test_save_and_load(dev, module, zipped):
    last = torch.device(dev, module.device_count() - 1)
    base, file = ramp(4, 3).to(last), io.BytesIO()
    saved = {"view": base[1:].t(), "base": base, "empty": base[:0].clone(), "half": base.half()}
    torch.save(saved, file, _use_new_zipfile_serialization=zipped)
    first = torch.device(dev, 0)
    for where, want in ((None, last), ("cpu", torch.device("cpu")), (dev, first), (first, first)):
        file.seek(0)
        loaded = torch.load(file, map_location=where, weights_only=zipped)
        for key, tensor in loaded.items():
            assert tensor.device == want and tensor.stride() == saved[key].stride()
            assert_same(tensor, saved[key].cpu())
        loaded["base"].zero_()
        assert not loaded["view"].any()


def test_cpu_checkpoint_loads_onto_the_device(dev, tmp_path):
    torch.save(ramp(5), tmp_path / "x.pt")
    loaded = torch.load(tmp_path / "x.pt", map_location=dev, mmap=True)
    assert loaded.device.type == dev and loaded.tolist() == [1, 2, 3, 4, 5]


def test_pickle(dev):
    loaded = pickle.loads(pickle.dumps(torch.nn.Parameter(ramp(2, 3).to(dev).t())))
    assert loaded.device.type == dev and loaded.requires_grad
    assert_same(loaded, ramp(2, 3).t())


def test_safetensors(dev, tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(6, 4), torch.nn.Linear(4, 6)).to(dev)
    model[1].weight = model[0].weight
    want = {key: value.cpu() for key, value in model.state_dict().items()}
    safetensors.torch.save_model(model, tmp_path / "model")
    model[0].reset_parameters()
    safetensors.torch.load_model(model, tmp_path / "model")
    for key, value in model.state_dict().items():
        assert_same(value, want[key])
    # Its own list of device names is closed, but an index means the accelerator.
    loaded = safetensors.torch.load_file(tmp_path / "model", device=0)
    assert {tensor.device for tensor in loaded.values()} == {torch.device(dev, 0)}


def test_dlpack_shares_memory(dev, module):
    x = ramp(3, 4).to(f"{dev}:{module.device_count() - 1}")
    shared = torch.from_dlpack(x[1:, 1::2])
    assert shared.device == x.device and x.__dlpack_device__() == (12, x.device.index)
    shared.neg_()
    assert x[1].tolist() == [5, -6, 7, -8]
    del x
    assert shared.sin().numel() == 4 and shared.tolist() == [[-6, -8], [-10, -12]]
    assert ramp(1).__dlpack_device__() == (1, 0)


def test_a_pinned_tensor_is_the_cpus_to_dlpack(dev):
    pinned = ramp(3).pin_memory()
    assert pinned.__dlpack_device__() == (1, 0)
    torch.from_dlpack(pinned, device="cpu", copy=False).neg_()
    assert pinned.tolist() == [-1, -2, -3]


@pytest.mark.on("host")
def test_visible_memory_has_its_real_address(dev):
    x = ramp(3).to(dev)
    assert ctypes.c_float.from_address(torch.from_dlpack(x[1:]).data_ptr()).value == 2
