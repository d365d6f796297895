"""Pretrained models on PJRT, eager and compiled, with no fallback."""

import copy

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, noise
from pretrained import distilgpt2, resnet18


@pytest.fixture(params=["eager", "compiled"])
def place(request):
    """Gives a copy of a model on a device."""
    torch.compiler.reset()

    def placed(model, device):
        model = copy.deepcopy(model).to(device)
        if request.param == "compiled" and device != "cpu":
            model.forward = torch.compile(model.forward)
        return model

    return placed


def losses_of(model, optimizer, loss_of):
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(loss_of(model))
        losses[-1].backward()
        optimizer.step()
    assert losses[2] < losses[0]
    return losses


@pytest.mark.sweep
def test_distilgpt2_generates(dev, place):
    model, prompt = distilgpt2()

    def generate(device):
        tokens, lengths = prompt.to(device), {"min_new_tokens": 4, "max_new_tokens": 4}
        return place(model, device).generate(
            tokens, attention_mask=torch.ones_like(tokens), **lengths
        )

    assert_like_cpu(dev, generate)


@pytest.mark.sweep
def test_distilgpt2_fine_tunes(dev, place):
    def train(device):
        model, tokens = place(distilgpt2()[0], device), distilgpt2()[1].to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
        return losses_of(model, optimizer, lambda model: model(tokens, labels=tokens).loss)

    assert_like_cpu(dev, train, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_resnet18_classifies(dev, place):
    model, image = resnet18(), noise(1, 3, 224, 224)
    assert_like_cpu(
        dev, lambda device: place(model, device)(image.to(device)), rtol=1e-4, atol=1e-4
    )


def test_resnet18_trains(dev, place):
    """With ReLU, one rounding can flip a unit, and so move the CPU's own next loss by 0.002."""

    def train(device):
        model = place(resnet18(torch.nn.GELU).train(), device)
        images, labels = noise(4, 3, 64, 64).to(device), torch.arange(4).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        return losses_of(model, optimizer, lambda model: F.cross_entropy(model(images), labels))

    assert_like_cpu(dev, train, rtol=1e-4, atol=1e-4)
