"""Checks attention under one backend of sdpa_kernel against the CPU."""

import torch
import torch.nn.functional as F
from compare import assert_same, noise
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKENDS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.OVERRIDEABLE,
    SDPBackend.MATH,
]
CLOSE = {"rtol": 1e-4, "atol": 1e-5}
QUERY, KEY, VALUE = (noise(2, 4, 6, 8, seed=seed) for seed in range(3))
CALLS = [
    ([QUERY, KEY, VALUE], {"is_causal": True}),
    ([QUERY, KEY[:, :2], VALUE[:, :2]], {"enable_gqa": True, "scale": 0.5}),
    ([QUERY, KEY, VALUE, noise(2, 1, 6, 6) > 0.5], {}),
    ([QUERY, KEY, VALUE, noise(4, 6, 6)], {}),
    ([QUERY, KEY, VALUE[..., :3]], {}),
    ([QUERY[0], KEY[0], VALUE[0]], {}),
    ([QUERY, KEY[:1], VALUE[:1]], {}),
]


def results(device, attend, tensors, **options):
    leaves = [t.to(device, copy=True).requires_grad_(t.is_floating_point()) for t in tensors]
    out = attend(*leaves, **options)
    out.backward(noise(*out.shape, seed=7).to(out))
    return [out, *(leaf.grad for leaf in leaves if leaf.requires_grad)]


def check_backend(dev, backend, calls, wrap=lambda function: function):
    @wrap
    def attend(*tensors, **options):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*tensors, **options)

    for tensors, options in calls:
        want = results("cpu", F.scaled_dot_product_attention, tensors, **options)
        for got, each in zip(results(dev, attend, tensors, **options), want, strict=True):
            assert_same(got, each, **CLOSE)

    check_dropout(dev, attend)


def check_dropout(dev, attend, length=8, dtype=torch.float32):
    """Backward has to drop what forward did. With these values, the output is the weights."""
    query, key = (noise(4, 4, length, 8, seed=seed) for seed in range(2))
    tensors = [each.to(dtype) for each in (query, key, torch.eye(length).repeat(4, 4, 1, 1))]
    got = results(dev, attend, tensors, dropout_p=0.25)
    kept = got[0].cpu() != 0
    assert 0.65 < kept.float().mean() < 0.85

    def by_hand(query, key, value):
        return (query @ key.mT / 8**0.5).softmax(-1) * kept / 0.75 @ value

    want = results("cpu", by_hand, [each.float() for each in tensors])
    close = CLOSE if dtype == torch.float32 else {"rtol": 2e-2, "atol": 2e-2}
    torch.testing.assert_close([each.float() for each in got], want, check_device=False, **close)
