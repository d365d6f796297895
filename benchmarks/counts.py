"""Prints what full-size models ask of `nv`, from dry runs on the stand-in for NVIDIA's driver.

Nothing is launched or timed, so this needs no GPU, and says nothing of one's speed.
"""

import functools
import gc
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import standin

# Before PyTorch is imported, which then finds the device.
os.environ |= {"GRAFT_DEVICE": "nv", "GRAFT_OPTIONS": standin.OPTIONS, "STANDIN_DRY": "1"}
standin.build()

import torch  # noqa: E402
from gpu import models  # noqa: E402
from torch.optim import optimizer  # noqa: E402

Step = Callable[[], object]
SIZES = models.Sizes()
COLUMNS = ["One step", "Kernels + GEMMs", "Of which AdamW", "GEMMs in", "Hidden reads", "Waits"]


def training(build: Callable[[models.Sizes], models.Task], dtype: torch.dtype) -> Step:
    return models.training(build, SIZES, dtype, compiles=False, device="nv").call


def decoding(top_k: int | None) -> Step:
    """One sequence after a prompt of 128 tokens. The host reads each token, as it must to stop."""
    task = models.llama(SIZES)
    model = task.model.to("nv", torch.bfloat16).eval()
    tokens, cache = task.batch[0][:1, :128].to("nv"), None

    @torch.no_grad()
    def step() -> object:
        nonlocal tokens, cache
        output = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
        logits, cache = output.logits[:, -1].float(), output.past_key_values
        if top_k:
            values, choices = logits.topk(top_k)
            tokens = choices.gather(1, values.softmax(1).multinomial(1))
        else:
            tokens = logits.argmax(1, keepdim=True)
        return tokens.item()

    return step


def workloads() -> Iterator[tuple[str, Step]]:
    yield "GPT-2, float32", training(models.gpt2, torch.float32)
    yield "GPT-2, bfloat16", training(models.gpt2, torch.bfloat16)
    yield "Llama, bfloat16", training(models.llama, torch.bfloat16)
    yield "ResNet-18, float32", training(functools.partial(models.resnet, 18), torch.float32)
    yield "One decoded token of Llama, bfloat16", decoding(top_k=None)
    yield "The same, with top-k", decoding(top_k=50)


def measure(step: Step) -> list[str]:
    """The second step, since the first makes the optimizer's state or reads the prompt."""
    gc.collect()
    step()
    torch.accelerator.empty_cache()
    standin.reset_counts()
    marks: list[int] = []

    def mark(*_: object) -> None:
        marks.append(standin.counts()["kernels"])

    with (
        optimizer.register_optimizer_step_pre_hook(mark),
        optimizer.register_optimizer_step_post_hook(mark),
    ):
        step()
    counts, gemms = standin.counts(), standin.gemms()
    return [
        f"{counts['kernels']:,} + {sum(gemms.values()):,}",
        f"{marks[1] - marks[0]:,}" if marks else "",
        ", ".join(gemms),
        str(counts["hidden_reads"]),
        str(counts["syncs"]),
        f"{counts['peak_bytes'] / 1e9:.1f}",
    ]


def main() -> None:
    print(f"counts: PyTorch {torch.__version__}, dry runs of nv on the stand-in")
    print("|", " | ".join(COLUMNS), "| Peak GB |\n|---|--:|--:|---|--:|--:|--:|")
    with torch.get_device_module("nv").fallback_policy("error"):
        for name, step in workloads():
            print("|", " | ".join([name, *measure(step)]), "|", flush=True)


if __name__ == "__main__":
    main()
