"""Counts one training step of a small GPT-2. As a script, prints the counts for each dtype."""

import json

import standin
import torch
from models import gpt2


def count_step(dtype):
    """The second, since the first makes the optimizer's state."""
    model, batch = gpt2()
    model, tokens = model.to("nv"), batch["input_ids"].to("nv")
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        standin.reset_counts()
        with torch.autocast("nv", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        before = standin.counts()["kernels"]
        optimizer.step()
        optimizer.zero_grad()
    counts = standin.counts()
    chosen = {key: counts[key] for key in ("kernels", "syncs", "hidden_reads")}
    return chosen | {"optimizer": counts["kernels"] - before} | standin.gemms()


if __name__ == "__main__":
    print(json.dumps({dtype: count_step(dtype) for dtype in ("float32", "bfloat16")}))
