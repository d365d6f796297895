"""Trains a small GPT-2 with DistributedDataParallel. Nothing here is about Graft.

GRAFT_DEVICE=sim torchrun --nproc-per-node 2 train.py [checkpoint file]
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel

STEPS, BATCH, LENGTH, WORDS = 4, 4, 12, 50


def make_model() -> torch.nn.Module:
    torch.manual_seed(0)
    sizes: dict[str, Any] = {"vocab_size": WORDS, "n_embd": 32, "n_layer": 2, "n_head": 4}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    return GPT2LMHeadModel(config)


def make_optimizer(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)


def make_batch(step: int) -> torch.Tensor:
    return (torch.arange(BATCH * LENGTH).view(BATCH, LENGTH) * 7 + step) ** 2 % WORDS


def train(checkpoint: Path | None = None) -> Iterator[tuple[int, float]]:
    """Gives each step's number, and its loss on the whole batch."""
    torch.accelerator.set_device_index(
        int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
    )
    device = torch.accelerator.current_accelerator()
    dist.init_process_group()
    model = torch.nn.parallel.DistributedDataParallel(make_model().to(device))
    optimizer, first_step = make_optimizer(model), 0
    if checkpoint and checkpoint.exists():
        first_step, weights, momenta = torch.load(checkpoint, map_location="cpu")
        model.load_state_dict(weights)
        optimizer.load_state_dict(momenta)

    for step in range(first_step, STEPS):
        tokens = make_batch(step).chunk(dist.get_world_size())[dist.get_rank()].to(device)
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss = loss.detach()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        if checkpoint and dist.get_rank() == 0:
            draft = checkpoint.with_suffix(".draft")
            torch.save((step + 1, model.state_dict(), optimizer.state_dict()), draft)
            draft.replace(checkpoint)
        yield step, loss.item()
    dist.destroy_process_group()


if __name__ == "__main__":
    for number, value in train(Path(sys.argv[1]) if sys.argv[1:] else None):
        if os.environ["RANK"] == "0":
            print(f"step {number}: loss {value:.6f}", flush=True)
