"""Layers of torch.nn that go by the device's name give the CPU's results."""

import copy

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise
from torch import nn

PADDINGS = {
    "at the end": [[0, 0, 1], [0, 0, 0]],
    "a whole row": [[1, 1, 1], [0, 0, 1]],
    "in the middle": [[0, 1, 0], [0, 0, 1]],
}


def encoder(**settings):
    torch.manual_seed(0)
    layer, norm = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.LayerNorm(8)
    nn.init.normal_(norm.bias)
    return nn.TransformerEncoder(layer, 2, norm, **settings).eval()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    ("padding", "mask_check", "has_gradients"),
    [
        *((padding, True, False) for padding in PADDINGS),
        ("at the end", False, False),
        ("at the end", True, True),
    ],
)
def test_an_encoder_gives_the_cpus_values_at_padding(dev, padding, mask_check, has_gradients):
    model = encoder(mask_check=mask_check)

    @torch.set_grad_enabled(has_gradients)
    def compute(device):
        mask = torch.tensor(PADDINGS[padding], dtype=torch.bool, device=device)
        return copy.deepcopy(model).to(device)(noise(2, 3, 8).to(device), None, mask)

    assert_like_cpu(dev, compute)


@pytest.mark.on("sim")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_an_encoder_can_still_be_scripted():
    model = encoder()
    assert_same(torch.jit._script.script(model)(noise(2, 3, 8)), model(noise(2, 3, 8)))


@pytest.mark.on("sim", "host")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_chunked_cross_entropy_accumulates_in_float32(dev, dtype):
    options = nn.LinearCrossEntropyOptions(batch_chunk_size=2)

    def compute(device):
        x, weight = (noise(rows, 8, seed=rows).to(device, dtype) for rows in (128, 16))
        target = (torch.arange(128) % 16).to(device)
        inputs = x.requires_grad_(), weight.requires_grad_()
        loss = F.linear_cross_entropy(*inputs, target, options=options)
        return loss, *torch.autograd.grad(loss, inputs)

    assert_like_cpu(dev, compute)
