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
    out.backward(noise(*out.shape, seed=7).to(device))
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

    tensors = [noise(2, 4, 8, 8), noise(2, 4, 8, 8, seed=1), torch.eye(8).repeat(2, 4, 1, 1)]
    got = results(dev, attend, tensors, dropout_p=0.25)  # The output is the weights.
    kept = got[0].cpu() != 0
    assert 0.65 < kept.float().mean() < 0.85

    def by_hand(query, key, value):
        return (query @ key.mT / 8**0.5).softmax(-1) * kept / 0.75 @ value

    torch.testing.assert_close(got, results("cpu", by_hand, tensors), check_device=False, **CLOSE)
