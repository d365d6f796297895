"""Memory-bound ops, and how their kernels use global memory on the stand-in.

As a script, it prints a table of that. These are counts, and say nothing of a GPU's speed.
"""

import os

import standin

if __name__ == "__main__":  # Before PyTorch is imported, which then finds the device.
    os.environ |= {"GRAFT_DEVICE": "nv", "GRAFT_OPTIONS": standin.OPTIONS}
    standin.build()

import torch
import torch.nn.functional as F
from compare import noise

# Each takes a matrix and one of its rows.
OPS = {
    "add": lambda x, row: x + x,
    "bias add": lambda x, row: x + row,
    "cast": lambda x, row: x.half(),
    "row sums": lambda x, row: x.sum(1),
    "softmax": lambda x, row: x.softmax(1),
    "layer norm": lambda x, row: F.layer_norm(x, row.shape, row, row),
    "bias gradient": lambda x, row: x.sum(0),
    "column statistics": lambda x, row: torch.var_mean(x, 0)[0],
    "transposing copy": lambda x, row: x.t().contiguous(),
    "matrix by vector": lambda x, row: x @ row,
    "vector by matrix": lambda x, row: row[: len(x)] @ x,
    "softmax of odd rows": lambda x, row: x.view(-1)[: 72 * 2047].view(72, -1).softmax(1),
    "decoding": lambda x, row: F.scaled_dot_product_attention(
        row[:256].view(1, 4, 1, 64), *x.view(2, 1, 2, -1, 64), enable_gqa=True
    ),
}


def inputs(dtype: torch.dtype) -> list[torch.Tensor]:
    """Enough to keep all the stand-in's multiprocessors busy."""
    return [noise(192, 768).to(dtype), noise(768, seed=1).to(dtype)]


def measure(name: str, dtype: torch.dtype) -> tuple[torch.Tensor, float, float]:
    """The result, the share of the sectors' bytes that is used, and the bytes of a request."""
    moved, results = [x.to("nv") for x in inputs(dtype)], []
    counts = standin.traffic(lambda: results.append(OPS[name](*moved).cpu()))
    used = counts["used_bytes"]
    return results[0], used / counts["sector_bytes"], used / counts["requests"]


if __name__ == "__main__":
    columns = [f"{dtype}: sectors used | Bytes a request |" for dtype in ("float32", "bfloat16")]
    print("| Op |", *columns)
    print("|---|--:|--:|--:|--:|")
    for op in OPS:
        found = [measure(op, dtype)[1:] for dtype in (torch.float32, torch.bfloat16)]
        print(f"| {op} |", *(f"{share:.0%} | {size:.0f} |" for share, size in found))
