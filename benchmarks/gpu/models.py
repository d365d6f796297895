"""Training steps of whole models with AdamW. bfloat16 is autocast over float32 weights."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, bfloat16, float32
from torch.nn import functional

from gpu.case import Case, Work

# Of the loss after two updates.
TOLERANCES = {float32: 1e-3, bfloat16: 1e-2}


class Task(NamedTuple):
    """A model and its batch, on the CPU."""

    model: torch.nn.Module
    batch: tuple[Tensor, ...]
    loss: Callable[..., Tensor]  # Of the model and the batch.


class Sizes(NamedTuple):
    layers: int = 12
    width: int = 768
    heads: int = 12
    vocabulary: int | None = None  # By default the model's own.
    sequences: int = 8
    length: int = 1024
    images: int = 64
    side: int = 224


TINY = Sizes(1, 32, 4, 64, sequences=2, length=8, images=4, side=32)


def _language_task(config: Any, sizes: Sizes) -> Task:
    config.vocab_size = sizes.vocabulary or config.vocab_size
    config.use_cache = False
    tokens = torch.randint(config.vocab_size, (sizes.sequences, sizes.length))
    model = transformers.AutoModelForCausalLM.from_config(config)
    return Task(model, (tokens,), lambda model, tokens: model(tokens, labels=tokens).loss)


def gpt2(sizes: Sizes) -> Task:
    """With no dropout, so that two devices compute the same loss."""
    shape: Any = {"n_layer": sizes.layers, "n_embd": sizes.width, "n_head": sizes.heads}
    config = transformers.GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, **shape)
    return _language_task(config, sizes)


def llama(sizes: Sizes) -> Task:
    shape: Any = {
        "num_hidden_layers": sizes.layers,
        "hidden_size": sizes.width,
        "intermediate_size": sizes.width * 8 // 3,
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.heads // 2,
    }
    return _language_task(transformers.LlamaConfig(**shape), sizes)


def resnet(depth: int, sizes: Sizes) -> Task:
    """ResNet-18 or ResNet-50. Tiny sizes leave it two narrow stages."""
    shape: Any = {
        18: {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]},
        50: {"layer_type": "bottleneck"},
    }[depth]
    if sizes == TINY:
        shape |= {"embedding_size": 8, "depths": [1, 1], "hidden_sizes": [16, 32]}
    shape |= {"num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**shape))
    images = torch.randn(sizes.images, 3, sizes.side, sizes.side)
    labels = torch.randint(1000, (sizes.images,))
    return Task(
        model, (images, labels), lambda model, x, y: functional.cross_entropy(model(x).logits, y)
    )


MODELS: dict[str, Callable[[Sizes], Task]] = {
    "GPT-2": gpt2,
    "Llama": llama,
    "ResNet-50": functools.partial(resnet, 50),
}


def training(
    build: Callable[[Sizes], Task], sizes: Sizes, dtype: torch.dtype, compiles: bool, device: str
) -> Work:
    torch.manual_seed(0)
    task = build(sizes)
    model = task.model.to(device).train()
    batch = [each.to(device) for each in task.batch]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    forward = torch.compile(model) if compiles else model

    def step() -> Tensor:
        with torch.autocast(device, bfloat16, enabled=dtype == bfloat16):
            loss = task.loss(forward, *batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return Work(step)


def cases(is_tiny: bool) -> Iterator[Case]:
    sizes = TINY if is_tiny else Sizes(sequences=4)  # So that all fit in 80 GB while they compile.
    for (name, build), dtype, compiles in itertools.product(
        MODELS.items(), (bfloat16, float32), (True, False)
    ):
        process = f"{name}, {str(dtype).removeprefix('torch.')}"
        make = functools.partial(training, build, sizes, dtype, compiles)
        yield Case(process + ", compiled" * compiles, make, TOLERANCES[dtype], process)
