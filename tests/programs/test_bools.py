"""A bool is true for any byte but 0, as in Pillow's one-bit images."""

import pytest
import torch
from compare import assert_same, ramp
from torch.utils._pytree import tree_leaves

# Long enough for a vector loop.
BYTES = torch.tensor([[0, 255, 2, 1, 0, 128], [2, 1, 128, 0, 0, 128]], dtype=torch.uint8).repeat(
    1, 7
)

USES = {
    "converted": lambda a, b: (a.float(), a.to(torch.int8), a[::2].bfloat16()),
    "counted": lambda a, b: (a.sum(), a.cumsum(0), a.prod(), a * ramp(42).to(a.device)),
    "combined": lambda a, b: (a & b, a ^ b, a == b, a < b, a * b, ~a, (a | b).sum()),
    "reduced": lambda a, b: (a[1:4].all(), b[:3].amin(), *a.max(0), *a.sort(stable=True)),
    "moved": lambda a, b: (torch.cat([a, b]).sum(), a[b.long() + 1].sum(), a.flip(0).sum()),
    "masks": lambda a, b: (a.nonzero(), b[a].sum(), b.masked_scatter(a, a).sum()),
}


def odd(dev):
    return BYTES.view(torch.bool).to(dev)


@pytest.mark.parametrize("name", USES)
def test_ops_count_any_true_as_one(dev, name):
    pairs = zip(
        tree_leaves(USES[name](*odd(dev))), tree_leaves(USES[name](*BYTES != 0)), strict=True
    )
    for got, want in pairs:
        assert_same(got, want)


def test_the_host_reads_any_true_as_one(dev):
    assert odd(dev).tolist() == (BYTES != 0).tolist()
    assert [int(each.item()) for each in odd(dev)[0, :6]] == [0, 1, 1, 1, 0, 1]
    assert_same(odd(dev).to("cpu", torch.float32), (BYTES != 0).float())
    assert_same(BYTES.view(torch.bool).to(dev, torch.float32), (BYTES != 0).float())
