"""Runs 16-bit products on nv without cuBLASLt, and prints what each did as JSON. That option is
for a whole process, so test_fragments.py runs this as a script."""

import json

import standin
import torch
from compare import noise

BF16, F16 = torch.bfloat16, torch.float16


def whole(*shape, dtype=BF16, seed=0):
    """Sums of products of these are exact in float32, so results must equal the CPU's."""
    return (noise(*shape, seed=seed) * 3).round().to(dtype)


def product(m, k, n, turns="", dtype=BF16, batch=1, offset=0):
    """The factors named in `turns` lie transposed, and all start `offset` elements in."""

    def placed(x, device, is_turned):
        stored = x.mT.contiguous() if is_turned else x
        moved = torch.cat([stored.new_zeros(offset), stored.flatten()]).to(device)[offset:]
        return moved.view(stored.shape).mT if is_turned else moved.view(stored.shape)

    a, b = whole(batch, m, k, dtype=dtype), whole(batch, k, n, dtype=dtype, seed=1)
    moved = placed(a, "nv", "a" in turns), placed(b, "nv", "b" in turns)
    return lambda: torch.bmm(*moved), (a.float() @ b.float()).to(dtype)


def linear(m, k, n):
    tensors = whole(m, k), whole(n, k, seed=1), whole(n, seed=2)
    moved = [each.to("nv") for each in tensors]
    want = torch.nn.functional.linear(*(each.float() for each in tensors))
    return lambda: torch.nn.functional.linear(*moved), want.to(BF16)


TURNS = ["", "a", "b", "ab"]
ALIGNED = {f"aligned {turns}": (product, 64, 96, 128, turns) for turns in TURNS} | {
    "bias": (linear, 64, 64, 64),
    "large blocks": (product, 128, 32, 128, "b", BF16, 70),
}
PADDED = {"odd depth": (product, 256, 257, 256, "b"), "odd sides": (product, 257, 128, 264, "a")}
CASES = (
    ALIGNED
    | PADDED
    | {
        **{f"odd {turns}": (product, 67, 45, 71, turns) for turns in TURNS},
        **{f"partial blocks {turns}": (product, 72, 40, 88, turns) for turns in TURNS},
        "misaligned": (product, 72, 40, 88, "", BF16, 1, 3),
        "float16": (product, 72, 40, 88, "b", F16),
        "long depth": (product, 16, 2048, 24, "b"),
    }
)


def measure(make, *arguments):
    compute, want = make(*arguments)
    found = []
    counts = standin.traffic(lambda: found.append(compute().cpu()))
    return counts | {"is_right": torch.equal(found[0], want)}


if __name__ == "__main__":
    print(json.dumps({name: measure(*case) for name, case in CASES.items()}))
