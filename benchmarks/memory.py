"""The caching allocator's speed, and how much it reserves."""

import json
import os
import random
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator

import torch
import transformers
from models import distilgpt2
from ops import ROUNDS, timer
from timing import Figure, ratio

CHURN = 20_000
BATCH = (4, 128)


def churn(live_count: int) -> Callable[[], float]:
    """Frees a random live block and allocates one of a random size, with the heap fragmented."""
    device, rng = torch.device("host"), random.Random(0)

    def measure() -> float:
        live = [torch.empty(rng.randint(1, 512), device=device) for _ in range(2 * live_count)][::2]
        moves = [(rng.randrange(live_count), rng.randint(1, 512)) for _ in range(CHURN)]

        def run() -> None:
            for place, size in moves:
                live[place] = torch.empty(size, device=device)

        return timeit.timeit(run, number=1) / CHURN

    return measure


def reserved_over_allocated() -> Figure:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = torch.accelerator.current_accelerator()
    model = distilgpt2().to(device).train()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        tokens = torch.randint(50_000, BATCH).to(device)
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    reserved = torch.accelerator.max_memory_reserved() / 2**20
    allocated = torch.accelerator.max_memory_allocated() / 2**20
    name = f"distilgpt2 training on {device}, peak reserved"
    return Figure(
        name, reserved / allocated, 1.25, f"{reserved:.0f} MiB against {allocated:.0f} MiB"
    )


def figures() -> Iterator[Figure]:
    empty = "torch.empty(16, device=device)"
    yield ratio("torch.empty", 1.0, timer(empty, "host"), timer(empty, "cpu"), ROUNDS)
    yield ratio("torch.empty, 100,000 live blocks to 1,000", 2.0, churn(100_000), churn(1000), 7)
    for device in ("host", "sim"):
        env = {**os.environ, "GRAFT_DEVICE": device}
        yield Figure(*json.loads(subprocess.check_output([sys.executable, __file__], env=env)))


if __name__ == "__main__":
    print(json.dumps(reserved_over_allocated()))
