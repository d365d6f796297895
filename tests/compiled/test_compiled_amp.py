"""The device's module within compiled code."""

import torch
from compare import noise


def test_the_modules_autocast_is_traced(dev, module):
    def by_lookup(x):
        with torch.get_device_module(dev).amp.autocast(dtype=torch.bfloat16):
            return x @ x

    def by_variable(x):
        with module.amp.autocast(dtype=torch.bfloat16):
            return x @ x

    x = noise(3, 3)
    for function in (by_lookup, by_variable):
        got = torch.compile(function, fullgraph=True)(x.to(dev))
        torch.testing.assert_close(got.cpu(), x.bfloat16() @ x.bfloat16())
