"""Generates text with distilgpt2 and fine-tunes it, on the accelerator and on the CPU.

An ordinary PyTorch script. Run it as `GRAFT_DEVICE=sim python examples/finetune.py`.
"""

import math
from typing import Any

import torch
import transformers

MODEL = "distilbert/distilgpt2"
PROMPT = "The gardener took a cutting from the apple tree and"
LESSON = "A graft joins a young shoot to old roots, so that the two grow as one tree."
STEPS = 4


def generate_and_train(device: torch.device, tokenizer: Any) -> tuple[list[int], list[float]]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    model.to(device).eval()  # Dropout stays off: no two kinds of device draw the same masks.

    prompt = tokenizer(PROMPT, return_tensors="pt").to(device)
    settings = {"max_new_tokens": 16, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    tokens = model.generate(**prompt, **settings)[0]
    print(f"{tokens.device!s:>10}: {tokenizer.decode(tokens.tolist())!r}", flush=True)

    lesson = tokenizer(LESSON, return_tensors="pt").input_ids.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    losses = []
    for _ in range(STEPS):
        loss = model(lesson, labels=lesson).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(f"{loss.device!s:>10}: losses", *(f"{value:.5f}" for value in losses), flush=True)
    return tokens.tolist(), losses


def print_routes(device: torch.device) -> None:
    module = torch.get_device_module(device)
    for route, counts in getattr(module, "route_counts", dict)().items():
        print(f"\n{route}: {counts.total()} calls of {len(counts)} ops")
        for op, count in counts.most_common():
            print(f"{count:>8}  {op}")


def main() -> None:
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        raise SystemExit("There is no accelerator. Set GRAFT_DEVICE to a plugin's name or path.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    cpu_tokens, cpu_losses = generate_and_train(torch.device("cpu"), tokenizer)
    tokens, losses = generate_and_train(device, tokenizer)
    print_routes(device)

    pairs = zip(losses, cpu_losses, strict=True)
    if tokens != cpu_tokens or not all(math.isclose(a, b, rel_tol=1e-4) for a, b in pairs):
        raise SystemExit(f"\n{device} and the CPU DISAGREE.")
    print(f"\nThe tokens and the losses on {device} agree with the CPU's.")


if __name__ == "__main__":
    main()
