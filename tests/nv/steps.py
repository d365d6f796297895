"""Counts one training step of GPT-2. As a script, which is for a dry run, prints the counts."""

import json

import standin
import torch
import transformers
from models import gpt2


def small():
    model, batch = gpt2()
    return model.to("nv"), batch["input_ids"].to("nv")


def full_size():
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    model.to_empty(device="nv").tie_weights()
    return model.eval(), torch.zeros(8, 1024, dtype=torch.int64, device="nv")


def count_step(dtype, make=small):
    """The second, since the first makes the optimizer's state."""
    model, tokens = make()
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
    counts = {dtype: count_step(dtype) for dtype in ("float32", "bfloat16")}
    print(json.dumps(counts | {"full size": count_step("float32", full_size)}))
