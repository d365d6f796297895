"""Runs a few ATen ops on both devices of `dry`, with each one's name on stderr before it."""

import sys

import torch

aten = torch.ops.aten


def ops(device):
    def tensor(*sizes, dtype=torch.float32):
        return torch.zeros(sizes, dtype=dtype).to(device)

    matrix, row, index = tensor(5, 70), tensor(70), tensor(5, dtype=torch.int64)
    half = tensor(16, 16, dtype=torch.bfloat16)
    image, filters, ones = tensor(2, 3, 8, 8), tensor(4, 3, 3, 3), [1, 1]
    return {
        "add": lambda: aten.add.Tensor(matrix, row, alpha=2),
        "softmax": lambda: aten._softmax(matrix, 1, False),
        "column_sum": lambda: aten.sum.dim_IntList(matrix, [0]),
        "index_add": lambda: aten.index_add(matrix, 0, index, matrix),
        "addmm": lambda: aten.addmm(half[0], half, half),
        "convolution": lambda: aten.convolution(
            image, filters, None, ones, ones, ones, False, [0, 0], 1
        ),
    }


if __name__ == "__main__":
    for target, device in {"cpu": "dry:0", "gpu": "dry:1"}.items():
        for name, op in ops(device).items():
            print(f"\f{name}.{target}", file=sys.stderr, flush=True)
            op()
