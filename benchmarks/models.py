"""Whole models."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from timing import Figure, ratio, seconds

NEW_TOKENS = 16
BATCH = (8, 3, 224, 224)


def distilgpt2() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


def generation(model: Any, device: str) -> Callable[[], Any]:
    """Each call's sequence lengths are new, so no plan made for an earlier call serves it."""
    # Loaded weights are mapped from the file. Copying them puts both sides in ordinary memory.
    model = copy.deepcopy(model).to(device).eval()
    lengths = iter(range(5, 1000, NEW_TOKENS + 1))

    def generate() -> Any:
        prompt = torch.arange(1000, 1000 + next(lengths))[None].to(device)
        settings = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False}
        mask = torch.ones_like(prompt)
        return model.generate(prompt, attention_mask=mask, pad_token_id=0, **settings).cpu()

    return generate


def resnet18() -> Any:
    shape: dict[str, Any] = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    config = transformers.ResNetConfig(layer_type="basic", **shape)
    config.num_labels = 1000
    return transformers.ResNetForImageClassification(config)


def training(model: Any, device: str) -> Callable[[], Any]:
    model = copy.deepcopy(model).to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    images, labels = torch.randn(BATCH).to(device), torch.arange(BATCH[0]).to(device)

    def step() -> None:
        optimizer.zero_grad()
        loss = model(images, labels=labels).loss
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def figures() -> Iterator[Figure]:
    transformers.logging.disable_progress_bar()
    for name, model, work in (
        (f"distilgpt2, generating {NEW_TOKENS} tokens", distilgpt2(), generation),
        (f"ResNet-18, training step on {BATCH[0]} images", resnet18(), training),
    ):
        ours, theirs = (functools.partial(seconds, work(model, on)) for on in ("host", "cpu"))
        yield ratio(name, 1.05, ours, theirs, rounds=31)
