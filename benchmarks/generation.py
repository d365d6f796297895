"""How many programs a device that translates compiles while a small GPT-2 generates 200 tokens."""

from typing import Any

import torch
from timing import Figure
from transformers import GPT2Config, GPT2LMHeadModel

TOKENS = 200
EXACT_TOKENS = 6  # No size is padded before the eighth token.


def generate(model: Any, device: str) -> tuple[Any, list[int]]:
    """The tokens and logits, and the programs that have been made by each token."""
    made: list[int] = []

    def count() -> int:
        stats = torch.get_device_module().program_stats()
        return int(stats["compiled"] + stats["loaded"])

    def note(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        made.append(count() - before)
        return scores

    prompt, before = torch.tensor([[5, 17, 200, 31, 8]]).to(device), count()
    output = model.to(device).generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=TOKENS,
        max_new_tokens=TOKENS,
        logits_processor=[note],
        output_logits=True,
        return_dict_in_generate=True,
    )
    made[-1] = count() - before
    return [each.cpu() for each in (output.sequences, *output.logits)], made


def compiles(device: str) -> Figure:
    """As a share of the count without padding, in which each token costs what an early one does."""
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 96, "n_head": 4, "vocab_size": 503}
    ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    settings: dict[str, Any] = {**sizes, **ids, "initializer_range": 0.2}
    model = GPT2LMHeadModel(GPT2Config(**settings)).eval()
    want, _ = generate(model, "cpu")
    got, made = generate(model, device)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    early, earlier = made[EXACT_TOKENS - 1], made[EXACT_TOKENS - 2]
    unpadded = early + (TOKENS - EXACT_TOKENS) * (early - earlier)
    name = f"GPT-2: compiles for {TOKENS} tokens, to no padding"
    return Figure(name, made[-1] / unpadded, 0.2, f"{made[-1]} and {unpadded}")
