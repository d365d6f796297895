"""Whole models on `ocl`: against PyTorch's CPU, and compiled against eager."""

import copy
from collections.abc import Callable, Iterator

import torch
import transformers
from compiling import transformer_step
from models import distilgpt2, generation, resnet18
from timing import Figure, ratio, seconds


def finished(work: Callable[[], object]) -> Callable[[], float]:
    def run() -> None:
        work()
        torch.accelerator.synchronize()

    return lambda: seconds(run)


def inference(model: torch.nn.Module, device: str) -> Callable[[], float]:
    model, image = copy.deepcopy(model).to(device).eval(), torch.randn(1, 3, 224, 224).to(device)
    return finished(torch.no_grad()(lambda: model(image)))


def as_it_is(work: Callable[..., object]) -> Callable[..., object]:
    return work


def launches(work: Callable[[], object]) -> int:
    stats = torch.get_device_module().program_stats
    work()
    before = stats()["launched"]
    work()
    return int(stats()["launched"] - before)


def figures() -> Iterator[Figure]:
    transformers.logging.disable_progress_bar()
    with torch.get_device_module().fallback_policy("error"):
        for name, model, work in (
            ("distilgpt2, generating, to the CPU", distilgpt2(), generation),
            ("ResNet-18, one image, to the CPU", resnet18(), inference),
        ):
            yield ratio(name, None, work(model, "ocl"), work(model, "cpu"), rounds=3)

        eager, on_cpu = (transformer_step(on, prepare=as_it_is) for on in ("ocl", "cpu"))
        yield ratio("transformer step, to the CPU", None, finished(eager), finished(on_cpu), 5)
        for is_whole, name in ((True, "compiled with AdamW"), (False, "compiled but for SGD")):
            compiled = transformer_step("ocl", is_whole=is_whole)
            eager = transformer_step("ocl", prepare=as_it_is, is_whole=is_whole)
            few, many = launches(compiled), launches(eager)
            limit = 0.5 if is_whole else None
            yield Figure(f"{name}: launches", few / many, limit, f"{few} against {many}")
            yield ratio(f"{name}: time", 1.0, finished(compiled), finished(eager), 9)
