"""Small models train as on the CPU, with the stream checker on."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from torch_graft._conformance.cases import Case
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import Description

STEPS = 4
CLASSES = 23

Task = tuple[nn.Module, torch.Tensor, torch.Tensor]


class LanguageModel(nn.Module):
    """Its output layer shares the embedding's weight."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(CLASSES, 16), body, nn.Linear(16, CLASSES)
        nn.init.normal_(self.embed.weight, std=0.2)
        self.head.weight = self.embed.weight

    def forward(self, tokens: torch.Tensor) -> Any:
        hidden = self.embed(tokens)
        if isinstance(self.body, nn.RNNBase):
            return self.head(self.body(hidden)[0]).transpose(1, 2)
        later = torch.ones(tokens.shape[1], tokens.shape[1], device=tokens.device).triu(1).bool()
        return self.head(self.body(hidden, mask=later, is_causal=True)).transpose(1, 2)


def _text_task(body: nn.Module) -> Task:
    tokens = torch.randint(CLASSES, (3, 12))
    return LanguageModel(body), tokens[:, :-1], tokens[:, 1:]


def transformer() -> Task:
    layer = nn.TransformerEncoderLayer(16, 4, 32, 0, "gelu", batch_first=True, norm_first=True)
    return _text_task(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False))


def lstm() -> Task:
    return _text_task(nn.LSTM(16, 8, num_layers=2, bidirectional=True, batch_first=True))


def gru() -> Task:
    return _text_task(nn.GRU(16, 16, batch_first=True))


def mlp() -> Task:
    layers = [nn.Linear(20, 33), nn.LayerNorm(33), nn.SiLU(), nn.Linear(33, CLASSES)]
    return nn.Sequential(*layers), torch.randn(9, 20), torch.randint(CLASSES, (9,))


def convnet() -> Task:
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(8, 8, 3, stride=2, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(8, CLASSES))
    return model, torch.randn(4, 3, 16, 16), torch.randint(CLASSES, (4,))


TASKS = (mlp, convnet, transformer, lstm, gru)
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": functools.partial(torch.optim.SGD, lr=0.05, momentum=0.9),
    # With the usual epsilon, Adam turns the rounding noise of a zero gradient into whole steps.
    "adamw": functools.partial(torch.optim.AdamW, lr=0.01, eps=1e-3),
}


def cases(description: Description) -> Iterator[Case]:
    for task in TASKS:
        for name, optimizer in OPTIMIZERS.items():
            run = functools.partial(train, task=task, make_optimizer=optimizer)
            yield Case(f"models/{task.__name__}/{name}", run, dtype=torch.float32)


def train(
    context: Context, task: Callable[[], Task], make_optimizer: Callable[..., torch.optim.Optimizer]
) -> None:
    template, *batch = task()

    def compute(place: Placement) -> dict[str, Any]:
        model, (inputs, labels) = place.module(template), place(batch)
        optimizer, losses = make_optimizer(model.parameters()), []
        predict = place.function(model)
        for _ in range(STEPS):
            optimizer.zero_grad()
            losses.append(nn.functional.cross_entropy(predict(inputs), labels))
            losses[-1].backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        return {"the loss of step": losses, **model.state_dict()}

    with context.module.check_streams():
        context.compare(compute)
