"""Trains a GPT of the size that nanoGPT suggests for a laptop, on the device in the argument.

For each line of input it takes one step, and prints the seconds and the CPU's seconds for it.
"""

import sys
import time

import torch
from torch import nn
from torch.nn import functional

LAYERS, HEADS, WIDTH, VOCABULARY = 4, 4, 128, 65
BATCH, LENGTH = 12, 64


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.projections, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        widen, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(nn.LayerNorm(WIDTH), widen, nn.GELU(), narrow)
        self.dropout = nn.Dropout(0.0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            part.view(x.size(0), x.size(1), HEADS, -1).transpose(1, 2)
            for part in self.projections(self.norm(x)).split(WIDTH, dim=2)
        )
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.dropout(self.mix(heads.transpose(1, 2).contiguous().view(x.shape)))
        return torch.add(x, self.dropout(self.feed_forward(x)))


def main(device: str) -> None:
    torch.manual_seed(0)
    tokens, positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
    blocks = [Block() for _ in range(LAYERS)]
    body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))
    model = nn.ModuleList([tokens, positions, body]).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in sys.stdin:
        start, cpu_start = time.perf_counter(), time.process_time()
        text = torch.randint(VOCABULARY, (BATCH, LENGTH + 1)).to(device)
        logits = body(tokens(text[:, :-1]) + positions(torch.arange(LENGTH, device=device)))
        loss = functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        print(time.perf_counter() - start, time.process_time() - cpu_start, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
