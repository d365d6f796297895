"""Whole models on `ocl`: against PyTorch's CPU in eager mode, and compiled against eager."""

import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers
from compiling import LEARNING_RATE, Work, cold, first_call, training, transformer, transformer_step
from models import BATCH, distilgpt2, generation, resnet18
from side_by_side import Call, Case, single
from timing import Choice, Figure, describe, ratio, seconds
from torch import Tensor, nn

BUDGET_S = 4


def finished(work: Work) -> Work:
    def run() -> None:
        work()
        torch.accelerator.synchronize()

    return run


def as_it_is(work: Callable[..., object]) -> Callable[..., object]:
    return work


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model(images).logits


class Task(NamedTuple):
    model: nn.Module
    inputs: Tensor
    labels: Tensor

    def to(self, device: str) -> "Task":
        return Task(self.model.to(device), self.inputs.to(device), self.labels.to(device))


def images(count: int = BATCH[0]) -> Task:
    torch.manual_seed(0)
    return Task(Logits(resnet18()), torch.randn(count, *BATCH[1:]), torch.arange(count))


def text(width: int, length: int) -> Task:
    torch.manual_seed(0)
    tokens = torch.randint(1000, (8, length))
    return Task(transformer(width), tokens, tokens)


def inference(name: str, make_task: Callable[[], Task]) -> Case:
    def make(device: str) -> Call:
        task = make_task()
        model, inputs = task.model.to(device).eval(), task.inputs.to(device)
        return torch.no_grad()(lambda: [model(inputs)])

    def make_tinygrad() -> Call:
        import on_tinygrad

        task = make_task()
        return on_tinygrad.inference(task.model.eval(), task.inputs)

    return Case(name, make, make_tinygrad, budget_s=BUDGET_S / 2)


def step(name: str, make_task: Callable[[], Task], tolerance: float, compiles: bool) -> Case:
    """What is checked is the loss and the first layer's gradient, which depends on all layers."""

    def make(device: str) -> Call:
        model, inputs, labels = make_task().to(device)
        prepare = torch.compile if compiles and device == "ocl" else as_it_is
        run, first = training(model, inputs, labels, prepare), next(model.parameters())
        return lambda: [run(), first.grad]

    def make_tinygrad() -> Call:
        import on_tinygrad

        return on_tinygrad.training(*make_task(), LEARNING_RATE)

    if compiles:
        return Case(f"{name}, compiled", make, None, tolerance, BUDGET_S)
    return Case(name, make, make_tinygrad, tolerance, BUDGET_S)


def generating(device: str) -> Call:
    generate = generation(distilgpt2(), device)
    return lambda: [generate()]


def resnet18_step(device: str) -> Work:
    run = training(*images().to(device), as_it_is)
    return lambda: run().item()


def on_empty_caches(name: str) -> Figure:
    with tempfile.TemporaryDirectory() as root:
        ours, theirs = (cold(resnet18_step, on, f"{root}/{on}")[0] for on in ("ocl", "cpu"))
    return Figure(name, ours / theirs, None, f"{describe(ours)} against {describe(theirs)}")


def launches(work: Work) -> int:
    stats = torch.get_device_module().program_stats
    work()
    before = stats()["launched"]
    work()
    return int(stats()["launched"] - before)


def compiled_to_eager(name: str, is_whole: bool) -> Iterator[Figure]:
    compiled = finished(transformer_step("ocl", is_whole=is_whole))
    eager = finished(transformer_step("ocl", prepare=as_it_is, is_whole=is_whole))
    few, many = launches(compiled), launches(eager)
    yield Figure(
        f"{name}: launches", few / many, 0.5 if is_whole else None, f"{few} against {many}"
    )
    yield ratio(f"{name}: time", 1.0, lambda: seconds(compiled), lambda: seconds(eager), 9)


# With each step's tolerance. Rounding flips a few of ResNet's ReLUs, and each flip moves gradients.
STEPS = {
    "ResNet-18 step": (images, 2e-2),
    "transformer step, width 128": (lambda: text(128, 64), 1e-4),
    "transformer step, width 384": (lambda: text(384, 128), 1e-4),
}


def figures(choice: Choice) -> Iterator[Figure]:
    transformers.logging.disable_progress_bar()
    yield from single(Case("distilgpt2 generation", generating, budget_s=BUDGET_S), 1.4, choice)
    yield from single(inference("ResNet-18 inference", lambda: images(1)), 1.4, choice)
    for compiles, target in ((False, 1.4), (True, 1.1)):
        for name, (make_task, tolerance) in STEPS.items():
            yield from single(step(name, make_task, tolerance, compiles), target, choice)
    if choice.includes(name := "first ResNet-18 step, on empty caches"):
        yield on_empty_caches(name)
    for is_whole, name in ((True, "compiled with AdamW"), (False, "compiled but for SGD")):
        if choice.includes(name):
            yield from compiled_to_eager(name, is_whole)


if __name__ == "__main__":
    first_call(globals())
