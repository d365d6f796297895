"""The caching allocator's speed, and how much it reserves."""

import random
import timeit
from collections.abc import Callable, Iterator

import torch
from models import distilgpt2
from ops import ROUNDS, timer
from timing import Figure, ratio

CHURN = 20_000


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


def reserved_over_allocated(batch: tuple[int, int]) -> Figure:
    torch.accelerator.empty_cache()
    torch.accelerator.reset_peak_memory_stats()
    device = torch.accelerator.current_accelerator()
    model = distilgpt2().to(device).train()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        tokens = torch.randint(50_000, batch).to(device)
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    reserved = torch.accelerator.max_memory_reserved() / 2**20
    allocated = torch.accelerator.max_memory_allocated() / 2**20
    name = f"peak reserved on {device}, distilgpt2 {batch[0]}x{batch[1]}"
    return Figure(
        name, reserved / allocated, 1.25, f"{reserved:.0f} MiB against {allocated:.0f} MiB"
    )


def figures() -> Iterator[Figure]:
    empty = "torch.empty(16, device=device)"
    yield ratio("torch.empty", 1.0, timer(empty, "host"), timer(empty, "cpu"), ROUNDS)
    yield ratio("torch.empty, 100,000 live blocks to 1,000", 2.0, churn(100_000), churn(1000), 7)
